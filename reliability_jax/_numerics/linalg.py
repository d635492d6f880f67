"""Small pieces of dense linear algebra."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

# An accelerator's default would round the factors to about three digits.
matmul = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
# The same for products that others wrote: a user's model, a network, or a sampler's kernel.
full_precision = partial(jax.default_matmul_precision, "highest")


def cholesky(matrix: jax.Array) -> jax.Array:
    """The lower factor, or NaN unless the matrix is positive definite beyond rounding."""
    factor = jnp.linalg.cholesky(matrix)
    floor = 16 * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix)
    return jnp.where((jnp.diagonal(factor) ** 2 > floor).all(), factor, jnp.nan)


def lower_solve(factor: jax.Array, values: jax.Array) -> jax.Array:
    """factor^-1 values."""
    return solve_triangular(factor, values, lower=True)


def lower_inverse(factor: jax.Array) -> jax.Array:
    """factor^-1."""
    return lower_solve(factor, jnp.eye(len(factor), dtype=factor.dtype))


def with_diagonal(matrix: jax.Array, extra: jax.Array | float) -> jax.Array:
    """matrix + extra I."""
    return matrix + extra * jnp.eye(len(matrix), dtype=matrix.dtype)
