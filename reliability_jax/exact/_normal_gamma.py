"""Bayesian linear regression with unknown noise."""

from __future__ import annotations

import math
from typing import ClassVar

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import product, quotient
from reliability_jax._numerics.gram import factorise
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.student_t import log_half_step
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.exact._linear import LinearPosterior, row_log_likelihoods, solve_ridge
from reliability_jax.exact._ridge import checked_rows
from reliability_jax.fit import Draws, Fit
from reliability_jax.predictive import StudentT


@pytree
class NormalGammaPosterior(Fit):
    """precision ~ Gamma(a, rate b), and weights ~ N(mean, (X'X + ridge I)^-1 / precision).

    Leading axes from `vmap` are allowed.

    Attributes:
        log_evidence: log p(y | X).
        ok: False if an input was invalid, or if X is too ill-conditioned for its dtype and prior.
    """

    a: jax.Array
    b: jax.Array
    log_evidence: jax.Array
    ok: jax.Array
    _at_unit_noise: LinearPosterior

    remedies: ClassVar = LinearPosterior.remedies

    @property
    def problems(self) -> dict[str, jax.Array]:
        """{check: whether it failed}."""
        ill_conditioned = self._at_unit_noise.problems["ill_conditioned"]
        return {"not_finite": ~jnp.isfinite(self.log_evidence), "ill_conditioned": ill_conditioned}

    @property
    def mean(self) -> jax.Array:
        """The weights' mean, `(..., d)`: the ridge fit."""
        return self._at_unit_noise.mean

    @property
    def noise_variance(self) -> jax.Array:
        """The mean of 1 / precision: b / (a - 1), or +inf for a <= 1."""
        return quotient(self.b, self.a - 1)

    @property
    def covariance(self) -> jax.Array:
        """The weights' marginal covariance, `(..., d, d)`."""
        return self.noise_variance[..., None, None] * self._at_unit_noise.covariance

    @property
    def moments(self) -> dict[str, tuple[jax.Array, jax.Array]]:
        """{site: (mean, standard deviation)}, named as in `rj.models.normal_gamma`."""
        return {
            "weights": (self.mean, jnp.sqrt(jnp.diagonal(self.covariance, 0, -2, -1))),
            "precision": (self.a / self.b, jnp.sqrt(self.a) / self.b),
        }

    def sample(self, key: jax.Array, draws: int) -> dict[str, jax.Array]:
        """`weights` `(..., draws, d)` and `precision` `(..., draws)`. Gradients are pathwise."""
        weight_key, precision_key = jax.random.split(key)
        deviations = self._at_unit_noise.sample(weight_key, draws) - self.mean[..., None, :]
        shape = deviations.shape[:-1]
        gamma = jax.random.gamma(precision_key, self.a[..., None], shape, self.a.dtype)
        precision = gamma / self.b[..., None]
        weights = self.mean[..., None, :] + deviations / jnp.sqrt(precision)[..., None]
        return {"weights": weights, "precision": precision}

    def posterior_draws(self, key: jax.Array, x: PyTree, y: jax.Array, draws: int) -> Draws:
        """What `rj.infer.loo` and `rj.io.to_arviz` read."""
        params = {name: values[None] for name, values in self.sample(key, draws).items()}
        noise_std = jax.lax.rsqrt(params["precision"])[..., None]
        return Draws(
            params, row_log_likelihoods(self._at_unit_noise, params["weights"], noise_std, x, y)
        )

    def predictive(self, key: jax.Array, x: PyTree) -> StudentT:
        """`predict(x)`."""
        return self.predict(x)

    def predict(self, X: Numbers) -> StudentT:
        """Student-t with 2a degrees of freedom for each row of `X`, `(..., rows, d)`."""
        unit = self._at_unit_noise.predict(X)
        a, b, noise = (
            jnp.broadcast_to(x[..., None], unit.loc.shape)
            for x in (self.a, self.b, self.noise_variance)
        )
        return _student_t(a, b, unit.loc, unit.scale, product(unit.epistemic_variance, noise))


def normal_gamma(
    X: Numbers, y: Numbers, *, ridge: Numbers, a: Numbers, b: Numbers
) -> NormalGammaPosterior:
    """The posterior of a linear model whose noise is unknown.

    The prior is precision ~ Gamma(a, rate b) and theta ~ N(0, I / (ridge precision)), and
    y ~ N(X theta, I / precision). With the ridge fit m, the posterior has a + n / 2 and
    b + (|y - X m|^2 + ridge |m|^2) / 2. It is as stable as `linear`, and as differentiable.
    Lindley and Smith (1972), doi:10.1111/j.2517-6161.1972.tb00885.x.

    Args:
        X: The inputs, `(n, d)`. There is no intercept.
        y: The targets, `(n,)`.
        ridge, a, b: Positive scalars.

    Example:
        >>> fit = rj.exact.normal_gamma([[1], [2], [3]], [1, 2, 4], ridge=1, a=2, b=1)
        >>> fit.predict([[4]]).df
        Array([7.], dtype=float32)
    """
    dtype = checks.float_dtype(X, y, ridge, a, b)
    scalars = {"ridge": ridge, "a": a, "b": b}
    return _fit(
        *checked_rows(X, y, dtype),
        *(checks.checked_scalar(k, value, checks.POSITIVE, dtype) for k, value in scalars.items()),
    )


@jit
def _fit(
    X: jax.Array, y: jax.Array, ridge: jax.Array, a: jax.Array, b: jax.Array
) -> NormalGammaPosterior:
    solution, n = solve_ridge(X, y, factorise(X), ridge), len(y)
    rate = b + solution.misfit / 2
    # log(Gamma(a + n / 2) / Gamma(a)) by half steps, each against the rate, so that none cancels.
    shapes = a + jnp.arange(n, dtype=a.dtype) / 2
    rising = jnp.sum(log_half_step(shapes) + jnp.log(shapes / rate) / 2)
    normaliser = (solution.complexity + n * math.log(2 * math.pi)) / 2
    log_evidence = rising - a * jnp.log1p(solution.misfit / (2 * b)) - normaliser
    unit = solution.posterior(jnp.ones_like(a))
    ok = unit.ok & jnp.isfinite(log_evidence)
    return NormalGammaPosterior(a + n / 2, rate, log_evidence, ok, unit)


@jit
def _student_t(
    a: jax.Array, b: jax.Array, loc: jax.Array, unit_scale: jax.Array, epistemic: jax.Array
) -> StudentT:
    return StudentT(2 * a, loc, unit_scale * jnp.sqrt(b / a), epistemic_variance=epistemic)
