"""Scores for real-valued targets."""

from typing import Any

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax.predictive._rows import shape_with_targets

_MISCOVERAGE = checks.Domain("strictly between 0 and 1", lambda x: (x > 0) & (x < 1))


def nll(predictive: Any, y: Numbers) -> jax.Array:
    """The negative log likelihood, -mean(log p(y)), in nats for each row.

    Args:
        predictive: Predictions of shape `(..., rows)`.
        y: Targets of shape `(..., rows)`. The result has the leading axes.

    Example:
        >>> print(f"{rj.metrics.nll(rj.Normal([0.0, 0.0], 1.0), [1.0, -1.0]):.4f}")
        1.4189
    """
    return -predictive.log_prob(y).mean(axis=-1)


def rmse(predictive: Any, y: Numbers) -> jax.Array:
    """The root mean squared error of the predictive mean, sqrt(mean((y - mean)^2)).

    Shapes are as in `nll`. At a perfect fit the gradient is 0.

    Example:
        >>> print(f"{rj.metrics.rmse(rj.Normal([1.0, 2.0, 4.0], 1.0), [1.0, 3.0, 4.0]):.4f}")
        0.5774
    """
    y = _targets(predictive, y)
    squared = jnp.mean((y - jnp.broadcast_to(predictive.mean, y.shape)) ** 2, axis=-1)
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def coverage(predictive: Any, y: Numbers, *, alpha: Numbers = 0.1) -> jax.Array:
    """The share of rows with quantile(alpha / 2) <= y <= quantile(1 - alpha / 2).

    Honest predictions give 1 - alpha. Shapes are as in `nll`, and `alpha` is a scalar. The result
    is a step function, so its gradient is 0.

    Example:
        >>> print(rj.metrics.coverage(rj.Normal([0.0, 0.0], 1.0), [1.6, 1.7], alpha=0.1))
        0.5
    """
    y = _targets(predictive, y)
    alpha = checks.checked_scalar("alpha", alpha, _MISCOVERAGE, y.dtype)
    lower, upper = (
        jnp.broadcast_to(predictive.quantile(q), y.shape) for q in (alpha / 2, 1 - alpha / 2)
    )
    inside = ((lower <= y) & (y <= upper)).astype(y.dtype)
    return jnp.where(jnp.isnan(lower) | jnp.isnan(y), jnp.nan, inside).mean(axis=-1)


def _targets(predictive: Any, y: Numbers) -> jax.Array:
    if not hasattr(predictive, "log_prob"):
        raise TypeError(
            f"predictive must be one such as rj.Normal, not {type(predictive).__name__}"
        )
    y = checks.checked("y", y, checks.FINITE, checks.float_dtype(predictive.mean, y))
    if y.ndim == 0 or y.shape[-1] == 0:
        raise ValueError(
            f"y must have one entry for each row, but has shape {y.shape}; "
            f"the predictions have shape {predictive.mean.shape}"
        )
    return jnp.broadcast_to(y, shape_with_targets(predictive.mean.shape, y.shape))
