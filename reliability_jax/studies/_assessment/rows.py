"""A score for each row, from which every figure of a report is made."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from reliability_jax import conformal, metrics
from reliability_jax._catalogue.metrics import Rows, metrics_of
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import Categorical, Predictive, uncertainty

# By the name of a metric; or "total" for the uncertainty, "stated" and "outcome" for what
# calibration compares, "label", "predicted" for the likeliest class or the mean, and "expected" for
# the error that a prediction states. The studies add the matrix "log_probs".
Scores = dict[str, jax.Array]
Columns = dict[str, NDArray[np.float64]]
# What a compiled function takes from the host.
Values = jax.Array | NDArray[Any]


@jit(static_argnames=("task", "unseen"))
def row_scores(
    predictive: Predictive, y: Values, alpha: jax.Array | float, task: str, unseen: bool = False
) -> Scores:
    """Of the predictions, and of the regions that they state.

    `task` is "regression", "classification" or "confidence", where class 1 says that another
    model was right. With `unseen`, the label after the last is a class that the model lacks.
    """
    parts = uncertainty(predictive)
    scores = region_scores(conformal.stated(predictive, alpha=alpha), y) | {"total": parts.total}
    if task == "regression":
        confidence = correct = jnp.full_like(y, jnp.nan)
        scores["stated"] = metrics.pit(predictive, y)
        scores |= {"predicted": predictive.mean, "expected": predictive.variance}
    else:
        probs = predictive.probs
        if unseen:
            never = jnp.full((len(probs), 1), -jnp.inf, probs.dtype)
            predictive = Categorical(logits=jnp.hstack([predictive.log_probs, never]))
        stated, outcome = confidence, correct = metrics.top_label(predictive, y)
        if probs.shape[1] == 2:
            stated, outcome = probs[:, 1], (y == 1).astype(probs.dtype)
        if task == "confidence":
            confidence, correct, scores["total"] = stated, outcome, probs[:, 0]
        scores |= {"stated": stated, "outcome": outcome, "expected": 1 - confidence}
        scores["predicted"] = probs.argmax(axis=1)
    rows = Rows(predictive, jnp.asarray(y), parts, confidence, correct)
    return scores | {k: each.of_rows(rows) for k, each in metrics_of(task).items() if each.of_rows}


@jit
def region_scores(regions: conformal.Intervals | conformal.Sets, y: Values) -> Scores:
    """Such as whether each region holds its target, and its size."""
    y, of_classes = jnp.asarray(y), isinstance(regions, conformal.Sets)
    known = metrics_of("classification" if of_classes else "regression")
    scores = {name: each.of_regions(regions, y) for name, each in known.items() if each.of_regions}
    return scores | {"label": y} if of_classes else scores
