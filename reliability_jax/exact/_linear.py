"""Bayesian linear regression with known noise."""

from __future__ import annotations

import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import product, quotient
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.gram import Gram, factorise, log_det
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_axes
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.exact._ridge import checked_rows, coefficients
from reliability_jax.fit import Draws, Fit
from reliability_jax.predictive import Normal


@pytree
class LinearPosterior(Fit):
    """The Gaussian posterior that `linear` returns. Leading axes from `vmap` are allowed.

    Attributes:
        mean: The posterior mean, `(..., d)`.
        log_evidence: log p(y | X).
        ok: False if an input was invalid, or if X is too ill-conditioned for its dtype and prior.
        noise_std: The noise that the fit assumed.
        ridge: `noise_std^2 / prior_std^2`.
    """

    mean: jax.Array
    log_evidence: jax.Array
    ok: jax.Array
    noise_std: jax.Array
    ridge: jax.Array
    _gram: Gram

    remedies: ClassVar = {
        "ill_conditioned": (
            "X is too ill-conditioned for its dtype: columns are equal to within rounding, and the "
            "prior is too weak to settle what that hides. Drop or centre and scale them, lower "
            "prior_std, or use float64."
        ),
        "no_optimum": (
            "The evidence is highest with no signal or no noise, so this is only a fit near that "
            "limit. Choose prior_std and noise_std yourself."
        ),
    }

    @property
    def problems(self) -> dict[str, jax.Array]:
        """{check: whether it failed}."""
        finite = jnp.isfinite(self.mean).all(axis=-1)
        resolved = map_axes(Gram.resolved, self.ok.ndim)(self._gram, self.ridge)
        no_optimum = finite & resolved & ~self.ok
        return {"not_finite": ~finite, "ill_conditioned": ~resolved, "no_optimum": no_optimum}

    @property
    def prior_std(self) -> jax.Array:
        """The prior that the fit assumed."""
        return self.noise_std / jnp.sqrt(self.ridge)

    @property
    def moments(self) -> dict[str, tuple[jax.Array, jax.Array]]:
        """{site: (mean, standard deviation)}, named as in `rj.models.linear`."""
        return {"weights": (self.mean, jnp.sqrt(jnp.diagonal(self.covariance, 0, -2, -1)))}

    @property
    def covariance(self) -> jax.Array:
        """noise_std^2 (X'X + ridge I)^-1, of shape `(..., d, d)`. It is formed on request."""
        return map_axes(_covariance, self.ok.ndim)(self)

    def posterior_draws(self, key: jax.Array, x: PyTree, y: jax.Array, draws: int) -> Draws:
        """What `rj.infer.loo` and `rj.io.to_arviz` read."""
        weights = self.sample(key, draws)[None]
        return Draws({"weights": weights}, row_log_likelihoods(self, weights, self.noise_std, x, y))

    def predictive(self, key: jax.Array, x: PyTree) -> Normal:
        """`predict(x)`."""
        return self.predict(x)

    def predict(self, X: Numbers) -> Normal:
        """N(x' mean, x' covariance x + noise_std^2) for each row x of `X`, `(..., rows, d)`."""
        X = checks.checked("X", X, checks.FINITE, checks.float_dtype(self.mean, X))
        if X.ndim < 2 or X.shape[-1] != self.mean.shape[-1]:
            raise InputError(
                f"X must have shape (rows, {self.mean.shape[-1]}) for coefficients of shape "
                f"{self.mean.shape}, but has shape {X.shape}"
            )
        batch = checks.broadcast_shape(fits=self.ok.shape, leading_axes_of_X=X.shape[:-2])
        fits = jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape[self.ok.ndim :]), self)
        return map_axes(_predict, len(batch))(fits, jnp.broadcast_to(X, batch + X.shape[-2:]))

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Coefficients drawn from the posterior, `(..., draws, d)`. Gradients are pathwise."""
        shape = (*self.ok.shape, 2, checks.checked_count("draws", draws), self.mean.shape[-1])
        return map_axes(_perturb, self.ok.ndim)(
            self, jax.random.normal(key, shape, self.mean.dtype)
        )


def linear(X: Numbers, y: Numbers, *, prior_std: Numbers, noise_std: Numbers) -> LinearPosterior:
    """The posterior for theta ~ N(0, prior_std^2 I) and y ~ N(X theta, noise_std^2 I).

    Its mean is the ridge fit with ridge = noise_std^2 / prior_std^2. There is no intercept. No
    d x d matrix is formed when d > n, and `vmap` over `y`, `prior_std` or `noise_std` shares one
    factorisation. Everything is differentiable in every argument. Lindley and Smith (1972),
    doi:10.1111/j.2517-6161.1972.tb00885.x.

    Args:
        X: The inputs, `(n, d)`.
        y: The targets, `(n,)`.
        prior_std: A positive scalar. +inf is the flat prior: the mean is the minimum-norm fit, the
            log evidence is -inf, and directions that X does not span have infinite variance.
        noise_std: A positive scalar.

    Example:
        >>> fit = rj.exact.linear([[1, 2, 0], [0, 1, 1]], [1, 2], prior_std=2**0.5, noise_std=0.5)
        >>> predictive = fit.predict([[1, 0, 1]])
        >>> predictive.mean, predictive.variance
        (Array([0.9252], dtype=float32), Array([3.3067], dtype=float32))
    """
    dtype = checks.float_dtype(X, y, prior_std, noise_std)
    return _fit(
        *checked_rows(X, y, dtype),
        checks.checked_scalar("prior_std", prior_std, checks.POSITIVE_OR_INFINITE, dtype),
        checks.checked_scalar("noise_std", noise_std, checks.POSITIVE, dtype),
    )


@jit
def _fit(X: jax.Array, y: jax.Array, prior_std: jax.Array, noise_std: jax.Array) -> LinearPosterior:
    return solve_ridge(X, y, factorise(X), (noise_std / prior_std) ** 2).posterior(noise_std)


class RidgeSolution(NamedTuple):
    """All of a linear posterior that does not depend on the noise."""

    mean: jax.Array
    misfit: jax.Array  # |y - X mean|^2 + ridge |mean|^2
    complexity: jax.Array  # log det(I + X'X / ridge)
    ridge: jax.Array
    gram: Gram
    rows: int

    def log_evidence(self, noise_std: jax.Array) -> jax.Array:
        """log p(y | X)."""
        normaliser = self.rows * (math.log(2 * math.pi) + 2 * jnp.log(noise_std))
        return -(self.misfit / noise_std**2 + self.complexity + normaliser) / 2

    def posterior(self, noise_std: jax.Array) -> LinearPosterior:
        """The posterior at this noise."""
        ok = self.gram.resolved(self.ridge) & jnp.isfinite(self.mean).all()
        evidence = self.log_evidence(noise_std)
        return LinearPosterior(self.mean, evidence, ok, noise_std, self.ridge, self.gram)


def solve_ridge(
    X: jax.Array, y: jax.Array, factors: tuple[jax.Array, Gram], ridge: jax.Array
) -> RidgeSolution:
    """From `factorise(X)`."""
    left, gram = factors
    mean = coefficients(X, y, left, gram, ridge)
    misfit = jnp.sum((y - matmul(X, mean)) ** 2) + ridge * jnp.sum(mean**2)
    flat = ridge == 0
    complexity = jnp.where(flat, jnp.inf, log_det(gram, jnp.where(flat, 1, ridge)))
    return RidgeSolution(mean, misfit, complexity, ridge, gram, len(y))


def row_log_likelihoods(
    fit: LinearPosterior, weights: jax.Array, noise_std: jax.Array, X: Numbers, y: Numbers
) -> jax.Array:
    """`(chains, draws, rows)`, for weights `(chains, draws, d)`."""
    X, y = checked_rows(X, y, weights.dtype)
    if X.shape[1] != weights.shape[-1]:
        raise InputError(f"x must have {weights.shape[-1]} columns, but has shape {X.shape}")
    if not checks.is_traced(fit, X, y) and fit.ok:
        # The fit keeps no rows, but its mean solves their normal equations.
        slope = matmul(y - matmul(X, fit.mean), X) - fit.ridge * fit.mean
        size = matmul(abs(y) + matmul(abs(X), abs(fit.mean)), abs(X))
        if (abs(slope) > jnp.finfo(y.dtype).eps ** 0.5 * size).any():
            raise InputError("(x, y) must be the rows that the fit saw, but they give another fit")
    return norm.logpdf(y[None, None], matmul(weights, X.T), noise_std)


@jit
def _covariance(fit: LinearPosterior) -> jax.Array:
    gram = fit._gram
    spanned = matmul(gram.solve(fit.ridge, gram.basis), gram.basis.T)
    null = gram.null_part(jnp.eye(len(fit.mean), dtype=fit.mean.dtype))
    covariance = fit.noise_std**2 * (spanned + _over(matmul(null, null.T), fit.ridge))
    return (covariance + covariance.T) / 2


@jit
def _predict(fit: LinearPosterior, X: jax.Array) -> Normal:
    gram = fit._gram
    coordinates = matmul(X, gram.basis)
    spanned = sum_of(coordinates * gram.solve(fit.ridge, coordinates), axis=-1)
    unspanned = quotient(gram.null_square(X), fit.ridge)
    leverage = spanned + unspanned
    return Normal(
        matmul(X, fit.mean),
        product(fit.noise_std, jnp.sqrt(1 + leverage)),
        epistemic_variance=product(fit.noise_std**2, leverage),
    )


@jit
def _perturb(fit: LinearPosterior, noise: jax.Array) -> jax.Array:
    """Refit to perturbed data and prior: an exact draw that needs no matrix square root."""
    gram = fit._gram
    flat = fit.ridge == 0
    root = jnp.where(flat, 0, jnp.sqrt(jnp.where(flat, 1, fit.ridge)))
    of_data, of_prior = matmul(noise[0], gram.basis), matmul(noise[1], gram.basis)
    spanned = gram.solve(fit.ridge, matmul(of_data, gram.core) + root * of_prior)
    deviation = matmul(spanned, gram.basis.T) + _over(gram.null_part(noise[1]), root)
    return fit.mean[None] + fit.noise_std * deviation


def _over(signed: jax.Array, denominator: jax.Array) -> jax.Array:
    """`quotient` for a numerator of either sign."""
    return jnp.where(signed < 0, -quotient(-signed, denominator), quotient(signed, denominator))
