"""What `score` refuses, says and does on the host when its predictions are float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri

from reliability_jax._inputs import rounding
from reliability_jax.io import SavedCalibrator
from reliability_jax.predictive import Normal, Predictive, Quantiles

_RESOLUTION = 1e-3  # of a standard deviation, or of an entropy
# In spreads of the errors. A quantile map parts its 16 knots by as many roundings of the bias.
_LARGEST_BIAS = rounding.LARGEST_GAIN / 16
_SAMPLED_ROWS = 2000


def check_range(predictive: Predictive, y: NDArray[Any]) -> None:
    """Refuse real targets whose squared errors float32 cannot hold."""
    mean, std = _moments(predictive)
    errors = y - mean
    if isinstance(predictive, Quantiles):  # all of a row's may be one number
        mean, std, y = mean[std > 0], std[std > 0], y[std > 0]
    rounding.require_in_range("a standard deviation", std, rounding.SMALLEST)
    rounding.require_in_range("an error", errors)
    rounding.require_in_range("an error over its standard deviation", (y - mean) / std)


def rounding_warnings(
    sets: Sequence[tuple[Predictive, NDArray[Any]]], saved: SavedCalibrator
) -> list[str]:
    """Where the figures are not those that float64 would give. The first set was fitted to."""
    if not saved.classes:
        return _real_warnings(sets)
    remedy, found = rounding.use_float64(), []
    if blur := rounding.blurred_threshold(saved.score, saved.threshold):
        found.append(f"Here {blur}. To settle it, {remedy}.")
    if share := max(_crowded_share(predictive) for predictive, _ in sets):
        found.append(
            f"{share:.0%} of the rows are equally confident to about four digits, as when logits "
            "are nearly flat. Float32 blurs what differences they have, so recalibrations, sets "
            f"and rankings are not sure. To settle it, {remedy}."
        )
    return found


def _real_warnings(sets: Sequence[tuple[Predictive, NDArray[Any]]]) -> list[str]:
    remedy, found = rounding.use_float64(), []
    moments = [_moments(predictive) for predictive, _ in sets]
    (mean, std), y = moments[0], sets[0][1]
    if not std.any():  # quantiles that are all one number
        return []
    low, bias, high = np.quantile((y - mean)[std > 0] / std[std > 0], [0.25, 0.5, 0.75])
    spread = (high - low) / (2 * ndtri(0.75))
    if abs(bias) > _LARGEST_BIAS * spread:
        found.append(
            f"The means are off by {abs(bias):.3g} standard deviations, over "
            f"{_LARGEST_BIAS:.0f} times the spread of the errors. Float32 blurs what is left, so "
            f"the recalibrated and conformal figures are not sure. Remove the bias, or {remedy}."
        )
    # Recalibration narrows the predictions to the errors' spread.
    farthest = rounding.LARGEST_GAIN * (spread if 0 < spread < 1 else 1)
    if coarse := sum(np.sum((abs(mean) > farthest * std) & (std > 0)) for mean, std in moments):
        found.append(
            f"In {coarse:,} rows, float32 rounds the mean and the target by over {_RESOLUTION:g} "
            "of a standard deviation, so no figure is sure. Subtract the means from both, or "
            f"{remedy}."
        )
    return found


def _crowded_share(predictive: Predictive) -> float:
    """The share of rows whose top two logits are equally far apart to 1,000 roundings, or 0.

    A tenth of the rows counts. Ties within a few roundings are often meant, and need a half.
    """
    logs = np.asarray(predictive.log_probs)
    logs = logs[:: max(len(logs) // _SAMPLED_ROWS, 1)]
    second, top = np.sort(logs, axis=1)[:, -2:].astype(float).T
    # Log probabilities are rounded in proportion to about this sum.
    sizes = np.sort(np.log(top - second + np.log(logs.shape[1])))
    sizes = sizes[np.isfinite(sizes)]
    ends = np.searchsorted(sizes, sizes + 1 / rounding.LARGEST_GAIN)
    shares = (ends - np.arange(len(sizes))) / len(logs)
    least = np.where(sizes[ends - 1] - sizes > 4 * np.finfo(np.float32).eps, 0.1, 0.5)
    return float(shares.max(where=shares > least, initial=0))


def tie_notes(predictive: Predictive) -> list[str]:
    """Of the one recalibrator that tells rows apart by probabilities near 1."""
    tied = np.sum(np.asarray(predictive.probs).max(axis=1) > 1 - rounding.NEARLY_CERTAIN)
    text = (
        f"{tied:,} rows are within {rounding.NEARLY_CERTAIN:g} of certain. In float32 isotonic "
        "regression sees them as ties, so its fit can differ from float64's."
    )
    return [text] if tied else []


def ranking_keys(
    predictive: Predictive, task: str, rounded: NDArray[Any], rows: NDArray[Any]
) -> NDArray[np.float64]:
    """Numbers that order these rows by uncertainty, where the `rounded` one would tie them.

    For classes it is the log of the entropy, which is flat near its ends.
    """
    logs = np.asarray(predictive.log_probs)
    if task == "confidence":
        return np.asarray(logs[rows, 0].astype(float) - logs[rows, 1])
    with np.errstate(divide="ignore"):
        keys: NDArray[np.float64] = np.log(rounded)
    flat = (rounded < _RESOLUTION) | (rounded > np.log(logs.shape[1]) - _RESOLUTION)
    keys[flat] = _log_entropy(logs[rows[flat]].astype(float))
    return keys


def _log_entropy(logs: NDArray[Any]) -> NDArray[Any]:
    """With gaps g below the top, and r = sum(exp(-g)) of the others: it never underflows."""
    gaps = logs.max(axis=1, keepdims=True) - logs
    gaps[np.arange(len(gaps)), gaps.argmin(axis=1)] = np.inf
    with np.errstate(divide="ignore", invalid="ignore"):
        log_rest = logsumexp(-gaps, axis=1)
        log_mean_gap = logsumexp(-gaps, axis=1, b=np.where(np.isinf(gaps), 0, gaps))
        log_total = np.logaddexp(0, log_rest)
        # entropy = log(1 + r) + sum(g exp(-g)) / (1 + r)
        first = np.where(log_rest < -30, log_rest, np.log(log_total))
    return np.asarray(np.logaddexp(first, log_mean_gap - log_total))


def _moments(predictive: Predictive) -> tuple[NDArray[Any], NDArray[Any]]:
    """A normal's scale is read as it is, since its square may have left the range."""
    std = predictive.scale if isinstance(predictive, Normal) else np.sqrt(predictive.variance)
    return np.asarray(predictive.mean, float), np.asarray(std, float)
