"""Newton's method on a smooth function of a vector, and minima that differentiate implicitly."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg

from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.linalg import cholesky, cholesky_solve, matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import select
from reliability_jax._numerics.roots import implicit_solution

Objective: TypeAlias = Callable[[jax.Array], jax.Array]

# Up to this many variables, Hessians are formed and factorised.
DENSE_LIMIT = 1000
NEWTON_STEPS = 30


class Minimum(NamedTuple):
    """Where a search ended.

    Attributes:
        distance: The length of a further Newton step, in the metric of the Hessian. For a negative
            log density, that is in standard deviations.
        curved: Whether the Hessian is positive definite, as far as can be told.
        converged: Whether it is, and that step is negligible.
    """

    x: jax.Array
    steps: jax.Array
    distance: jax.Array
    curved: jax.Array
    converged: jax.Array


def minimise_convex(f: Objective, x: jax.Array) -> Minimum:
    """Newton's method alone, for a few variables. Its `x` differentiates implicitly."""
    found = lax.stop_gradient(newton(f, lax.stop_gradient(x), jnp.asarray(0), 2 * NEWTON_STEPS))
    return found._replace(x=implicit_minimum(f, found.x))


def implicit_minimum(f: Objective, x: jax.Array) -> jax.Array:
    """A known minimum of `f`, differentiable in whatever `f` closes over."""
    return implicit_solution(jax.grad(f), x, lambda times, y: _solve(times, y)[0])


@fenced
def hessian(f: Objective, x: jax.Array) -> jax.Array:
    """The dense Hessian, a bounded number of columns at a time."""
    return _matrix(jax.linearize(jax.grad(f), x)[1], x)


def _matrix(times: Callable[[jax.Array], jax.Array], like: jax.Array) -> jax.Array:
    return map_bounded(times, jnp.eye(len(like), dtype=like.dtype))


def _solve(times: Callable[[jax.Array], jax.Array], y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """H^-1 y from products with H, and whether H seems positive definite."""
    if len(y) <= DENSE_LIMIT:
        factor = cholesky(_matrix(times, y))
        return cholesky_solve(factor, y), jnp.isfinite(factor[0, 0])
    tolerance = float(jnp.finfo(y.dtype).eps) ** 0.6

    def iterate(times: Callable[[jax.Array], jax.Array], y: jax.Array) -> jax.Array:
        return cast(jax.Array, cg(times, y, tol=tolerance, maxiter=DENSE_LIMIT)[0])

    # cg alone cannot be transposed inside a custom derivative.
    solution = lax.custom_linear_solve(times, y, iterate, symmetric=True)
    return solution, matmul(solution, y) >= 0


def rounding(value: jax.Array) -> jax.Array:
    """How far a function's value must fall for that to be no accident."""
    return 4 * float(jnp.finfo(value.dtype).eps) * (1 + abs(value))


class _Point(NamedTuple):
    """The best so far, Newton's step from it, and the fraction of that to try next."""

    x: jax.Array
    value: jax.Array
    move: jax.Array
    distance: jax.Array
    curved: jax.Array
    fraction: jax.Array


class _Search(NamedTuple):
    steps: jax.Array | int
    more: jax.Array | bool
    best: _Point


def newton(f: Objective, x: jax.Array, taken: jax.Array, steps: int) -> Minimum:
    """Newton's method reads gradients, so it finds digits that the rounding of `f` hides."""

    def step(state: _Search) -> _Search:
        last = state.best
        trial = last.x - last.fraction * last.move
        (value, gradient), tangents = jax.linearize(jax.value_and_grad(f), trial)
        move, curved = _solve(lambda v: tangents(v)[1], gradient)
        distance = jnp.sqrt(abs(matmul(move, gradient)))
        falls = value < last.value - rounding(value)
        better = (state.steps == 0) | (curved & (falls | (distance < last.distance / 2)))
        new = _Point(trial, value, move, distance, curved, jnp.ones_like(last.fraction))
        kept = select(better, new, last._replace(fraction=last.fraction / 2))
        # Near the minimum, a full step that fails has met the rounding of the gradient.
        more = kept.curved & (better | (last.distance > 0.01)) & (kept.distance > 0)
        return _Search(state.steps + 1, more, kept)

    zero = jnp.zeros((), x.dtype)
    start = _Search(0, True, _Point(x, zero, jnp.zeros_like(x), zero, jnp.asarray(False), zero))
    end = lax.while_loop(lambda state: (state.steps <= steps) & state.more, step, start)
    x, value, move, distance, curved, _ = end.best
    # Towards an optimum at infinity the distance shrinks, but the steps do not.
    settled = (distance < 0.03) & (abs(move) <= 0.01 * (1 + abs(x))).all()
    return Minimum(x, taken, distance, curved, curved & settled & jnp.isfinite(value))
