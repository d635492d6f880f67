"""Dense linear algebra that keeps its digits on an accelerator, and cannot hang on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

from reliability_jax._numerics import editing, fusions, lapack
from reliability_jax._numerics.programs import Equation
from reliability_jax._numerics.typed import jit

P = ParamSpec("P")
T = TypeVar("T")

_POWER_STEPS = 12

# For products that others wrote.
full_precision = partial(jax.default_matmul_precision, "highest")


def matmul(left: jax.Array | np.ndarray, right: jax.Array | np.ndarray) -> jax.Array:
    """left @ right. An accelerator's default would round the factors to about three digits."""
    product = jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)
    return fusions.multiplied(product, left.shape[-1])


def guarded(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn` and its derivatives, with full precision, fences, and no LAPACK call that can hang.

    It is for code that others wrote: a model, a kernel, a sampler. It traces `fn`: use it in `jit`.
    """
    return editing.edited(fn, _guarded_operation, full_precision, then=fusions.with_fences)


def _guarded_operation(equation: Equation) -> Equation:
    if equation.primitive is not jax.lax.linalg.qr_p:
        return lapack.with_twin(equation)
    # Alone of JAX's factorisations, QR has a derivative whose products ask for no precision.
    plain = partial(equation.primitive.bind, **equation.params)
    qr = jax.custom_jvp(lapack.without_hang(plain))
    qr.defjvp(guarded(lambda primals, tangents: jax.jvp(plain, primals, tangents)))
    return editing.as_call(qr, equation)


@jit
@lapack.without_hang
def plain_cholesky(matrix: jax.Array) -> jax.Array:
    """The lower factor, however near to singular."""
    return jnp.asarray(jnp.linalg.cholesky(matrix))


def cholesky(matrix: jax.Array) -> jax.Array:
    """The lower factor, or NaN unless the matrix is positive definite beyond rounding."""
    factor = plain_cholesky(matrix)
    floor = 16 * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix)
    return jnp.where((jnp.diagonal(factor) ** 2 > floor).all(), factor, jnp.nan)


@jit
@lapack.without_hang
def lower_solve(factor: jax.Array, values: jax.Array) -> jax.Array:
    """factor^-1 values."""
    return jax.scipy.linalg.solve_triangular(factor, values, lower=True)


@jit
@lapack.without_hang
def transposed_solve(factor: jax.Array, values: jax.Array) -> jax.Array:
    """factor^-T values, for a lower factor."""
    return jax.scipy.linalg.solve_triangular(factor, values, lower=True, trans="T")


def cholesky_solve(factor: jax.Array, values: jax.Array) -> jax.Array:
    """(factor factor^T)^-1 values."""
    return transposed_solve(factor, lower_solve(factor, values))


def lower_inverse(factor: jax.Array) -> jax.Array:
    """factor^-1."""
    return lower_solve(factor, jnp.eye(len(factor), dtype=factor.dtype))


@jit
@lapack.without_hang
def eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


def with_diagonal(matrix: jax.Array, extra: jax.Array | float) -> jax.Array:
    """matrix + extra I."""
    return matrix + extra * jnp.eye(len(matrix), dtype=matrix.dtype)


def largest_eigenvalue(
    key: jax.Array, fn: Callable[[jax.Array], jax.Array], at: jax.Array
) -> jax.Array:
    """The size of the largest eigenvalue of `fn`'s Hessian at a vector, by power iteration."""
    times = jax.linearize(jax.grad(fn), at)[1]
    vector = jax.random.normal(key, at.shape, at.dtype)
    vector = jax.lax.fori_loop(0, _POWER_STEPS, lambda _, v: times(v / jnp.linalg.norm(v)), vector)
    return jnp.asarray(jnp.linalg.norm(vector))
