"""Attacks that follow the gradient."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax.attacks._objective import Found, LogitsFn, Loss, checked_objective
from reliability_jax.attacks._threat import Bounds, checked_threat


class _Ascent(NamedTuple):
    point: jax.Array
    best: Found


def fgsm(
    logits_fn: LogitsFn,
    x: Numbers,
    y: Numbers,
    *,
    eps: Numbers,
    bounds: Bounds = None,
    norm: str = "linf",
    loss: Loss = "cross_entropy",
    targeted: bool = False,
) -> jax.Array:
    """One step to the edge of the budget: x + eps sign(gradient of the loss), within the bounds.

    Gradients take the perturbation for a constant, which by Danskin's theorem gives the slope of
    the worst-case loss in a model's weights. One in `eps` or `bounds` raises, as does one in
    `x` of an L2 attack within bounds. Goodfellow, Shlens and Szegedy (2015), arXiv:1412.6572.

    Args:
        logits_fn: From a batch to `(rows, classes)`, or to a predictive of classes.
        x, y: Floating-point inputs `(rows, ...)`, and their labels `(rows,)`.
        eps: The budget: a scalar, or one for each row.
        bounds: `(low, high)`, scalars or arrays that broadcast to a row. `x` must lie within them.
        norm: "linf" or "l2", measured on each row.
        loss: "cross_entropy", which also takes soft labels; "margin", the best wrong logit less the
            right one; or a function `(outputs, y) -> (rows,)`. Neither of the first two loses its
            gradient when the softmax saturates. Entries of a gradient that are NaN count as 0.
        targeted: Lower the loss instead, so that `y` is the class to reach.

    Example:
        >>> logits_fn = lambda x: x @ jnp.array([[2000.0, 0], [-1000, 0]])
        >>> rj.attacks.fgsm(logits_fn, [[0.75, 0.5]], [0], eps=0.1)
        Array([[0.65, 0.6 ]], dtype=float32)
    """
    threat = checked_threat(x, eps, bounds, norm)
    objective = checked_objective(logits_fn, threat.x, y, loss, targeted, None)
    return objective.finish(threat, threat.farthest(objective.with_slope(None, threat.x)[1]))


def pgd(
    key: jax.Array,
    logits_fn: LogitsFn,
    x: Numbers,
    y: Numbers,
    *,
    eps: Numbers,
    bounds: Bounds = None,
    norm: str = "linf",
    loss: Loss = "cross_entropy",
    targeted: bool = False,
    steps: int = 20,
    step_size: Numbers | None = None,
    restarts: int = 1,
    random_start: bool = True,
    rivals: int = 0,
    draws: int | None = None,
) -> jax.Array:
    """Projected gradient ascent. It returns the best point that it saw, `x` included.

    A point that fools the model beats any that does not; among the rest, the higher loss wins.
    Gradients take the perturbation for a constant, as in `fgsm`. Madry, Makelov, Schmidt,
    Tsipras and Vladu (2018), arXiv:1706.06083.

    Args:
        key: Picks the starts, and a random model's draws.
        logits_fn, x, y, eps, bounds, norm, loss, targeted: As in `fgsm`.
        steps: Gradients in each run.
        step_size: By default it falls on a cosine, from `eps` to 0.
        restarts: The number of runs.
        random_start: Start uniformly in the ball, and not at `x`.
        rivals: Aim a run at each of this many likeliest wrong classes in turn, for each restart.
            Plain runs can stop at the runner-up; with all rivals, a linear model is solved exactly.
        draws: For a random model `logits_fn(key, x)`: attack its mean prediction over this many
            keys, drawn afresh at every step.

    Example:
        >>> logits_fn = lambda x: x @ jnp.array([[0, -1.0], [0, 2], [0, 3]])
        >>> x = [[0.02, 0.5, 0.97]]
        >>> rj.attacks.pgd(jax.random.key(0), logits_fn, x, [0], eps=0.1, bounds=(0, 1))
        Array([[0. , 0.6, 1. ]], dtype=float32)
    """
    threat = checked_threat(x, eps, bounds, norm)
    objective = checked_objective(logits_fn, threat.x, y, loss, targeted, draws)
    steps, dtype = checks.checked_count("steps", steps), threat.x.dtype
    if step_size is not None:
        step_size = checks.checked_scalar("step_size", step_size, checks.NON_NEGATIVE, dtype)
    first_key, rival_key, runs_key = jax.random.split(key, 3)
    ranked = None
    if checks.checked_count("rivals", rivals, 0):
        if targeted or callable(loss) or objective.y.ndim != 1:
            raise InputError("rivals needs an untargeted attack on labels, with a named loss")
        logits = objective.logits(rival_key, threat.x)
        own = jax.nn.one_hot(objective.y, logits.shape[1], dtype=bool)
        rivals = min(rivals, logits.shape[1] - 1)
        ranked = lax.top_k(jnp.where(own, -jnp.inf, logits), rivals)[1].T

    def run(number: jax.Array, best: Found) -> Found:
        start_key, steps_key, last_key = jax.random.split(jax.random.fold_in(runs_key, number), 3)
        rival = None if ranked is None else ranked[number % rivals]

        def step(index: jax.Array, state: _Ascent) -> _Ascent:
            point, best = state
            found, slope = objective.with_slope(jax.random.fold_in(steps_key, index), point, rival)
            share = jnp.cos(jnp.pi / 2 * index / steps).astype(dtype) ** 2
            size = threat.eps * share if step_size is None else step_size
            moved = threat.project(point + size * threat.ascent(point, slope))
            return _Ascent(moved, best.best(found))

        start = threat.draw(start_key) if random_start else threat.x
        point, best = lax.fori_loop(0, steps, step, _Ascent(start, best))
        if rival is not None and norm == "l2" and bounds is not None:
            # Steps along the rim of a ball in a box only approach the best point of a linear lead.
            found, slope = objective.with_slope(jax.random.fold_in(steps_key, steps), point, rival)
            point, best = threat.farthest(slope), best.best(found)
        return best.best(objective.at(last_key, point))

    runs = checks.checked_count("restarts", restarts) * max(rivals, 1)
    best = fast_convolutions(lax.fori_loop)(0, runs, run, objective.at(first_key, threat.x))
    return objective.finish(
        threat, best.point if step_size is None else spoiled_by(best.point, step_size)
    )


def adversarial_training(
    key: jax.Array,
    x: jax.Array,
    y: jax.Array,
    outputs_fn: LogitsFn,
    *,
    eps: Numbers,
    steps: int = 7,
    **options: Any,
) -> tuple[jax.Array, jax.Array]:
    """A `transform` for `rj.bnn` that replaces each batch by its `pgd` attack, with these options.

    Gradients take the perturbation for a constant, as in `fgsm`. The paper is `pgd`'s.

    Example:
        >>> from functools import partial
        >>> transform = partial(rj.attacks.adversarial_training, eps=0.1, steps=2)
        >>> problem = rj.bnn.mlp(2, ()), rj.bnn.Categorical(), [[-1.0], [1.0]], [0, 1]
        >>> rj.bnn.single(jax.random.key(0), *problem, transform=transform)[1].ok
        Array(True, dtype=bool)
    """
    return pgd(key, outputs_fn, x, y, eps=eps, steps=steps, **options), y
