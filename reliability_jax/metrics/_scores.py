"""The log and Brier scores, and the errors of point predictions."""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp

from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.rows import event_axes
from reliability_jax.metrics._confidence import top_and_correct
from reliability_jax.metrics._rows import built_in
from reliability_jax.predictive import Predictive, Takes, as_categorical, as_real


@partial(built_in, takes=Takes.VECTORS | Takes.DENSITY)
def nll(predictive: Predictive, y: jax.Array) -> jax.Array:
    """The negative log likelihood, -mean(log p(y)), in nats. It is never clipped.

    A vector row has one likelihood. Components that are NaN are integrated out where that is
    exact, and otherwise refused.

    Args:
        predictive: Predictions of shape `(..., rows)`.
        y: Targets or labels of shape `(..., rows)`. The result has the leading axes. For vector
            rows, `(..., rows, components)`.
        weights: For each row. A row of weight 0 is ignored, whatever it holds.
        per_row: Return each row's own score, `(..., rows)`, with 0 where the weight is 0.

    Example:
        >>> print(f"{rj.metrics.nll(rj.Normal([0.0, 0.0], 1.0), [1.0, -1.0]):.4f}")
        1.4189
    """
    return -predictive._row_log_prob(y)


@built_in
def brier(predictive: Predictive, y: jax.Array) -> jax.Array:
    """The mean of sum_k (p_k - [y = k])^2, from 0 to 2. Arguments are as in `nll`.

    With two classes, this is twice the score that counts the positive class alone. See Gneiting and
    Raftery (2007), doi:10.1198/016214506000001437.

    Example:
        >>> print(f"{rj.metrics.brier(rj.Categorical(probs=[[0.1, 0.7, 0.2]]), [1]):.2f}")
        0.14
    """
    probs = as_categorical(predictive).probs
    truth = jax.nn.one_hot(y, probs.shape[-1], dtype=probs.dtype)
    return jnp.sum((jnp.broadcast_to(probs, truth.shape) - truth) ** 2, axis=-1)


@built_in
def accuracy(predictive: Predictive, y: jax.Array) -> jax.Array:
    """The share of rows whose likeliest class is `y`; of tied classes, the first is predicted.

    Higher is better. Arguments are as in `nll`, and the gradient is 0.

    Example:
        >>> print(rj.metrics.accuracy(rj.Categorical(probs=[[0.4, 0.6], [0.9, 0.1]]), [1, 1]))
        0.5
    """
    return top_and_correct(as_categorical(predictive).probs, y)[1]


def rmse(predictive: Predictive, y: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """The root mean squared error of the predictive mean, sqrt(mean((y - mean)^2)).

    Arguments are as in `nll`. A vector row's squared error is the mean over its components, with
    any NaN left out. At a perfect fit the gradient is 0.

    Example:
        >>> print(f"{rj.metrics.rmse(rj.Normal([1.0, 2.0, 4.0], 1.0), [1.0, 3.0, 4.0]):.4f}")
        0.5774
    """
    return safe_sqrt(_squared_error(predictive, y, weights=weights))


@partial(built_in, takes=Takes.VECTORS | Takes.GAPS)
def _squared_error(predictive: Predictive, y: jax.Array) -> jax.Array:
    errors = y - jnp.broadcast_to(as_real(predictive, vectors=True).mean, y.shape)
    if not predictive.event_shape:
        return errors**2
    known, axes = ~jnp.isnan(y), event_axes(predictive.event_shape)
    return jnp.mean(jnp.where(known, errors, 0) ** 2, axes, where=known)
