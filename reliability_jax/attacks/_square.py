"""Random search over squares, which reads no gradient."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.images import has_channels_first
from reliability_jax._numerics.keys import scan_keys
from reliability_jax.attacks._objective import Found, LogitsFn, Loss, checked_objective
from reliability_jax.attacks._threat import Bounds, checked_threat, row_sum, unit

# The shares of the queries after which a square's area is halved.
_HALVINGS = np.array([0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8])
_FIRST_SHARE = 0.8


def square(
    key: jax.Array,
    logits_fn: LogitsFn,
    x: Numbers,
    y: Numbers,
    *,
    eps: Numbers,
    bounds: Bounds = None,
    norm: str = "linf",
    loss: Loss = "margin",
    targeted: bool = False,
    queries: int = 1000,
    draws: int | None = None,
) -> jax.Array:
    """The Square attack: change a patch, and keep the gains.

    In "linf", a patch is set to +eps or -eps in each channel. In "l2", the budget spent on a second
    patch moves into the first as a flat step, where the paper has a peaked one. If it beats `pgd`,
    the model's gradients mislead, and `pgd` overstates its robustness.

    Gradients take the perturbation for a constant, as in `fgsm`. Andriushchenko, Croce,
    Flammarion and Hein (2020), arXiv:1912.00049.

    Args:
        key, logits_fn, y, eps, bounds, norm, loss, targeted, draws: As in `pgd`.
        x: Images `(rows, height, width[, channels])`, or with 1 or 3 channels first. In any other
            shape, a patch is a run of neighbouring entries.
        queries: The number of patches to try, each one call of the model.

    Example:
        >>> stairs = lambda x: jnp.round(10 * x)  # its gradient is 0
        >>> rj.attacks.square(jax.random.key(0), stairs, [[0.6, 0.5]], [0], eps=0.1, queries=50)
        Array([[0.5, 0.6]], dtype=float32)
    """
    threat = checked_threat(x, eps, bounds, norm)
    x, queries = threat.x, checks.checked_count("queries", queries)
    objective = checked_objective(logits_fn, x, y, loss, targeted, draws)
    rows, height, width, channels = shape = _as_images(x).shape
    eps = threat.eps.reshape(rows, 1, 1, 1)
    halvings = np.searchsorted(_HALVINGS, np.arange(queries) / queries)
    areas = _FIRST_SHARE * height * width / 2.0**halvings
    heights = np.clip(np.sqrt(areas).round(), 1, height).astype(np.int32)
    widths = np.clip((areas / heights).round(), 1, width).astype(np.int32)

    def signs(key: jax.Array, width: int = 1) -> jax.Array:
        return jax.random.rademacher(key, (rows, 1, width, channels), x.dtype)

    def tried(key: jax.Array, move: jax.Array) -> Found:
        return objective.at(key, threat.project(x + _shaped_like(x, move)))

    def query(best: Found, key: jax.Array, sides: jax.Array) -> tuple[Found, None]:
        keys = jax.random.split(key, 4)
        move, patch = _as_images(best.point - x), _patch(keys[0], shape, sides)
        if norm == "linf":
            move = jnp.where(patch, eps * signs(keys[1]), move)
        else:
            kept = jnp.where(patch | _patch(keys[2], shape, sides), 0, move)
            spare = jnp.sqrt(jnp.maximum(eps**2 - row_sum(kept**2), 0))
            move = kept + spare * unit(unit(patch * signs(keys[1])) + unit(patch * move))
        return best.best(tried(keys[3], move)), None

    stripes_key, first_key, clean_key, search_key = jax.random.split(key, 4)
    stripes = jnp.broadcast_to(signs(stripes_key, width), shape)
    start = tried(first_key, eps * (stripes if norm == "linf" else unit(stripes)))
    plan = jax.random.split(search_key, queries), np.c_[heights, widths]
    found, _ = fast_convolutions(scan_keys)(query, start, *plan)
    return objective.finish(threat, objective.at(clean_key, x).best(found).point)


def _as_images(x: jax.Array) -> jax.Array:
    """`(rows, height, width, channels)`."""
    if has_channels_first(x.shape):
        return jnp.moveaxis(x, 1, 3)
    return x.reshape((*x.shape, 1)[:4] if x.ndim in (3, 4) else (len(x), 1, -1, 1))


def _shaped_like(x: jax.Array, images: jax.Array) -> jax.Array:
    return jnp.moveaxis(images, 3, 1) if has_channels_first(x.shape) else images.reshape(x.shape)


def _patch(key: jax.Array, shape: tuple[int, ...], sides: jax.Array) -> jax.Array:
    """Which pixels lie in a random rectangle of each image: `(rows, height, width, 1)`."""
    room = jnp.array(shape[1:3]) - sides + 1
    corner = jax.random.randint(key, (shape[0], 2), 0, room[None])
    down, across = (jnp.arange(shape[1 + axis])[None] - corner[:, axis, None] for axis in (0, 1))
    down, across = (down >= 0) & (down < sides[0]), (across >= 0) & (across < sides[1])
    return down[:, :, None, None] & across[:, None, :, None]
