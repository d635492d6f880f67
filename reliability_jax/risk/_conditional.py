"""The risk for a given design."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import product, quotient
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.gram import Gram, factorise, traces
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_axes
from reliability_jax._numerics.typed import jit, map_leaves
from reliability_jax.risk._population import (
    checked_moment,
    moment_diagonal,
    relation_bias,
    times_moment,
)
from reliability_jax.risk._result import Relation, Risk, Scales, Terms, assemble, checked_setting


def conditional(
    X: Numbers,
    theta: Numbers,
    ridge: Numbers,
    *,
    noise_std: Numbers,
    id_cov: Numbers,
    ood_cov: Numbers | None = None,
    ood_theta: Numbers | None = None,
    input_noise_std: Numbers = 0.0,
    covariate_shift_std: Numbers = 0.0,
) -> Risk:
    """The risk of the ridge fit to y = X theta + noise, for this X and any test inputs.

    For test inputs with second moment C, the risk is E (theta_hat - theta)' C (theta_hat - theta).
    X is factorised once. With m = min(n, d), each penalty then costs O(m) for scalar moments and
    O(m^2) otherwise. To average over correlated or non-Gaussian designs, `vmap` over X. The result
    is differentiable in every argument. Its two parts are those of Hoerl and Kennard (1970),
    doi:10.1080/00401706.1970.10488634.

    If X is too ill-conditioned for its dtype and a penalty, a concrete call warns. A traced call
    cannot, so it gives NaN for that penalty. Exact dependence, as of a repeated column, is fine.

    Args:
        X: The design, `(n, d)`.
        theta: The true coefficients, `(d,)`.
        id_cov: E x x' of familiar test inputs: a scalar (times I), a diagonal `(d,)` or `(d, d)`.
            For inputs with a mean, that is the covariance plus mean mean'.
        ood_cov: The same under true covariate shift, where y follows x. It defaults to `id_cov`.
        ood_theta: The true coefficients at test time, `(d,)`. They default to `theta`.
        ridge, noise_std, input_noise_std, covariate_shift_std: As in `expected`; they broadcast.
            Both shifts act on top of `ood_cov`.

    Returns:
        A `Risk` whose fields have the broadcast shape.

    Example:
        >>> X, theta = [[1, 1, 0], [0, 1, 1]], [1, 0, 2]
        >>> risk = rj.risk.conditional(X, theta, 0, noise_std=0.5, id_cov=1, ood_cov=[1, 4, 9])
        >>> print(f"{risk.id_risk:.3f} {risk.ood_risk:.3f}")
        3.333 15.611
    """
    given = Scales.among(locals())
    dtype = checks.float_dtype(X, theta, ridge, id_cov, ood_cov, ood_theta, *given.values())
    X = checks.checked_design(X, dtype)
    theta = _checked_coefficients("theta", theta, X)
    changed = None if ood_theta is None else _checked_coefficients("ood_theta", ood_theta, X)
    ridge = checked_setting("ridge", ridge, dtype)
    scales = Scales.checked(given, dtype)
    scales.shape_with(ridge=ridge.shape)
    id_cov = checked_moment("id_cov", id_cov, len(theta), dtype)
    shifted = None if ood_cov is None else checked_moment("ood_cov", ood_cov, len(theta), dtype)
    risk, resolved = _conditional(X, theta, ridge, scales, id_cov, shifted, changed)
    if checks.is_traced(resolved):
        return _nan_unless(resolved, risk)
    if not np.asarray(resolved).all():
        warnings.warn(
            f"X is too ill-conditioned or badly scaled for {dtype}, so this risk may have no "
            "correct digit. Centre and scale its columns, raise ridge, or use float64.",
            RuntimeWarning,
            stacklevel=2,
        )
    return risk


def _checked_coefficients(name: str, value: Numbers, X: jax.Array) -> jax.Array:
    theta = checked_setting(name, value, X.dtype)
    if theta.shape != X.shape[1:]:
        raise InputError(
            f"{name} must have shape {X.shape[1:]} for X of shape {X.shape}, not {theta.shape}"
        )
    return theta


@jit
def _nan_unless(resolved: jax.Array, risk: Risk) -> Risk:
    # A product, not a selection, so that the gradient is NaN too.
    factor = jnp.broadcast_to(jnp.where(resolved, 1, jnp.nan), risk.id_risk.shape)
    return map_leaves(lambda field: field * factor.astype(field.dtype), risk)


@jit
def _conditional(
    X: jax.Array,
    theta: jax.Array,
    ridge: jax.Array,
    scales: Scales,
    id_cov: jax.Array,
    ood_cov: jax.Array | None,
    ood_theta: jax.Array | None,
) -> tuple[Risk, jax.Array]:
    _, gram = factorise(X)
    coordinates, missed = matmul(theta, gram.basis), gram.null_part(theta)
    signal = gram.times_core_gram(coordinates)
    moments = [jnp.ones((), X.dtype), id_cov, *([] if ood_cov is None else [ood_cov])]
    routes = [_terms_for(moment, gram, missed) for moment in moments]

    def relation_for(change: jax.Array, moment: jax.Array, shrunk: jax.Array) -> jax.Array:
        # Projected first, so that a penalty costs O(m).
        pull = matmul(times_moment(change, moment), gram.basis)
        return relation_bias(change, missed, moment) + 2 * matmul(pull, shrunk)

    def terms(ridge: jax.Array) -> tuple[jax.Array, Terms, Terms, Terms | None, Relation | None]:
        shrunk, relation = ridge * gram.solve(ridge, coordinates), None
        if ood_theta is not None:
            ends = moments[0], moments[-1]
            relation = Relation(*(relation_for(ood_theta - theta, C, shrunk) for C in ends))
        fitted = jnp.sum(gram.solve(ridge, signal) ** 2)
        isotropic, familiar, *shifted = (route(ridge, shrunk) for route in routes)
        return fitted, isotropic, familiar, shifted[0] if shifted else None, relation

    # Square designs are often near singular, and their risk is still right to a few percent.
    sound = gram.resolved(ridge) | gram.keeps_two_digits
    return assemble(scales, *map_axes(terms, ridge.ndim)(ridge)), sound


def _terms_for(
    moment: jax.Array, gram: Gram, missed: jax.Array
) -> Callable[[jax.Array, jax.Array], Terms]:
    """Project C once; the error for a penalty is then `missed` + basis @ `shrunk`."""
    d, m = gram.basis.shape
    if moment.ndim == 0:

        def scalar_terms(ridge: jax.Array, shrunk: jax.Array) -> Terms:
            variance, spanned = traces(gram, ridge, jnp.eye(m, dtype=ridge.dtype))
            unspanned = quotient((d - gram.rank).astype(ridge.dtype), ridge)
            bias = jnp.sum(missed**2) + jnp.sum(shrunk**2)
            return Terms(moment * bias, moment * variance, product(moment, spanned + unspanned))

        return scalar_terms

    moved_basis = times_moment(gram.basis.T, moment)
    weight, cross = matmul(moved_basis, gram.basis), matmul(moved_basis, missed)
    missed_bias = sum_of(missed * times_moment(missed, moment))
    trace = moment_diagonal(moment, d).sum()
    null_trace = trace - jnp.trace(weight)
    # What is left at the level of rounding would become +inf at ridge 0.
    is_rounding = (gram.rank == d) | (null_trace < 16 * jnp.finfo(trace.dtype).eps * trace)
    null_trace = jnp.where(is_rounding, 0, null_trace)

    def general_terms(ridge: jax.Array, shrunk: jax.Array) -> Terms:
        variance, spanned = traces(gram, ridge, weight)
        bias = missed_bias + sum_of(shrunk * (2 * cross + matmul(shrunk, weight)))
        return Terms(bias, variance, spanned + quotient(null_trace, ridge))

    return general_terms
