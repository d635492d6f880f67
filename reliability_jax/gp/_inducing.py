"""Regression through inducing points, by Titsias's variational bound."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import cholesky, lower_solve, matmul, with_diagonal
from reliability_jax._numerics.maps import sum_chunks
from reliability_jax.gp._kernels import Kernel, cast, checked_inputs
from reliability_jax.gp._latent import Latent, rows_at_once


def inducing_points(kernel: Kernel, X: Numbers, count: int) -> jax.Array:
    """`count` rows of X, each the one that the rows before it leave most uncertain.

    It is a pivoted Cholesky factorisation, which holds rows x count numbers and has no gradient.

    Example:
        >>> rj.gp.inducing_points(rj.gp.RBF(5.0), jnp.arange(11.0), 3)[:, 0]
        Array([ 0., 10.,  5.], dtype=float32)
    """
    inputs = checked_inputs("X", X, checks.float_dtype(X))
    if checks.checked_count("count", count) > len(inputs):
        raise ValueError(f"count is {count}, but X has only {len(inputs)} rows")
    return _pivots(*lax.stop_gradient((cast(kernel, inputs.dtype), inputs)), count)


def condition_on_points(
    kernel: Kernel, X: jax.Array, y: jax.Array, points: jax.Array, variance: jax.Array
) -> tuple[Latent, jax.Array]:
    """The posterior, and the lower bound on the log evidence. Memory is free of the rows."""
    prior, count = kernel._matrix(points, points), len(points)
    # Inducing values with a little noise of their own still give a valid bound.
    slack = (32 + 2 * count) * jnp.finfo(y.dtype).eps * jnp.diagonal(prior).max()
    factor = cholesky(with_diagonal(prior, slack))

    @jax.checkpoint
    def sums(fresh: jax.Array, X: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        features = lower_solve(factor, kernel._matrix(points, X)) * fresh[None]
        lost = jnp.sum(fresh * kernel._diagonal(X) - jnp.sum(features**2, axis=0))
        return matmul(features, features.T), matmul(features, y), lost

    gram, moment, lost = sum_chunks(sums, X, y, size=rows_at_once(points))
    inner = cholesky(with_diagonal(gram / variance, 1))
    white = lower_solve(inner, moment) / variance
    weights = solve_triangular(inner, white, lower=True, trans="T")
    misfit = (jnp.sum(y**2) + lost) / variance - jnp.sum(white**2)
    volume = len(y) * jnp.log(2 * math.pi * variance) + 2 * jnp.log(jnp.diagonal(inner)).sum()
    coefficients = solve_triangular(factor, weights, lower=True, trans="T")
    return Latent(points, coefficients, factor, inner=inner), -(misfit + volume) / 2


@partial(jax.jit, static_argnames="count")
def _pivots(kernel: Kernel, X: jax.Array, count: int) -> jax.Array:
    variances = kernel._diagonal(X)
    floor = count * jnp.finfo(X.dtype).eps * variances.max()

    def pick(state: Any, index: jax.Array) -> tuple[Any, jax.Array]:
        left, factor = state
        row = jnp.argmax(left)
        column = kernel._matrix(X[row][None], X)[0] - matmul(factor[:, row], factor)
        column /= jnp.sqrt(jnp.maximum(left[row], 0) + floor)
        return ((left - column**2).at[row].set(-jnp.inf), factor.at[index].set(column)), row

    start = variances, jnp.zeros((count, len(X)), X.dtype)
    return X[lax.scan(pick, start, jnp.arange(count))[1]]
