"""Regression through inducing points, by Titsias's variational bound."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import (
    cholesky,
    cholesky_solve,
    lower_inverse,
    lower_solve,
    matmul,
    transposed_solve,
    with_diagonal,
)
from reliability_jax._numerics.maps import sum_chunks
from reliability_jax._numerics.typed import jit
from reliability_jax.gp._kernels import Kernel, cast, checked_inputs, checked_matrix, variances
from reliability_jax.gp._latent import Latent, rows_at_once


def inducing_points(kernel: Kernel, X: Numbers, count: int) -> jax.Array:
    """`count` rows of X, each the one that the rows before it leave most uncertain.

    It is a pivoted Cholesky factorisation, which holds rows x count numbers. Its derivative is
    that of the chosen rows. Burt, Rasmussen and van der Wilk (2020), arXiv:2008.00323.

    Example:
        >>> rj.gp.inducing_points(rj.gp.RBF(5.0), jnp.arange(11.0), 3)[:, 0]
        Array([ 0., 10.,  5.], dtype=float32)
    """
    inputs = checked_inputs("X", X, checks.float_dtype(X))
    if checks.checked_count("count", count) > len(inputs):
        raise InputError(f"count is {count}, but X has only {len(inputs)} rows")
    return inputs[_pivots(*lax.stop_gradient((cast(kernel, inputs.dtype), inputs)), count)]


def condition_on_points(
    kernel: Kernel, X: jax.Array, y: jax.Array, points: jax.Array, variance: jax.Array
) -> tuple[Latent, jax.Array, jax.Array]:
    """The posterior, the lower bound on the log evidence, and whether rounding outweighs the noise.

    It is ridge regression on whitened features, in memory that is free of the rows. Their Gram
    matrix would round the prior away, so a rough first pass only gives the second its coordinates.
    """
    # In any other order, the factor of points that lie close together has a derivative of noise.
    points = points[_pivots(*lax.stop_gradient((kernel, points)), len(points))]
    prior, count = checked_matrix(kernel, points, points), len(points)
    rounding = (32 + 2 * count) * jnp.finfo(y.dtype).eps
    # Inducing values with a little noise of their own still give a valid bound.
    slack = rounding * jnp.diagonal(prior).max()
    factor = cholesky(with_diagonal(prior, slack))
    features_of, size = Partial(_features, kernel, points, factor), rows_at_once(points)
    rough, guess = _rough_fit(*lax.stop_gradient((features_of, X, y, variance)), rounding, size)

    @jax.checkpoint
    def sums(fresh: jax.Array, X: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        features = features_of(X, fresh)
        lost = fresh * variances(kernel, X) - jnp.sum(features**2, axis=0)
        level, left = lower_solve(rough, features), fresh * y - matmul(guess, features)
        return matmul(level, level.T), matmul(level, left), jnp.sum(left**2 + lost)

    gram, moment, squares = sum_chunks(sums, X, y, size=size)
    inverse = lower_inverse(rough)
    rest = cholesky(gram / variance + matmul(inverse, inverse.T))
    inner = matmul(rough, rest)
    white = lower_solve(rest, moment / variance - matmul(inverse, guess))
    weights = guess + transposed_solve(inner, white)
    misfit = squares / variance + jnp.sum(guess**2) - jnp.sum(white**2)
    volume = len(y) * jnp.log(2 * math.pi * variance) + 2 * jnp.log(jnp.diagonal(inner)).sum()
    coefficients = transposed_solve(factor, weights)
    latent = Latent(points, coefficients, factor, inner=inner)
    return latent, -(misfit + volume) / 2, slack > variance


def _features(
    kernel: Kernel, points: jax.Array, factor: jax.Array, X: jax.Array, fresh: jax.Array
) -> jax.Array:
    return lower_solve(factor, checked_matrix(kernel, points, X)) * fresh[None]


def _rough_fit(
    features_of: Callable[..., jax.Array],
    X: jax.Array,
    y: jax.Array,
    variance: jax.Array,
    rounding: float,
    size: int,
) -> tuple[jax.Array, jax.Array]:
    """The precision's factor and the weights, under a prior that is tight enough to be factored."""

    def sums(fresh: jax.Array, X: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        features = features_of(X, fresh)
        return matmul(features, features.T) / variance, matmul(features, y) / variance

    gram, moment = sum_chunks(sums, X, y, size=size)
    rough = cholesky(with_diagonal(gram, 1 + rounding * jnp.diagonal(gram).max()))
    return rough, cholesky_solve(rough, moment)


class _Pivoting(NamedTuple):
    unexplained: jax.Array
    factor: jax.Array


@jit(static_argnames="count")
def _pivots(kernel: Kernel, X: jax.Array, count: int) -> jax.Array:
    start = _Pivoting(variances(kernel, X), jnp.zeros((count, len(X)), X.dtype))
    floor = count * jnp.finfo(X.dtype).eps * start.unexplained.max()

    def pick(now: _Pivoting, index: jax.Array) -> tuple[_Pivoting, jax.Array]:
        row = jnp.argmax(now.unexplained)
        column = checked_matrix(kernel, X[row][None], X)[0] - matmul(now.factor[:, row], now.factor)
        column /= jnp.sqrt(jnp.maximum(now.unexplained[row], 0) + floor)
        unexplained = (now.unexplained - column**2).at[row].set(-jnp.inf)
        return _Pivoting(unexplained, now.factor.at[index].set(column)), row

    return lax.scan(pick, start, jnp.arange(count))[1]
