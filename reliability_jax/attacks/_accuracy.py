"""Robust accuracy: an upper bound from attacks, and the exact value for a linear classifier."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_chunks
from reliability_jax._numerics.pytree import pytree
from reliability_jax.attacks._gradient import pgd
from reliability_jax.attacks._objective import LogitsFn, checked_objective, is_right
from reliability_jax.attacks._square import square
from reliability_jax.attacks._threat import Bounds, checked_threat

_STANDARD: dict[str, Callable[..., jax.Array]] = {
    "pgd": pgd,
    "rivals": partial(pgd, loss="margin", rivals=9),
    "square": square,
}


@pytree
class RobustAccuracy:
    """What `robust_accuracy` found. Shares are NaN if a traced input was wrong.

    Attributes:
        accuracy: The share of rows that withstood every attack, with the shape of `eps`.
        by_attack: The same for each attack alone.
        clean_accuracy: With no attack.
        robust: Which rows withstood them all, `(*eps.shape, rows)`.
    """

    accuracy: jax.Array
    by_attack: dict[str, jax.Array]
    clean_accuracy: jax.Array
    robust: jax.Array


def robust_accuracy(
    key: jax.Array,
    logits_fn: LogitsFn,
    x: Numbers,
    y: Numbers,
    *,
    eps: Numbers,
    bounds: Bounds = None,
    norm: str = "linf",
    attacks: Mapping[str, Callable[..., jax.Array]] | None = None,
    draws: int | None = None,
    batch_size: int = 128,
) -> RobustAccuracy:
    """The share of rows that no attack breaks, for each budget. The truth can only be lower.

    A row that is broken within one budget counts as broken within every larger one. The gradient
    of a share is 0. The mix of attacks follows Croce and Hein (2020), arXiv:2003.01690.

    Args:
        key, logits_fn, x, y, bounds, norm, draws: As in `pgd`. A random model is judged on draws
            that the attack has not seen.
        eps: One budget, or a vector of them.
        attacks: Functions with the signature of `pgd`, by name. By default "pgd" on cross-entropy,
            "rivals" against up to nine wrong classes, and "square": about 200 gradients and 1,000
            predictions for each row and budget.
        batch_size: The rows to attack at once, which bounds the memory.

    Example:
        >>> x, y = [[1.0, 0], [0.3, 0]], [0, 0]
        >>> key, eps = jax.random.key(0), [0, 0.2, 0.6]
        >>> rj.attacks.robust_accuracy(key, lambda x: x, x, y, eps=eps).accuracy
        Array([1. , 0.5, 0. ], dtype=float32)
    """
    x = checked_threat(x, 0, bounds, norm).x
    objective = checked_objective(logits_fn, x, y, "margin", False, draws)
    eps = checks.checked("eps", eps, checks.NON_NEGATIVE, x.dtype)
    if eps.ndim > 1 or not eps.size:
        raise InputError(f"eps must be a scalar or a vector of budgets, but has shape {eps.shape}")
    chosen, budgets = _STANDARD if attacks is None else attacks, eps.ravel()
    if not chosen:
        raise InputError("attacks is empty")
    options: dict[str, Any] = {"bounds": bounds, "norm": norm} | ({"draws": draws} if draws else {})

    def of_batch(x: jax.Array, y: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        judge_key, *keys = jax.random.split(jax.random.fold_in(key, rows[0]), len(chosen) + 1)

        def withstood(
            attack: Callable[..., jax.Array], key: jax.Array, eps: jax.Array
        ) -> jax.Array:
            moved = attack(jax.random.clone(key), logits_fn, x, y, eps=eps, **options)
            return is_right(objective.logits(judge_key, moved), y)

        each = [
            lax.map(partial(withstood, attack, own), budgets).T
            for attack, own in zip(chosen.values(), keys, strict=True)
        ]
        return is_right(objective.logits(judge_key, x), y), jnp.stack(each, axis=1)

    size = checks.checked_count("batch_size", batch_size)
    clean, held = map_chunks(of_batch, x, objective.y, jnp.arange(len(x)), size=size)
    larger = (budgets[:, None] < budgets[None])[None, None]
    held = (held[:, :, None] | larger).all(axis=3) & clean[:, None, None]
    held = jnp.moveaxis(held, 0, -1).reshape(len(chosen), *eps.shape, len(x))
    sound = objective.valid.all() & ~jnp.isnan(x).any() & ~jnp.isnan(eps).any()

    def share(rows: jax.Array) -> jax.Array:
        return jnp.where(sound, rows.mean(axis=-1, dtype=x.dtype), jnp.nan)

    by_attack = dict(zip(chosen, share(held), strict=True))
    return RobustAccuracy(share(held.all(axis=0)), by_attack, share(clean), held.all(axis=0))


def linear_robust_rows(
    weights: Numbers,
    bias: Numbers,
    x: Numbers,
    y: Numbers,
    *,
    eps: Numbers,
    bounds: Bounds = None,
    norm: str = "linf",
) -> jax.Array:
    """Exactly which rows of a linear classifier no attack can break. Their mean is the accuracy.

    Without bounds, a row is robust if its lead over each class k exceeds eps |w_y - w_k|, in the
    dual norm. With them, the worst point for each class is still in closed form.

    Args:
        weights, bias: The logits are `x.reshape(rows, -1) @ weights + bias`.
        x, y, eps, bounds, norm: As in `fgsm`. A row with a wrong traced input is not robust.

    Example:
        >>> rj.attacks.linear_robust_rows(jnp.eye(2), [0, 0], [[1, 0], [0.3, 0]], [0, 0], eps=0.2)
        Array([ True, False], dtype=bool)
    """
    threat = checked_threat(x, eps, bounds, norm)
    x = threat.x
    matrix = checks.checked("weights", weights, checks.FINITE, x.dtype)
    offset = checks.checked("bias", bias, checks.FINITE, x.dtype)
    if matrix.shape != (x.size // len(x), *offset.shape) or offset.ndim != 1:
        shapes = f"x has shape {x.shape}, weights {matrix.shape} and bias {offset.shape}"
        raise InputError(f"weights must be (features, classes), and bias (classes,): {shapes}")

    def logits(x: jax.Array) -> jax.Array:
        return matmul(x.reshape(len(x), -1), matrix) + offset[None]

    objective = checked_objective(logits, x, y, "margin", False, None)

    def withstands(rival: jax.Array) -> jax.Array:
        slope = (rival[None] - matrix.T[objective.y]).reshape(x.shape)
        return is_right(logits(threat.farthest(slope)), objective.y)

    return jnp.all(lax.map(withstands, matrix.T), axis=0) & objective.valid
