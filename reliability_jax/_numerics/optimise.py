"""Searches for a minimum by optax's optimisers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from reliability_jax._numerics.newton import NEWTON_STEPS, Minimum, Objective, newton, rounding
from reliability_jax._numerics.pytree import all_finite, select

_PATIENCE = 5


def minimise(f: Objective, x: jax.Array, steps: int, optimizer: Any = None) -> Minimum:
    """L-BFGS for at most `steps`, finished by Newton's method; or `steps` of an optax optimiser.

    The result has no derivative: give its `x` to `implicit_minimum`.
    """
    x = lax.stop_gradient(x)
    if optimizer is None:
        x, taken = lbfgs(f, x, steps)
        return lax.stop_gradient(newton(f, x, taken, NEWTON_STEPS))

    def step(_: Any, state: Any) -> Any:
        return update(optimizer, f, *state)[:2]

    x, _ = lax.fori_loop(0, steps, step, (x, optimizer.init(x)))
    return lax.stop_gradient(newton(f, lax.stop_gradient(x), jnp.asarray(steps), 0))


def lbfgs(
    f: Objective, x: jax.Array, steps: int, tolerance: float = 0.0
) -> tuple[jax.Array, jax.Array]:
    """The best point, with no derivative, once the value stops falling; and the steps taken."""
    optimizer = optax.lbfgs()

    def step(state: Any) -> Any:
        count, stalls, x, inner, best, lowest = state
        # The line search has already evaluated the point at which it ended.
        value, gradient = (optax.tree.get(inner, name) for name in ("value", "grad"))
        stalls = jnp.where(value < lowest - rounding(value) - tolerance, 0, stalls + 1)
        best, lowest = select(value <= lowest, (x, value), (best, lowest))
        return count + 1, stalls, *_advance(optimizer, f, x, inner, value, gradient), best, lowest

    value, gradient = jax.value_and_grad(f)(x)
    inner = optax.tree.set(optimizer.init(x), value=value, grad=gradient)
    start: Any = 0, 0, x, inner, x, jnp.full((), jnp.inf, x.dtype)
    count, *_, best, _ = lax.while_loop(lambda s: (s[0] <= steps) & (s[1] < _PATIENCE), step, start)
    return lax.stop_gradient(best), count - 1


def update(optimizer: Any, f: Callable[[Any], jax.Array], x: Any, state: Any) -> tuple[Any, ...]:
    """One step of any optax optimiser, skipped if it is not finite; and f(x)."""
    value, gradient = jax.value_and_grad(f)(x)
    return *_advance(optimizer, f, x, state, value, gradient), value


def apply_step(
    optimizer: Any, f: Callable[[Any], jax.Array], x: Any, state: Any, value: Any, gradient: Any
) -> tuple[Any, Any]:
    """The next point and state of any optax optimiser, line searches included."""
    with jax.numpy_rank_promotion("allow"):
        moves, state = optax.with_extra_args_support(optimizer).update(
            gradient, state, x, value=value, grad=gradient, value_fn=f
        )
    return optax.apply_updates(x, moves), state


def _advance(optimizer: Any, f: Any, x: Any, state: Any, value: Any, gradient: Any) -> Any:
    following = apply_step(optimizer, f, x, state, value, gradient)
    return select(all_finite((following[0], gradient)), following, (x, state))
