"""How well each class is told from the others."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp

from reliability_jax._numerics import weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded, map_leading
from reliability_jax._numerics.ranking import auroc_in_order
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import (
    Categorical,
    Predictive,
    as_categorical,
    checked_targets,
    log_odds,
)


def confusion_matrix(
    predictive: Predictive, y: Numbers, *, weights: Numbers | None = None
) -> jax.Array:
    """The summed weight of the rows of each label and likeliest class: `(..., true, predicted)`.

    Of tied classes, the first is predicted. Arguments are as in `nll`, and the gradient in the
    predictions is 0.

    Example:
        >>> stated = rj.Categorical(probs=[[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> rj.metrics.confusion_matrix(stated, [0, 1, 1])
        Array([[1., 0.],
               [1., 1.]], dtype=float32)
    """
    return _by_class(_matrix, predictive, *checked_targets(predictive, y, weights))


def precision(predictive: Predictive, y: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """Of the rows that predict each class, the share that have it: `(..., classes)`.

    It is NaN for a class that is never predicted. The rest is as in `confusion_matrix`.

    Example:
        >>> stated = rj.Categorical(probs=[[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> rj.metrics.precision(stated, [0, 1, 1])
        Array([0.5, 1. ], dtype=float32)
    """
    return _by_class(_precision, predictive, *checked_targets(predictive, y, weights))


def recall(predictive: Predictive, y: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """Of the rows that have each class, the share that predict it: `(..., classes)`.

    It is NaN for a class that no row has. The rest is as in `confusion_matrix`.

    Example:
        >>> stated = rj.Categorical(probs=[[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> rj.metrics.recall(stated, [0, 1, 1])
        Array([1. , 0.5], dtype=float32)
    """
    return _by_class(_recall, predictive, *checked_targets(predictive, y, weights))


def auc(predictive: Predictive, y: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """The `auroc` of each class's probability, for that class against the rest: `(..., classes)`.

    It is NaN for a class that no row has, or that all have. Probabilities that round to 0 or 1 are
    ranked by their log odds, so sharp logits make no ties. Arguments are as in `nll`.

    Example:
        >>> stated = rj.Categorical(probs=[[0.9, 0.1], [0.6, 0.4], [0.6, 0.4]])
        >>> rj.metrics.auc(stated, [0, 0, 1])
        Array([0.75, 0.75], dtype=float32)
    """
    return _by_class(_areas, predictive, *checked_targets(predictive, y, weights))


@jit(static_argnums=0)
@guarded
def _by_class(
    measure: Callable[..., jax.Array], predictive: Predictive, y: jax.Array, weights: jax.Array
) -> jax.Array:
    def one(pooled: Categorical, y: jax.Array, weights: jax.Array) -> jax.Array:
        return spoiled_by(measure(pooled, y, weights), weighted.mean(pooled.probs.sum(-1), weights))

    leads = predictive.row_shape[:-1], y.shape[:-1], y.shape[:-1]
    return map_leading(one, (as_categorical(predictive), y, weights), leads)


def _matrix(pooled: Categorical, y: jax.Array, weights: jax.Array) -> jax.Array:
    classes = pooled.class_count
    cells = y * classes + _likeliest(pooled, y)
    return weighted.bin_sums(weights, cells, classes**2).reshape(classes, classes)


def _recall(pooled: Categorical, y: jax.Array, weights: jax.Array) -> jax.Array:
    return _agreement(y, _likeliest(pooled, y), weights, pooled.class_count)


def _precision(pooled: Categorical, y: jax.Array, weights: jax.Array) -> jax.Array:
    return _agreement(_likeliest(pooled, y), y, weights, pooled.class_count)


def _likeliest(pooled: Categorical, y: jax.Array) -> jax.Array:
    return jnp.broadcast_to(pooled.probs.argmax(axis=-1), y.shape).astype(y.dtype)


def _agreement(own: jax.Array, other: jax.Array, weights: jax.Array, classes: int) -> jax.Array:
    """Of the rows to which `own` gives each class, the share to which `other` gives it too."""
    same, total = (weighted.bin_sums(w, own, classes) for w in (weights * (own == other), weights))
    return jnp.where(total == 0, jnp.nan, weighted.ratio(same, total))


def _areas(pooled: Categorical, y: jax.Array, weights: jax.Array) -> jax.Array:
    def area(scores: jax.Array, label: jax.Array) -> jax.Array:
        outcomes = (y == label).astype(scores.dtype)
        return auroc_in_order(*weighted.ordered(-scores, weights, outcomes))

    pooled, limits = jax.lax.stop_gradient(pooled), jnp.finfo(pooled.probs.dtype)
    # Log odds lie beyond [0, 1] at the ends. Elsewhere their rounding would break true ties.
    at_an_end = (pooled.probs > 1 - 64 * limits.eps) | (pooled.probs < limits.tiny / limits.eps)
    scores = jnp.where(at_an_end, log_odds(pooled), pooled.probs)
    scores = jnp.broadcast_to(scores, (len(y), pooled.class_count))
    return map_bounded(area, scores.T, jnp.arange(pooled.class_count))
