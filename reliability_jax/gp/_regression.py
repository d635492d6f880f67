"""Regression with normal noise."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.gradients import refusing_gradient
from reliability_jax._numerics.linalg import (
    cholesky,
    cholesky_solve,
    eigh,
    lower_inverse,
    lower_solve,
    matmul,
    transposed_solve,
    with_diagonal,
)
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import jit
from reliability_jax.fit import Draws, Info
from reliability_jax.gp._inducing import condition_on_points
from reliability_jax.gp._kernels import Kernel, cast, checked_inputs, checked_matrix, variances
from reliability_jax.gp._latent import LARGEST, Latent, Pair, Process
from reliability_jax.predictive import Normal, non_negative

T = TypeVar("T")


@pytree
class Regression(Process):
    """What `condition` returns. Leading axes from `vmap` are allowed, and lead every result.

    Attributes:
        log_evidence: log p(y | X); with inducing points, a lower bound on it.
        kernel, noise_std, prior_mean: What the fit assumed.
    """

    noise_std: jax.Array
    prior_mean: jax.Array
    _latent: Latent
    _targets: jax.Array | None
    _jitter: jax.Array

    def predict(self, X: Numbers) -> Normal:
        """Each row's next observation, noise included; the function's own variance is epistemic."""
        return _over_fits(_predict, self, self._inputs(X))

    def predictive(self, key: jax.Array, x: Numbers) -> Normal:
        """`predict`."""
        return self.predict(x)

    def posterior_draws(self, key: jax.Array, x: Numbers, y: Numbers, draws: int) -> Draws:
        """The function's values "f". With inducing points, they are weighed towards the exact."""
        inputs = self._inputs(x)
        y = checks.checked_vector("y", y, checks.FINITE, inputs.dtype)
        if self.ok.ndim or len(y) != len(inputs) or len(y) > LARGEST:
            raise InputError(
                f"this takes one fit, and a target for each of at most {LARGEST:,} rows, not "
                f"fits of shape {self.ok.shape}, {len(inputs):,} rows and {len(y):,} targets"
            )
        return Draws(*_draws(key, self, inputs, y, checks.checked_count("draws", draws)))

    def left_out(self, x: Numbers, y: Numbers) -> Normal | None:
        """`loo()` if it is exact, once these are seen to be the rows of the fit."""
        if self._targets is None:
            return None
        checks.require_seen("x", self._inputs(x), self._latent.points)
        checks.require_seen("y", checks.as_array(y), self._targets)
        return self.loo()

    def covariance(self, X: Numbers) -> jax.Array:
        """Of the function's values, without the noise: `(..., rows, rows)`."""
        return _over_fits(_covariance, self, self._inputs(X))

    def sample(self, key: jax.Array, X: Numbers, draws: int) -> jax.Array:
        """Whole functions at the rows of X, without the noise: `(..., draws, rows)`.

        They come from an eigendecomposition, so repeated rows need no jitter. For a fixed key
        they have first derivatives.
        """
        inputs = self._inputs(X)
        shape = (*self.ok.shape, checks.checked_count("draws", draws), len(inputs))
        noise = jax.random.normal(key, shape, inputs.dtype)
        return map_leading(_sample, (self, inputs, noise), (self.ok.shape, (), self.ok.shape))

    def loo(self) -> Normal:
        """Each training row's prediction from all the others, in closed form."""
        if self._targets is None:
            raise InputError("leave-one-out is exact only without inducing points")
        return _over_fits(_leave_one_out, self)

    def _inputs(self, X: Numbers) -> jax.Array:
        return checked_inputs("X", X, self.noise_std.dtype, self._latent.points)


def condition(
    kernel: Kernel,
    X: Numbers,
    y: Numbers,
    *,
    noise_std: Numbers,
    prior_mean: Numbers = 0.0,
    jitter: Numbers = 0.0,
    inducing: Numbers | None = None,
) -> Regression:
    """The posterior for f ~ GP(prior_mean, kernel) and y ~ N(f(X), noise_std^2 I).

    It is differentiable in every argument. If the covariance is singular to within rounding, the
    results are NaN and `ok` is false: nothing is added to it unasked. Rasmussen and Williams
    (2006), doi:10.7551/mitpress/3206.001.0001, chapter 2.

    Args:
        kernel: The prior covariance.
        X, y: `(rows, features)` or `(rows,)`, and `(rows,)`. At most 20,000 rows are taken exactly.
        noise_std: A positive scalar.
        prior_mean: A scalar.
        jitter: A variance that is added to the training rows' noise, but not to predictions.
        inducing: Points like X, as from `inducing_points`. With m of them the fit is variational,
            and takes O(rows m^2) time and O(m^2) memory: Titsias (2009), PMLR 5:567-574.

    Example:
        >>> fit = rj.gp.condition(rj.gp.RBF(), [0.0, 1.0], [1.0, 2.0], noise_std=0.1)
        >>> fit.predict([0.5]).mean
        Array([1.6378], dtype=float32)
    """
    return fit_regression(*checked_problem(kernel, X, y, noise_std, prior_mean, jitter, inducing))


class Observations(NamedTuple):
    """All of a regression but its hyperparameters."""

    X: jax.Array
    y: jax.Array
    prior_mean: jax.Array
    jitter: jax.Array
    points: jax.Array | None


def checked_problem(
    kernel: Kernel,
    X: Numbers,
    y: Numbers,
    noise_std: Numbers,
    prior_mean: Numbers,
    jitter: Numbers,
    inducing: Numbers | None,
) -> tuple[Kernel, jax.Array, Observations]:
    """The arguments of `fit_regression`."""
    dtype = checks.float_dtype(X, y)
    inputs, y = checked_inputs("X", X, dtype), checks.checked_vector("y", y, checks.FINITE, dtype)
    if len(y) != len(inputs):
        raise InputError(f"X has shape {inputs.shape}, and y has shape {y.shape}")
    points = None if inducing is None else checked_inputs("inducing", inducing, dtype, inputs)
    if (size := len(inputs if points is None else points)) > LARGEST:
        raise InputError(f"{size:,} points are more than {LARGEST:,}: give fewer as inducing=")
    noise_std = checks.checked_scalar("noise_std", noise_std, checks.POSITIVE, dtype)
    prior_mean = checks.checked_scalar("prior_mean", prior_mean, checks.FINITE, dtype)
    jitter = checks.checked_scalar("jitter", jitter, checks.NON_NEGATIVE, dtype)
    return cast(kernel, dtype), noise_std, Observations(inputs, y, prior_mean, jitter, points)


@jit
def fit_regression(kernel: Kernel, noise_std: jax.Array, data: Observations) -> Regression:
    """`condition` for checked arguments."""
    X, y, prior_mean, jitter, points = data
    variance, centred = noise_std**2 + jitter, y - prior_mean
    if points is None:
        covariance = with_diagonal(checked_matrix(kernel, X, X), variance)
        factor = cholesky(covariance)
        latent = Latent(X, cholesky_solve(factor, centred), factor)
        log_evidence, too_fine = _log_normal(covariance, centred), jnp.asarray(False)
    else:
        latent, log_evidence, too_fine = condition_on_points(kernel, X, centred, points, variance)
    invalid = jnp.isnan(variance + centred.sum() + variances(kernel, X).sum() + X.sum())
    info = Info.judged({"not_finite": invalid, "singular": too_fine | ~jnp.isfinite(log_evidence)})
    own = noise_std, prior_mean, latent, y if points is None else None, jitter
    return Regression(info.ok, info.problems, log_evidence, kernel, *own)


@jax.custom_jvp
def _log_normal(covariance: jax.Array, y: jax.Array) -> jax.Array:
    factor = cholesky(covariance)
    misfit = jnp.sum(lower_solve(factor, y) ** 2) + len(y) * math.log(2 * math.pi)
    return -misfit / 2 - jnp.log(jnp.diagonal(factor)).sum()


@_log_normal.defjvp
def _(primals: Pair, tangents: Pair) -> Pair:
    """One inverse costs less than differentiating the factorisation. XLA shares the factor."""
    (covariance, y), factor = primals, cholesky(primals[0])
    weights, root = cholesky_solve(factor, y), lower_inverse(factor)
    slopes = (jnp.outer(weights, weights) - matmul(root.T, root)) / 2
    change = sum_of(slopes * tangents[0]) - sum_of(weights * tangents[1])
    return _log_normal(covariance, y), change


@jit(static_argnums=0)
def _over_fits(fn: Callable[..., T], fits: Regression, *shared: jax.Array) -> T:
    return map_leading(lambda fit: fn(fit, *shared), [fits], [fits.ok.shape])


def _predict(fit: Regression, X: jax.Array) -> Normal:
    mean, variance = fit._latent.marginals(fit.kernel, X)
    scale = jnp.sqrt(variance + fit.noise_std**2)
    return Normal(fit.prior_mean + mean, scale, epistemic_variance=variance)


def _covariance(fit: Regression, X: jax.Array) -> jax.Array:
    return fit._latent.joint(fit.kernel, X)[1]


@jit
def _sample(fit: Regression, X: jax.Array, noise: jax.Array) -> jax.Array:
    mean, covariance = fit._latent.joint(fit.kernel, X)
    return (fit.prior_mean + mean)[None] + _coloured(covariance, noise)


@jax.custom_jvp
def _coloured(covariance: jax.Array, noise: jax.Array) -> jax.Array:
    """Times the symmetric root, which stays smooth where eigenvalues repeat."""
    values, vectors = eigh(covariance)
    return matmul(matmul(noise, vectors) * safe_sqrt(values)[None], vectors.T)


@_coloured.defjvp
def _(primals: Pair, tangents: Pair) -> Pair:
    covariance, noise = primals
    parts = eigh(jax.lax.stop_gradient(covariance))
    values, vectors = refusing_gradient(parts, covariance, "the gradient of Regression.sample")
    sums = safe_sqrt(values)[:, None] + safe_sqrt(values)[None]
    change = matmul(vectors.T, matmul(tangents[0], vectors)) / jnp.where(sums == 0, jnp.inf, sums)
    return _coloured(*primals), matmul(matmul(matmul(noise, vectors), change), vectors.T)


@jit(static_argnums=4)
def _draws(
    key: jax.Array, fit: Regression, X: jax.Array, y: jax.Array, draws: int
) -> tuple[dict[str, jax.Array], jax.Array, jax.Array | None]:
    latent, (own_key, points_key) = fit._latent, jax.random.split(key)
    noise = jax.random.normal(own_key, (draws, len(X)), X.dtype)
    # Without `inner`, the covariance is that for known inducing values.
    f, log_weights = _sample(replace(fit, _latent=replace(latent, inner=None)), X, noise), None
    if latent.inner is not None:
        white = jax.random.normal(points_key, (draws, len(latent.inner)), X.dtype)
        f += matmul(white, latent.project(fit.kernel, X)[2])
        moves = transposed_solve(latent.inner, white.T).T
        whitened = matmul(latent.coefficients, latent.factor)[None] + moves
        log_weights = jnp.sum(white**2 - whitened**2, axis=1)[None] / 2
    rows = Normal(f, jnp.sqrt(fit.noise_std**2 + fit._jitter)).log_prob(y)[None]
    return {"f": f[None]}, rows, None if log_weights is None else log_weights + rows.sum(axis=-1)


def _leave_one_out(fit: Regression) -> Normal:
    variance = 1 / jnp.sum(lower_inverse(fit._latent.factor) ** 2, axis=0)
    epistemic = non_negative(variance - fit._jitter - fit.noise_std**2)
    assert fit._targets is not None
    mean = fit._targets - fit._latent.coefficients * variance
    return Normal(mean, jnp.sqrt(epistemic + fit.noise_std**2), epistemic_variance=epistemic)
