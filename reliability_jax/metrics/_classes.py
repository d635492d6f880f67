"""How well each class is told from the others."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from reliability_jax._numerics import weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.ranking import auroc_in_order
from reliability_jax._numerics.typed import jit
from reliability_jax.metrics._confidence import over_outcomes
from reliability_jax.predictive import (
    Predictive,
    as_categorical,
    checked_predictive,
    checked_targets,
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
    return _counted(_matrix, predictive, *checked_targets(predictive, y, weights))


def precision(predictive: Predictive, y: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """Of the rows that predict each class, the share that have it: `(..., classes)`.

    It is NaN for a class that is never predicted. The rest is as in `confusion_matrix`.

    Example:
        >>> stated = rj.Categorical(probs=[[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> rj.metrics.precision(stated, [0, 1, 1])
        Array([0.5, 1. ], dtype=float32)
    """
    return _counted(_precision, predictive, *checked_targets(predictive, y, weights))


def recall(predictive: Predictive, y: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """Of the rows that have each class, the share that predict it: `(..., classes)`.

    It is NaN for a class that no row has. The rest is as in `confusion_matrix`.

    Example:
        >>> stated = rj.Categorical(probs=[[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
        >>> rj.metrics.recall(stated, [0, 1, 1])
        Array([1. , 0.5], dtype=float32)
    """
    return _counted(_recall, predictive, *checked_targets(predictive, y, weights))


def auc(predictive: Predictive, y: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """The `auroc` of each class's probability, for that class against the rest: `(..., classes)`.

    It is NaN for a class that no row has, or that all have. Arguments are as in `nll`.

    Example:
        >>> stated = rj.Categorical(probs=[[0.9, 0.1], [0.6, 0.4], [0.6, 0.4]])
        >>> rj.metrics.auc(stated, [0, 0, 1])
        Array([0.75, 0.75], dtype=float32)
    """
    return over_outcomes(_area, checked_predictive(predictive), y, weights, "classwise")


@jit(static_argnums=0)
@guarded
def _counted(
    measure: Callable[..., jax.Array], predictive: Predictive, y: jax.Array, weights: jax.Array
) -> jax.Array:
    def one(probs: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
        probs = jnp.broadcast_to(probs, (len(y), probs.shape[-1]))
        found = measure(y, probs.argmax(axis=1).astype(y.dtype), weights, probs.shape[1])
        return spoiled_by(found, weighted.mean(probs.sum(axis=1), weights))

    leads = predictive.row_shape[:-1], y.shape[:-1], y.shape[:-1]
    return map_leading(one, (as_categorical(predictive).probs, y, weights), leads)


def _matrix(y: jax.Array, top: jax.Array, weights: jax.Array, classes: int) -> jax.Array:
    return weighted.bin_sums(weights, y * classes + top, classes**2).reshape(classes, classes)


def _recall(y: jax.Array, top: jax.Array, weights: jax.Array, classes: int) -> jax.Array:
    right, total = (weighted.bin_sums(own, y, classes) for own in (weights * (y == top), weights))
    return jnp.where(total == 0, jnp.nan, weighted.ratio(right, total))


def _precision(y: jax.Array, top: jax.Array, weights: jax.Array, classes: int) -> jax.Array:
    return _recall(top, y, weights, classes)


def _area(stated: jax.Array, outcomes: jax.Array, weights: jax.Array) -> jax.Array:
    return auroc_in_order(*weighted.ordered(-jax.lax.stop_gradient(stated), weights, outcomes))
