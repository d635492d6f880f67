"""Roots that differentiate implicitly."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax

Function = Callable[[jax.Array], jax.Array]
Solver = Callable[[Function, jax.Array], jax.Array]

_MOST_STEPS = 300


class Bracket(NamedTuple):
    """The ends between which a bisection has its answer."""

    low: jax.Array
    high: jax.Array


class _Search(NamedTuple):
    steps: jax.Array | int
    bracket: Bracket
    x: jax.Array
    last_move: jax.Array
    done: jax.Array


def implicit_solution(residual: Function, root: jax.Array, solve: Solver) -> jax.Array:
    """A known root of `residual`, differentiable in whatever `residual` closes over.

    `solve(times, y)` inverts the linear function `times`. Unlike `lax.custom_root`, this traces the
    derivatives only if one is asked for.
    """
    root = lax.stop_gradient(root)
    traced = jax.make_jaxpr(residual)(root)

    def at(x: jax.Array, closed_over: list[Any]) -> jax.Array:
        return cast(jax.Array, jax.core.eval_jaxpr(traced.jaxpr, closed_over, x)[0])

    @jax.custom_jvp
    def solution(root: jax.Array, closed_over: list[Any]) -> jax.Array:
        return root

    @solution.defjvp
    def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        root, closed_over = solution(*primals), primals[1]
        push = jax.jvp(partial(at, root), (closed_over,), (tangents[1],))[1]
        return root, -solve(jax.linearize(lambda x: at(x, closed_over), root)[1], push)

    return solution(root, list(traced.consts))


def implicit_root(residual: Function, root: jax.Array) -> jax.Array:
    """`implicit_solution`, entry by entry. Where the residual is flat, the slope has no meaning."""

    def divide(linearised: Function, y: jax.Array) -> jax.Array:
        slope = linearised(jnp.ones_like(y))
        return y / jnp.where(slope == 0, 1, slope)

    return implicit_solution(residual, root, divide)


def least_where(holds: Function, low: jax.Array, high: jax.Array, halvings: int) -> jax.Array:
    """Entry by entry, just above where `holds` turns true in `0 < low <= high`. It has no slope."""

    def halve(_: int, bracket: Bracket) -> Bracket:
        low, high = bracket
        middle = jnp.sqrt(low) * jnp.sqrt(high)
        above = holds(middle)
        return Bracket(jnp.where(above, low, middle), jnp.where(above, middle, high))

    ends: Bracket = lax.fori_loop(0, halvings, halve, lax.stop_gradient(Bracket(low, high)))
    return ends.high


def positive_root(residual: Function, low: jax.Array, high: jax.Array) -> jax.Array:
    """Where `residual` turns from negative to positive in `0 < low <= high`, to full precision."""
    # Halving in the logarithm settles one bit of exponent or mantissa at each step.
    root = least_where(lambda x: ~(residual(x) < 0), low, high, jnp.finfo(low.dtype).bits)
    return implicit_root(residual, root)


def first_reaching(reached: Function, low: jax.Array, high: jax.Array) -> jax.Array:
    """Entry by entry, the least float from `low` on at which `reached` is true, or else `high`."""
    whole = jnp.dtype(f"int{jnp.finfo(low.dtype).bits}")

    def in_order(bits: jax.Array) -> jax.Array:
        """Between a float's bits and a whole number that rises with it, in both directions."""
        return jnp.where(bits < 0, jnp.iinfo(whole).min - bits, bits)

    def as_float(place: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(in_order(place), low.dtype)

    def halve(_: int, bracket: Bracket) -> Bracket:
        first, last = bracket
        middle = first // 2 + last // 2 + (first & last & 1)
        there = reached(as_float(middle)) | (middle == last)
        return Bracket(jnp.where(there, first, middle + 1), jnp.where(there, middle, last))

    ends = Bracket(*(in_order(lax.bitcast_convert_type(end, whole)) for end in (low, high)))
    place = lax.fori_loop(0, jnp.finfo(low.dtype).bits, halve, ends).high
    # Arithmetic takes subnormal numbers for 0, so the search may end on one of those.
    found = jnp.where(abs(as_float(place)) < jnp.finfo(low.dtype).tiny, 0, as_float(place))
    return jnp.where(jnp.isnan(low) | jnp.isnan(high), jnp.nan, found)


def increasing_root(
    residual: Function,
    low: jax.Array,
    high: jax.Array,
    start: jax.Array | None = None,
    last_step: float = 0.0,
) -> jax.Array:
    """Entry by entry, the root of a smooth, increasing `residual` between finite bounds.

    Newton's method, with bisection wherever a step leaves the bracket or gains too little. It ends
    after a Newton step shorter than `last_step`, which leaves an error of about its square.
    """
    low, high, start = lax.stop_gradient(
        (low, high, low / 2 + high / 2 if start is None else start)
    )
    eps = jnp.finfo(low.dtype).eps

    def refine(state: _Search) -> _Search:
        steps, (low, high), x, last_move, done = state
        value, slope = lax.stop_gradient(jax.jvp(residual, (x,), (jnp.ones_like(x),)))
        low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
        newton = jnp.where(value == 0, x, x - value / slope)
        gains = (low <= newton) & (newton <= high) & (2 * abs(newton - x) <= last_move)
        following = jnp.where(gains, newton, low / 2 + high / 2)
        move = abs(following - x)
        # The first test serves roots at zero, where no relative step is small.
        settled = (abs(value) <= 4 * eps) | ~(move > 2 * eps * abs(x))
        x = jnp.where(done | settled, x, following)
        done |= settled | (gains & (move < last_step))
        return _Search(steps + 1, Bracket(low, high), x, move, done)

    state = _Search(0, Bracket(low, high), start, high - low, jnp.zeros(low.shape, bool))
    state = lax.while_loop(lambda s: (s.steps < _MOST_STEPS) & ~s.done.all(), refine, state)
    return implicit_root(residual, state.x)
