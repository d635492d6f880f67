"""Searches for a minimum by optax's optimisers."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import lax

from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.newton import NEWTON_STEPS, Minimum, Objective, newton, rounding
from reliability_jax._numerics.pytree import all_finite, select
from reliability_jax._numerics.typed import PyTree

Optimizer: TypeAlias = optax.GradientTransformation
Loss: TypeAlias = Callable[[PyTree], jax.Array]

_PATIENCE = 5


class Iterate(NamedTuple):
    """A point, and the optimiser's state there."""

    x: PyTree
    state: optax.OptState


class _Descent(NamedTuple):
    steps: jax.Array | int
    stalls: jax.Array | int
    now: Iterate
    best: jax.Array
    lowest: jax.Array


@fenced
def minimise(f: Objective, x: jax.Array, steps: int, optimizer: Optimizer | None = None) -> Minimum:
    """L-BFGS for at most `steps`, finished by Newton's method; or `steps` of an optax optimiser.

    The result has no derivative: give its `x` to `implicit_minimum`.
    """
    x = lax.stop_gradient(x)
    if optimizer is None:
        x, taken = lbfgs(f, x, steps)
        return lax.stop_gradient(newton(f, x, taken, NEWTON_STEPS))

    def step(_: int, now: Iterate) -> Iterate:
        return _advance(optimizer, f, now, *jax.value_and_grad(f)(now.x))

    x = lax.fori_loop(0, steps, step, Iterate(x, optimizer.init(x))).x
    return lax.stop_gradient(newton(f, lax.stop_gradient(x), jnp.asarray(steps), 0))


def lbfgs(
    f: Objective, x: jax.Array, steps: int, tolerance: float = 0.0
) -> tuple[jax.Array, jax.Array]:
    """The best point, with no derivative, once the value stops falling; and the steps taken."""
    optimizer = optax.lbfgs()

    def step(state: _Descent) -> _Descent:
        taken, stalls, now, best, lowest = state
        # The line search has already evaluated the point at which it ended.
        value, gradient = (optax.tree.get(now.state, name) for name in ("value", "grad"))
        stalls = jnp.where(value < lowest - rounding(value) - tolerance, 0, stalls + 1)
        best, lowest = select(value <= lowest, (now.x, value), (best, lowest))
        following = _advance(optimizer, f, now, value, gradient)
        return _Descent(taken + 1, stalls, following, best, lowest)

    value, gradient = jax.value_and_grad(f)(x)
    first = Iterate(x, optax.tree.set(optimizer.init(x), value=value, grad=gradient))
    start = _Descent(0, 0, first, x, jnp.full((), jnp.inf, x.dtype))
    end = lax.while_loop(lambda s: (s.steps <= steps) & (s.stalls < _PATIENCE), step, start)
    return lax.stop_gradient(end.best), jnp.asarray(end.steps - 1)


def update(
    optimizer: Optimizer, f: Loss, x: PyTree, state: optax.OptState
) -> tuple[PyTree, optax.OptState, jax.Array]:
    """One step of any optax optimiser, skipped if it is not finite; and f(x)."""
    value, gradient = jax.value_and_grad(f)(x)
    return *_advance(optimizer, f, Iterate(x, state), value, gradient), value


def apply_step(
    optimizer: Optimizer,
    f: Loss,
    x: PyTree,
    state: optax.OptState,
    value: jax.Array,
    gradient: PyTree,
) -> tuple[PyTree, optax.OptState]:
    """The next point and state of any optax optimiser, line searches included."""
    with jax.numpy_rank_promotion("allow"):
        moves, state = optax.with_extra_args_support(optimizer).update(
            gradient, state, x, value=value, grad=gradient, value_fn=f
        )
    return optax.apply_updates(x, moves), state


def _advance(
    optimizer: Optimizer, f: Loss, now: Iterate, value: jax.Array, gradient: PyTree
) -> Iterate:
    following = Iterate(*apply_step(optimizer, f, now.x, now.state, value, gradient))
    return select(all_finite((following.x, gradient)), following, now)
