"""The mean of normal data, under a normal prior or a mixture of normals."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, checked
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.fit import Draws, Fit
from reliability_jax.predictive import Mixture, Normal


@pytree
class NormalMeanPosterior(Fit):
    """A mixture of normals over the mean. Leading axes from `vmap` are allowed.

    Attributes:
        component_means, component_stds, log_weights: `(..., components)`.
        log_evidence: log p(y).
        ok: False if an input was invalid.
        noise_std: The noise that the fit assumed.
    """

    component_means: jax.Array
    component_stds: jax.Array
    log_weights: jax.Array
    log_evidence: jax.Array
    ok: jax.Array
    noise_std: jax.Array

    @property
    def mean(self) -> jax.Array:
        """The posterior mean."""
        return self._mixture.mean[..., 0]

    @property
    def variance(self) -> jax.Array:
        """The posterior variance."""
        return self._mixture.variance[..., 0]

    @property
    def moments(self) -> dict[str, tuple[jax.Array, jax.Array]]:
        """{site: (mean, standard deviation)}, named as in `rj.models.normal_mean`."""
        return {"mean": (self.mean, jnp.sqrt(self.variance))}

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Means drawn from the posterior, `(..., draws)`. No gradient reaches the weights."""
        return self._mixture.sample(key, draws)[..., 0]

    def posterior_draws(self, key: jax.Array, x: PyTree, y: jax.Array, draws: int) -> Draws:
        """What `rj.infer.loo` and `rj.io.to_arviz` read."""
        mean = self.sample(key, draws)[None]
        y = checks.checked_vector("y", y, checks.FINITE, mean.dtype)
        return Draws({"mean": mean}, norm.logpdf(y[None, None], mean[..., None], self.noise_std))

    def predictive(self, key: jax.Array, x: PyTree) -> Normal | Mixture:
        """`predict` for as many rows as `x` has: the model reads no inputs."""
        return self.predict(len(x))

    def predict(self, rows: int = 1) -> Normal | Mixture:
        """The next value, repeated for `(..., rows)`: a `Normal` if there is one component."""
        return _predict(self, checks.checked_count("rows", rows))

    @property
    @jit
    def _mixture(self) -> Mixture:
        members = Normal(self.component_means[..., None], self.component_stds[..., None])
        return Mixture(members, self.log_weights)


def normal_mean(
    y: Numbers,
    *,
    noise_std: Numbers,
    prior_std: Numbers,
    prior_mean: Numbers = 0.0,
    prior_weights: Numbers = 1.0,
) -> NormalMeanPosterior:
    """The posterior for mu ~ sum_k w_k N(m_k, s_k^2) and y ~ N(mu, noise_std^2).

    Each component takes the precision 1 / s_k^2 + n / noise_std^2, and a weight in proportion to
    w_k N(mean(y); m_k, s_k^2 + noise_std^2 / n). Everything is differentiable in every argument.

    Args:
        y: The data, `(n,)`. It may be empty.
        noise_std: A positive scalar.
        prior_std, prior_mean, prior_weights: Scalars, or `(components,)` for a mixture. The weights
            need not sum to 1.

    Example:
        >>> fit = rj.exact.normal_mean([0, 0, 0], noise_std=1, prior_mean=[-2, 2], prior_std=0.5)
        >>> fit.component_means
        Array([-1.1429,  1.1429], dtype=float32)
    """
    dtype = checks.float_dtype(y, noise_std, prior_std, prior_mean, prior_weights)
    prior = {
        "prior_mean": checked("prior_mean", prior_mean, checks.FINITE, dtype),
        "prior_std": checked("prior_std", prior_std, checks.POSITIVE, dtype),
        "prior_weights": checked("prior_weights", prior_weights, checks.POSITIVE, dtype),
    }
    shape = checks.broadcast_shape(one=(1,), **{name: x.shape for name, x in prior.items()})
    if len(shape) > 1 or not shape[0]:
        raise InputError(f"the prior must have shape (components,), but has shape {shape}")
    return _fit(
        checks.checked_vector("y", y, checks.FINITE, dtype),
        checks.checked_scalar("noise_std", noise_std, checks.POSITIVE, dtype),
        *(jnp.broadcast_to(x, shape) for x in prior.values()),
    )


@jit
def _fit(
    y: jax.Array, noise_std: jax.Array, means: jax.Array, stds: jax.Array, weights: jax.Array
) -> NormalMeanPosterior:
    n = len(y)
    centre = y.sum() / max(n, 1)
    gain = n * (stds / noise_std) ** 2
    # Kept apart from what all components share, which would round their weights.
    own = n * ((centre - means) / noise_std) ** 2 / (1 + gain) + jnp.log1p(gain)
    log_weights = jnp.log(weights / weights.sum()) - own / 2
    scatter = jnp.sum(((y - centre) / noise_std) ** 2)
    shared = scatter + n * (math.log(2 * math.pi) + 2 * jnp.log(noise_std))
    log_evidence = logsumexp(log_weights) - shared / 2
    return NormalMeanPosterior(
        (means + gain * centre) / (1 + gain),
        stds / jnp.sqrt(1 + gain),
        jax.nn.log_softmax(log_weights),
        log_evidence,
        jnp.isfinite(log_evidence),
        noise_std,
    )


@jit(static_argnames="rows")
def _predict(fit: NormalMeanPosterior, rows: int) -> Normal | Mixture:
    loc, std = (
        jnp.repeat(x[..., None], rows, axis=-1) for x in (fit.component_means, fit.component_stds)
    )
    members = Normal(loc, jnp.hypot(std, fit.noise_std[..., None, None]), epistemic_variance=std**2)
    if loc.shape[-2] == 1:
        return map_leaves(lambda x: x[..., 0, :], members)
    return Mixture(members, fit.log_weights)
