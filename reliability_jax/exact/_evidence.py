"""Choose the prior and noise of a linear model by their evidence."""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.gram import factorise
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.roots import implicit_root, positive_root
from reliability_jax._numerics.typed import jit
from reliability_jax.exact._linear import LinearPosterior, solve_ridge
from reliability_jax.exact._ridge import checked_rows

_GRID = 256


def linear_by_evidence(
    X: Numbers, y: Numbers, *, noise_std: Numbers | None = None
) -> LinearPosterior:
    """`linear` at the `prior_std` and `noise_std` that maximise log p(y | X).

    At each ridge the best noise variance is (|y - X m|^2 + ridge |m|^2) / n, which leaves a search
    in one variable. A grid over it finds the highest peak, and bisection finishes. The optimum
    differentiates implicitly. If it lies at a limit (no signal, or no noise), the fit is that of a
    ridge near the limit, and `ok` is false. MacKay (1992), doi:10.1162/neco.1992.4.3.415.

    Args:
        X: The inputs, `(n, d)`. There is no intercept.
        y: The targets, `(n,)`.
        noise_std: A known noise, to choose the prior alone.

    Example:
        >>> fit = rj.exact.linear_by_evidence([[1], [2], [3]], [1, 2, 4])
        >>> print(f"{fit.prior_std:.3f} {fit.noise_std:.3f}")
        1.209 0.423
    """
    dtype = checks.float_dtype(X, y, noise_std)
    if noise_std is not None:
        noise_std = checks.checked_scalar("noise_std", noise_std, checks.POSITIVE, dtype)
    return _fit(*checked_rows(X, y, dtype), noise_std)


@jit
def _fit(X: jax.Array, y: jax.Array, known_noise: jax.Array | None) -> LinearPosterior:
    factors = factorise(X)
    found, inside = _best_ridge(*lax.stop_gradient((factors[0], factors[1].values, y, known_noise)))

    def fit(ridge: jax.Array) -> LinearPosterior:
        solution = solve_ridge(X, y, factors, ridge)
        best_noise = jnp.sqrt(solution.misfit / len(y))
        return solution.posterior(best_noise if known_noise is None else known_noise)

    slope = jax.grad(lambda log_ridge: fit(jnp.exp(log_ridge)).log_evidence)
    best = fit(jnp.where(inside, jnp.exp(implicit_root(slope, jnp.log(found))), found))
    return replace(best, ok=best.ok & inside & jnp.isfinite(best.log_evidence))


@fenced
def _best_ridge(
    left: jax.Array, values: jax.Array, y: jax.Array, known_noise: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The best ridge, and whether it beats both limits. Each trial costs O(min(n, d))."""
    along, eigenvalues = matmul(y, left), values**2
    across = jnp.sum((y - matmul(left, along)) ** 2)

    def loss(ridge: jax.Array) -> jax.Array:
        misfit = across + jnp.sum(along**2 / (1 + eigenvalues / ridge))
        data = len(y) * jnp.log(misfit) if known_noise is None else misfit / known_noise**2
        return data + jnp.sum(jnp.log1p(eigenvalues / ridge))

    eps = jnp.finfo(y.dtype).eps
    largest = jnp.where(eigenvalues[0] > 0, eigenvalues[0], 1)
    smallest = jnp.min(eigenvalues, where=eigenvalues > 0, initial=largest)
    # Below this the noise would be the rounding of y, and above it the prior is a point.
    ends = jnp.log(smallest) + 2 * jnp.log(100 * eps), jnp.log(largest) - jnp.log(eps) / 2
    grid = jnp.exp(jnp.linspace(*ends, _GRID))
    losses = jax.vmap(loss)(grid)
    best = jnp.argmin(losses)
    limit = jnp.minimum(losses[0], losses[-1])
    inside = losses[best] < limit - 16 * eps * (len(y) + abs(limit))
    peak = positive_root(jax.grad(loss), grid[best - 1], grid[jnp.minimum(best + 1, _GRID - 1)])
    return jnp.where(inside, peak, grid[best]), inside
