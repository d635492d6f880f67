"""Minima of a smooth function of a vector, which differentiate implicitly."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.scipy.linalg import cho_solve
from jax.scipy.sparse.linalg import cg

from reliability_jax._numerics.linalg import cholesky, matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import all_finite, select

Objective: TypeAlias = Callable[[jax.Array], jax.Array]

# Up to this many variables, Hessians are formed and factorised.
DENSE_LIMIT = 1000
_NEWTON_STEPS = 30
_PATIENCE = 5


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


def minimise(f: Objective, x: jax.Array, steps: int, optimizer: Any = None) -> Minimum:
    """L-BFGS for at most `steps`, finished by Newton's method; or `steps` of an optax optimiser.

    The result has no derivative: give its `x` to `implicit_minimum`.
    """
    x = lax.stop_gradient(x)
    if optimizer is None:
        x, taken = lbfgs(f, x, steps)
        return lax.stop_gradient(_newton(f, x, taken, _NEWTON_STEPS))

    def step(_: Any, state: Any) -> Any:
        return update(optimizer, f, *state)[:2]

    x, _ = lax.fori_loop(0, steps, step, (x, optimizer.init(x)))
    return lax.stop_gradient(_newton(f, lax.stop_gradient(x), jnp.asarray(steps), 0))


def lbfgs(
    f: Objective, x: jax.Array, steps: int, tolerance: float = 0.0
) -> tuple[jax.Array, jax.Array]:
    """The best point, with no derivative, once the value stops falling; and the steps taken."""
    optimizer = optax.lbfgs()

    def step(state: Any) -> Any:
        count, stalls, x, inner, best, lowest = state
        # The line search has already evaluated the point at which it ended.
        value, gradient = (optax.tree.get(inner, name) for name in ("value", "grad"))
        stalls = jnp.where(value < lowest - _rounding(value) - tolerance, 0, stalls + 1)
        best, lowest = select(value <= lowest, (x, value), (best, lowest))
        return count + 1, stalls, *_advance(optimizer, f, x, inner, value, gradient), best, lowest

    value, gradient = jax.value_and_grad(f)(x)
    inner = optax.tree.set(optimizer.init(x), value=value, grad=gradient)
    start: Any = 0, 0, x, inner, x, jnp.full((), jnp.inf, x.dtype)
    count, *_, best, _ = lax.while_loop(lambda s: (s[0] <= steps) & (s[1] < _PATIENCE), step, start)
    return lax.stop_gradient(best), count - 1


def minimise_convex(f: Objective, x: jax.Array) -> Minimum:
    """Newton's method alone, for a few variables. Its `x` differentiates implicitly."""
    found = lax.stop_gradient(_newton(f, lax.stop_gradient(x), jnp.asarray(0), 2 * _NEWTON_STEPS))
    return found._replace(x=implicit_minimum(f, found.x))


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


def implicit_minimum(f: Objective, x: jax.Array) -> jax.Array:
    """A known minimum of `f`, differentiable in whatever `f` closes over."""
    return lax.custom_root(
        jax.grad(f), lax.stop_gradient(x), lambda _, x: x, lambda times, y: _solve(times, y)[0]
    )


def hessian(f: Objective, x: jax.Array) -> jax.Array:
    """The dense Hessian, a bounded number of columns at a time."""
    return _matrix(jax.linearize(jax.grad(f), x)[1], x)


def _advance(optimizer: Any, f: Any, x: Any, state: Any, value: Any, gradient: Any) -> Any:
    following = apply_step(optimizer, f, x, state, value, gradient)
    return select(all_finite((following[0], gradient)), following, (x, state))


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

    # cg alone cannot be transposed inside custom_root.
    solution = lax.custom_linear_solve(times, y, iterate, symmetric=True)
    return solution, matmul(solution, y) >= 0


def _rounding(value: jax.Array) -> jax.Array:
    return 4 * jnp.finfo(value.dtype).eps * (1 + abs(value))


def _newton(f: Objective, x: jax.Array, taken: jax.Array, steps: int) -> Minimum:
    """Newton's method reads gradients, so it finds digits that the rounding of `f` hides."""

    def step(state: Any) -> Any:
        count, _, x, move, last, fraction, _, lowest = state
        trial = x - fraction * move
        (value, gradient), tangents = jax.linearize(jax.value_and_grad(f), trial)
        following, curved = _solve(lambda v: tangents(v)[1], gradient)
        distance = jnp.sqrt(abs(matmul(following, gradient)))
        falls = value < lowest - _rounding(value)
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
