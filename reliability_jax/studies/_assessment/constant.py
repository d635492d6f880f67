"""The constant guess that every model is held against."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reliability_jax.studies._assessment.rows import Columns


def constant_columns(task: str, classes: int, known: NDArray[Any], y: NDArray[Any]) -> Columns:
    """The losses at `y` of guessing the distribution of the `known` targets for every row.

    On the known rows no other constant has a lower error, Brier score or CRPS.
    """
    if task == "regression":
        return {"constant_error": (y - known.mean()) ** 2, "constant_score": _crps(known, y)}
    shares = np.bincount(known, minlength=classes + 1) / len(known)
    columns = {"constant_score": 1 - 2 * shares[y] + np.sum(shares**2)}
    # Confidences change no answer, so they have no error of their own to compare.
    if task == "classification":
        columns["constant_error"] = (y != shares.argmax()).astype(float)
    return columns


def _crps(known: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    """E|X - y| - E|X - X'| / 2, for X and X' drawn from the known targets."""
    ordered = np.sort(known - known.mean())
    running = np.r_[0, ordered.cumsum()]

    def mean_distance(values: NDArray[Any]) -> NDArray[np.float64]:
        below = ordered.searchsorted(values)
        total = values * (2 * below - len(ordered)) + running[-1] - 2 * running[below]
        return np.asarray(total / len(ordered))

    return mean_distance(y - known.mean()) - float(mean_distance(ordered).mean()) / 2
