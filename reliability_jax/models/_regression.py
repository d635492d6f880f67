"""Linear models of `y` `(rows,)` on `x` `(rows, d)`."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from reliability_jax._errors import InputError
from reliability_jax._numerics.linalg import matmul
from reliability_jax.models._means import promote_floats


def linear(
    x: jax.Array,
    y: jax.Array | None = None,
    *,
    prior_std: ArrayLike = 1.0,
    noise_std: ArrayLike = 1.0,
) -> None:
    """weights ~ N(0, prior_std^2 I) of shape `(d,)`, and y ~ N(x weights, noise_std^2).

    Example:
        >>> rj.log_joint(rj.models.linear, {"x": [[1.0, 2.0]], "y": [3.0]}).size
        2
    """
    numpyro.sample("y", dist.Normal(_scores(x, prior_std), noise_std), obs=y)


def normal_gamma(
    x: jax.Array,
    y: jax.Array | None = None,
    *,
    ridge: ArrayLike = 1.0,
    a: ArrayLike = 1.0,
    b: ArrayLike = 1.0,
) -> None:
    """precision ~ Gamma(a, rate b); then `linear`, with noise_std^2 = 1 / precision.

    The weights have the prior N(0, I / (ridge precision)).

    Example:
        >>> rj.log_joint(rj.models.normal_gamma, {"x": [[1.0, 2.0]], "y": [3.0]}).size
        3
    """
    noise_std = jax.lax.rsqrt(numpyro.sample("precision", dist.Gamma(*promote_floats(a, b))))
    linear(x, y, prior_std=noise_std / jnp.sqrt(ridge), noise_std=noise_std)


def logistic(x: jax.Array, y: jax.Array | None = None, *, prior_std: ArrayLike = 1.0) -> None:
    """weights ~ N(0, prior_std^2 I) of shape `(d,)`, and y ~ Bernoulli(sigmoid(x weights)).

    Example:
        >>> rj.log_joint(rj.models.logistic, {"x": [[1.0, 2.0]], "y": [1]}).size
        2
    """
    numpyro.sample("y", dist.Bernoulli(logits=_scores(x, prior_std)), obs=y)


def softmax(
    x: jax.Array, y: jax.Array | None = None, *, classes: int, prior_std: ArrayLike = 1.0
) -> None:
    """weights ~ N(0, prior_std^2) of shape `(d, classes)`, and y ~ Categorical(softmax(x weights)).

    Example:
        >>> rj.log_joint(rj.models.softmax, {"x": [[1.0, 2.0]], "y": [2], "classes": 3}).size
        6
    """
    numpyro.sample("y", dist.Categorical(logits=_scores(x, prior_std, classes)), obs=y)


def _scores(x: jax.Array, prior_std: ArrayLike, *outputs: int) -> jax.Array:
    if jnp.ndim(x) != 2:
        raise InputError(f"x must have shape (rows, features), but has shape {jnp.shape(x)}")
    prior = dist.Normal(0.0, prior_std).expand((x.shape[1], *outputs)).to_event()
    return matmul(x, numpyro.sample("weights", prior))
