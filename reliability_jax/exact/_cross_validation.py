"""Leave-one-out and generalised cross-validation of ridge regression."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.gram import Gram, factorise, row_forms
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_axes
from reliability_jax._numerics.pytree import pytree, select
from reliability_jax._numerics.typed import jit
from reliability_jax.exact._ridge import checked_rows

# A row's distance from the span of X, in units of its rounding: below the first it counts as 0,
# and above the second it has two digits.
_ROUNDING, _RESOLVED = 16, 200


@pytree
class CrossValidation:
    """Estimates of the ridge fit's mean squared error on new rows, label noise included.

    The penalties' axes come first. With a matrix of targets, all but `ok` end in an axis for them.

    Attributes:
        leave_one_out: The mean square of `residuals`.
        generalised: The mean squared training residual, over (1 - the mean leverage)^2.
        residuals: Each row's target, less its prediction by the fit to the other rows.
        ok: Whether the dtype resolves the fit with each penalty, and the fits without one row.
    """

    leave_one_out: jax.Array
    generalised: jax.Array
    residuals: jax.Array
    ok: jax.Array


def cross_validate(X: Numbers, y: Numbers, ridge: Numbers) -> CrossValidation:
    """Leave-one-out and generalised cross-validation of `ridge`, with no refitting.

    With H = X (X'X + ridge I)^-1 X' and r = y - H y, the fit to the other rows misses row i by
    r_i / (1 - H_ii). Generalised cross-validation puts the mean of the H_ii in place of each. At
    `ridge=0` these are 0 / 0 for a row of leverage 1, as all are if the rows are independent and
    d >= n; the result is then their limit, which is the error of the minimum-norm refit.

    All penalties and targets share one factorisation, and each pair costs O(n min(n, d)). There is
    no intercept. The result is differentiable as `ridge` is. If X is too ill-conditioned for its
    dtype and a penalty, `ok` is false there, and a concrete call warns. Golub, Heath and Wahba
    (1979), doi:10.1080/00401706.1979.10489751.

    Args:
        X: The inputs, `(n, d)`.
        y: The targets, `(n,)` or `(n, targets)`.
        ridge: Penalties of any shape, each at least 0.

    Returns:
        Errors of shape `(*ridge.shape, [targets])`, and residuals of `(*ridge.shape, *y.shape)`.

    Example:
        >>> scores = rj.exact.cross_validate([[1], [2], [3]], [1, 2, 4], [0.0, 1.0, 10.0])
        >>> scores.leave_one_out
        Array([0.4711, 0.8009, 3.1942], dtype=float32)
    """
    dtype = checks.float_dtype(X, y, ridge)
    X, y = checked_rows(X, y, dtype, matrix=True)
    result = _cross_validate(X, y, checks.checked("ridge", ridge, checks.NON_NEGATIVE, dtype))
    if not checks.is_traced(result.ok) and not np.asarray(result.ok).all():
        warnings.warn(
            f"X, or X less one row, is too ill-conditioned or badly scaled for {dtype}, so these "
            "errors may have no correct digit where ok is false. Centre and scale its columns, "
            "raise ridge, or use float64.",
            RuntimeWarning,
            stacklevel=2,
        )
    return result


class _Outside(NamedTuple):
    """What lies outside the span of X's columns, which no penalty changes."""

    share: jax.Array  # (n, 1): 1 - leverage at ridge 0
    residuals: jax.Array  # (n, targets): those of least squares
    is_alone: jax.Array  # (n, 1): the leverage is 1, so that both of these are 0


@jit
def _cross_validate(X: jax.Array, y: jax.Array, ridge: jax.Array) -> CrossValidation:
    n, Y, eps = len(X), y.reshape(len(X), -1), jnp.finfo(X.dtype).eps
    left, gram = factorise(X)
    plain, refined, rounding = _outside(X, Y, left, gram)
    coordinates, size = matmul(Y.T, left), jnp.sqrt(jnp.mean(Y**2, axis=0, keepdims=True))
    unpenalised = row_forms(gram.transposed, jnp.zeros((), X.dtype), left)[:, None]

    def validate(ridge: jax.Array) -> CrossValidation:
        # I - H is the projection outside the span, plus ridge (X X' + ridge I)^-1 within it.
        solved = gram.transposed.solve(ridge, coordinates)
        inside, diagonal = matmul(left, solved.T), row_forms(gram.transposed, ridge, left)[:, None]
        # Once the ridge hides a weak direction, its rounding cancels between the two parts, but
        # only if both come from the same factors.
        felt = diagonal / jnp.where(unpenalised > 0, unpenalised, 1)
        outside = select(felt > 0.5, refined, plain)

        first, second = _weights(ridge, outside.is_alone)
        denominator = first * outside.share + second * diagonal
        residuals = (first * outside.residuals + second * inside) / denominator
        # Both parts must stand clear of their rounding.
        distance = jnp.maximum(jnp.sqrt(outside.share), ridge * diagonal)
        sound = outside.is_alone | (distance >= _RESOLVED * rounding * jnp.sqrt(felt))
        error = eps * second * jnp.linalg.norm(solved, axis=1)[None] / denominator
        sound &= _RESOLVED * error <= jnp.maximum(abs(residuals), size)

        first, second = _weights(ridge, gram.rank == n)
        mean_share = (n - gram.rank).astype(X.dtype) / n
        evened = (first * plain.residuals + second * inside) / (
            first * mean_share + second * diagonal.mean()
        )
        errors = jnp.stack([jnp.mean(each**2, axis=0) for each in (residuals, evened)])
        ok = gram.resolved(ridge) & sound.all() & jnp.isfinite(errors).all()
        leave_one_out, generalised = errors.reshape(2, *y.shape[1:])
        return CrossValidation(leave_one_out, generalised, residuals.reshape(y.shape), ok)

    return map_axes(validate, ridge.ndim)(ridge)


def _weights(ridge: jax.Array, vanishes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """1 and the ridge, for the two parts. Where the first vanishes, the ridge cancels."""
    # A part that vanishes still has a derivative in X, unless the ridge is 0.
    inverse = jnp.where(ridge > 0, 1 / jnp.where(ridge > 0, ridge, 1), 0)
    return jnp.where(vanishes, inverse, 1), jnp.where(vanishes, 1, ridge)


def _outside(
    X: jax.Array, Y: jax.Array, left: jax.Array, gram: Gram
) -> tuple[_Outside, _Outside, jax.Array]:
    """From the factors alone; refined with X; and the rounding of sqrt(share), `(n, 1)`."""

    def project(columns: jax.Array) -> jax.Array:
        return columns - matmul(left, matmul(left.T, columns))

    (n, m), is_full = left.shape, gram.rank == len(X)
    share, residuals = 1 - jnp.sum(left**2, axis=1), project(project(Y))
    # That subtraction cancels for a high leverage, and at most 2m are above a half. For those
    # rows, the share is the squared residual of fitting the row's unit vector.
    rows = lax.top_k(-share, min(n, 2 * m))[1]
    units = jax.nn.one_hot(rows, n, dtype=X.dtype, axis=0)
    inverse_values = gram.values * gram.gains(jnp.zeros((), X.dtype))
    fits = lax.stop_gradient(matmul(gram.basis, (left[rows] * inverse_values[None]).T))

    # How far rounding the entries of X would move those residuals.
    weights = jnp.sqrt(matmul(jnp.maximum(share, 0), X**2))
    moved = jnp.finfo(X.dtype).eps * (1 + jnp.linalg.norm(weights[:, None] * fits, axis=0))
    rounding = lax.stop_gradient(jnp.zeros_like(share).at[rows].set(moved))[:, None]

    def from_fitted(fitted: jax.Array, cut_off: float) -> _Outside:
        misfits = project(units - fitted)
        squares = share.at[rows].set(jnp.sum(misfits**2, axis=0))[:, None]
        products = residuals.at[rows].set(matmul(misfits.T, residuals))
        is_alone = is_full | (squares <= (cut_off * rounding) ** 2)

        def cleared(part: jax.Array) -> jax.Array:
            return jnp.where(is_full, 0, part - lax.stop_gradient(jnp.where(is_alone, part, 0)))

        return _Outside(cleared(squares), cleared(products), is_alone)

    plain = from_fitted(matmul(left, left[rows].T), 0)
    return plain, from_fitted(matmul(X, fits), _ROUNDING), rounding
