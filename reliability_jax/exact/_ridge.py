"""Least squares: minimum-norm and ridge."""

from __future__ import annotations

import warnings
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.gram import Gram, factorise
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_axes
from reliability_jax._numerics.typed import jit, vmap


def ridge(X: Numbers, y: Numbers, ridge: Numbers) -> jax.Array:
    """The theta that minimises |y - X theta|^2 + ridge |theta|^2. There is no intercept.

    `ridge=0` gives the least-squares fit of minimum norm, for any shape and rank of X. All
    penalties and targets share one factorisation. The result is differentiable in every argument;
    at `ridge=0` the derivative in X is that along matrices of the same rank. Hoerl and Kennard
    (1970), doi:10.1080/00401706.1970.10488634.

    If X is too ill-conditioned for its dtype, a concrete call warns. A traced call cannot, so read
    `rj.exact.linear(...).ok` there.

    Args:
        X: The inputs, `(n, d)`.
        y: The targets, `(n,)`, or `(n, targets)` to fit each column on its own.
        ridge: Penalties of any shape, each at least 0.

    Returns:
        Coefficients of shape `(*ridge.shape, d, [targets])`, so that `X @ theta` is shaped as y.

    Example:
        >>> rj.exact.ridge([[1, 2], [2, 4], [3, 6]], [1, 2, 4], [0.0, 2.0])
        Array([[0.2429, 0.4857],
               [0.2361, 0.4722]], dtype=float32)
    """
    dtype = checks.float_dtype(X, y, ridge)
    X, y = checked_rows(X, y, dtype, matrix=True)
    theta, resolved = _ridge_path(X, y, checks.checked("ridge", ridge, checks.NON_NEGATIVE, dtype))
    if not checks.is_traced(resolved) and not resolved:
        warnings.warn(
            f"X is too ill-conditioned or badly scaled for {dtype}, so these coefficients may have "
            "no correct digit. Centre and scale its columns, raise ridge, or use float64.",
            RuntimeWarning,
            stacklevel=2,
        )
    return theta


def checked_rows(
    X: Numbers, y: Numbers, dtype: checks.DType, matrix: bool = False
) -> tuple[jax.Array, jax.Array]:
    """A design and its targets: a vector, or with `matrix` also one in each column."""
    X, y = checks.checked_design(X, dtype), checks.checked("y", y, checks.FINITE, dtype)
    if y.shape[:1] != X.shape[:1] or y.ndim > 1 + matrix or not y.size:
        shapes = f"({len(X)},)" + matrix * f" or ({len(X)}, targets)"
        raise InputError(f"y must have shape {shapes} for X of shape {X.shape}, not {y.shape}")
    return X, y


@jit
def _ridge_path(X: jax.Array, y: jax.Array, ridge: jax.Array) -> tuple[jax.Array, jax.Array]:
    left, gram = factorise(X)

    def fit(ridge: jax.Array) -> jax.Array:
        column = partial(coefficients, X, left=left, gram=gram, ridge=ridge)
        return column(y) if y.ndim == 1 else vmap(column, 1, 1)(y)

    return map_axes(fit, ridge.ndim)(ridge), gram.resolved(ridge).all()


def coefficients(
    X: jax.Array, y: jax.Array, left: jax.Array, gram: Gram, ridge: jax.Array
) -> jax.Array:
    """The ridge fit for one penalty, from `factorise(X)`."""
    coordinates = gram.solve(ridge, matmul(matmul(y, left), gram.core))
    theta = matmul(gram.basis, coordinates)
    # One step of refinement wins back the digits that the factorisation rounded away.
    residual = matmul(y - matmul(X, theta), left)
    theta += matmul(
        gram.basis, gram.solve(ridge, matmul(residual, gram.core) - ridge * coordinates)
    )

    # Zero in value: the derivative along changes of X that raise its rank, which the factors lack.
    unexplained = y - matmul(left, matmul(y, left))
    new_direction = gram.null_part(matmul(unexplained, X - lax.stop_gradient(X)))
    can_grow = (gram.rank < min(X.shape)) & (ridge > 0)
    return theta + jnp.where(can_grow, new_direction / jnp.where(can_grow, ridge, 1), 0)
