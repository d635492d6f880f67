"""The error on rows that have no targets yet."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt, spoiled_by
from reliability_jax._numerics.extremes import largest
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.typed import jit
from reliability_jax.metrics._confidence import top_and_correct
from reliability_jax.predictive import (
    Predictive,
    as_categorical,
    checked_targets,
    checked_unlabelled,
)


def estimated_error(
    predictive: Predictive,
    y: Numbers,
    target: Predictive,
    *,
    weights: Numbers | None = None,
    target_weights: Numbers | None = None,
) -> jax.Array:
    """The error rate, or the RMSE, of the unlabelled `target`, by the difference of confidences.

    It is the target rows' mean stated error, plus the labelled rows' mean of (loss - stated error).
    For classes, the stated error is 1 - max p, and the sum is clipped to [0, 1]. For real targets
    it is the variance, and the result is the root of the sum, or 0 if that is negative. It is NaN
    if a labelled row's variance is infinite.

    It assumes that the model understates its error by as much on the target rows as on the labelled
    ones. No unlabelled row can check that. It misses any change in p(y | x), and is too hopeful
    where a model stays confident on foreign inputs. Guillory, Shankar, Ebrahimi, Darrell and
    Schmidt (2021), arXiv:2107.03315.

    Args:
        predictive, y, weights: Held-out rows, as in `nll`.
        target: The same model's predictions for any number of other rows, `(..., rows)`.
        target_weights: For each of those. A row of weight 0 is ignored, whatever it holds.

    Example:
        >>> known, new = rj.Categorical(probs=[[0.9, 0.1]] * 4), rj.Categorical(probs=[[0.3, 0.7]])
        >>> print(f"{rj.metrics.estimated_error(known, [0, 0, 0, 1], new):.2f}")
        0.45
    """
    y, weights = checked_targets(predictive, y, weights)
    target, target_weights = checked_unlabelled(predictive, target, target_weights)
    checks.broadcast_shape(labelled=weights.shape[:-1], target=target_weights.shape[:-1])
    return _estimated(predictive, y, weights, target, target_weights)


@jit
@guarded
def _estimated(
    predictive: Predictive,
    y: jax.Array,
    weights: jax.Array,
    target: Predictive,
    target_weights: jax.Array,
) -> jax.Array:
    if predictive.class_count:
        confidence, correct = top_and_correct(as_categorical(predictive).probs, y)
        excess, stated = confidence - correct, 1 - largest(as_categorical(target).probs, -1)
    else:
        y, mean, variance = jnp.broadcast_arrays(y, predictive.mean, predictive.variance)
        excess, stated = (y - mean) ** 2 - variance, target.variance
    gap, level = jnp.broadcast_arrays(
        weighted.mean(excess, weights), weighted.mean(stated, target_weights)
    )
    total = spoiled_by(level + gap, gap)
    return checks.within_unit(total) if predictive.class_count else safe_sqrt(total)
