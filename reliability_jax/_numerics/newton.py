"""Newton's method on a smooth function of a vector, and minima that differentiate implicitly."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jax.scipy.sparse.linalg import cg

from reliability_jax._numerics.linalg import cholesky, matmul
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


def hessian(f: Objective, x: jax.Array) -> jax.Array:
    """The dense Hessian, a bounded number of columns at a time."""
    return _matrix(jax.linearize(jax.grad(f), x)[1], x)


def _matrix(times: Callable[[jax.Array], jax.Array], like: jax.Array) -> jax.Array:
    return map_bounded(times, jnp.eye(len(like), dtype=like.dtype))


def _solve(times: Callable[[jax.Array], jax.Array], y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """H^-1 y from products with H, and whether H seems positive definite."""
    if len(y) <= DENSE_LIMIT:
        factor = cholesky(_matrix(times, y))
        return cho_solve((factor, True), y), jnp.isfinite(factor[0, 0])
    tolerance = float(jnp.finfo(y.dtype).eps) ** 0.6

    def iterate(times: Callable[[jax.Array], jax.Array], y: jax.Array) -> jax.Array:
        return cg(times, y, tol=tolerance, maxiter=DENSE_LIMIT)[0]

    # cg alone cannot be transposed inside a custom derivative.
    solution = lax.custom_linear_solve(times, y, iterate, symmetric=True)
    return solution, matmul(solution, y) >= 0


def rounding(value: jax.Array) -> jax.Array:
    """How far a function's value must fall for that to be no accident."""
    return 4 * jnp.finfo(value.dtype).eps * (1 + abs(value))


def newton(f: Objective, x: jax.Array, taken: jax.Array, steps: int) -> Minimum:
    """Newton's method reads gradients, so it finds digits that the rounding of `f` hides."""

    def step(state: Any) -> Any:
        count, _, x, move, last, fraction, _, lowest = state
        trial = x - fraction * move
        (value, gradient), tangents = jax.linearize(jax.value_and_grad(f), trial)
        following, curved = _solve(lambda v: tangents(v)[1], gradient)
        distance = jnp.sqrt(abs(matmul(following, gradient)))
        falls = value < lowest - rounding(value)
        better = (count == 0) | (curved & (falls | (distance < last / 2)))
        kept = select(
            better,
            (trial, following, distance, jnp.ones_like(fraction), curved, value),
            (x, move, last, fraction / 2, state[6], lowest),
        )
        # Near the minimum, a full step that fails has met the rounding of the gradient.
        more = kept[4] & (better | (last > 0.01)) & (kept[2] > 0)
        return count + 1, more, *kept

    zero = jnp.zeros((), x.dtype)
    start: Any = 0, True, x, jnp.zeros_like(x), zero, zero, False, zero
    _, _, x, move, distance, _, curved, value = lax.while_loop(
        lambda s: (s[0] <= steps) & s[1], step, start
    )
    # Towards an optimum at infinity the distance shrinks, but the steps do not.
    settled = (distance < 0.03) & (abs(move) <= 0.01 * (1 + abs(x))).all()
    return Minimum(x, taken, distance, curved, curved & settled & jnp.isfinite(value))
