"""Models with no inputs."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike


def beta_bernoulli(y: jax.Array | None = None, *, a: ArrayLike = 1.0, b: ArrayLike = 1.0) -> None:
    """p ~ Beta(a, b), and y ~ Bernoulli(p) of shape `(rows,)`.

    Example:
        >>> rj.log_joint(rj.models.beta_bernoulli, {"y": [1, 0], "a": 2.0}, rows="y").size
        1
    """
    p = numpyro.sample("p", dist.Beta(*promote_floats(a, b)))
    numpyro.sample("y", dist.Bernoulli(probs=p), obs=y)


def normal_mean(
    y: jax.Array | None = None,
    *,
    noise_std: ArrayLike = 1.0,
    prior_std: ArrayLike = 1.0,
    prior_mean: ArrayLike = 0.0,
    prior_weights: ArrayLike = 1.0,
) -> None:
    """mean ~ sum_k w_k N(prior_mean_k, prior_std_k^2), and y ~ N(mean, noise_std^2) of `(rows,)`.

    The three arguments of the prior are scalars, or `(components,)` for a mixture.

    Example:
        >>> rj.log_joint(rj.models.normal_mean, {"y": [0.0], "prior_mean": [-2.0, 2.0]}).size
        1
    """
    loc, scale, weights = jnp.broadcast_arrays(
        *promote_floats(prior_mean, prior_std), prior_weights
    )
    prior: dist.Distribution = dist.Normal(loc, scale)
    if loc.ndim:
        prior = dist.MixtureSameFamily(dist.Categorical(logits=jnp.log(weights)), prior)
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", prior), noise_std), obs=y)


def promote_floats(*values: ArrayLike) -> list[jax.Array]:
    """NumPyro's special functions refuse integers. Dividing keeps Python's numbers weakly typed."""
    return [jnp.true_divide(value, 1) for value in values]
