"""Standard errors from leaving out one block of rows at a time. It runs on the host.

Rows that belong together share a block. Every figure on the same rows uses the same blocks, so
differences are paired. It takes 40 evaluations of a metric, where a bootstrap takes a thousand.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

BLOCKS = 40
_student_quantile = lru_cache(maxsize=1024)(stdtrit)


def sums_by_key(
    keys: NDArray[Any], count: int, blocks: NDArray[Any], values: NDArray[Any] | None = None
) -> NDArray[np.float64]:
    """For each key from 0, its rows' sum without each block, and lastly without none."""
    width = BLOCKS + 1
    sums = np.bincount(keys * width + blocks, values, count * width).reshape(count, width)
    return np.asarray(sums.sum(axis=1, keepdims=True) - sums, float)


def means(
    values: NDArray[Any], blocks: NDArray[Any], weights: NDArray[Any] | None = None
) -> NDArray[np.float64]:
    """The rows' mean without each block, and lastly without none."""
    same = np.zeros_like(blocks)
    with np.errstate(invalid="ignore", divide="ignore"):
        sums = sums_by_key(same, 1, blocks, values if weights is None else weights * values)
        return np.ravel(sums / sums_by_key(same, 1, blocks, weights))


def areas(scores: NDArray[Any], marked: NDArray[Any], blocks: NDArray[Any]) -> NDArray[np.float64]:
    """How often a marked row outscores another, without each block and lastly without none."""
    places = np.unique(scores, return_inverse=True)[1]
    own, other = blocks[marked], blocks[~marked]
    own_sizes, other_sizes = (np.bincount(side, None, BLOCKS + 1) for side in (own, other))
    # These put each block's rows above all those of the blocks before it.
    apart = places + blocks * len(places)
    wins = _count_below(places[marked], places[~marked])
    losses = len(own) - _count_below(places[~marked], places[marked])
    inside = _count_below(apart[marked], apart[~marked]) - (other_sizes.cumsum() - other_sizes)[own]
    gone = np.bincount(own, wins - inside, BLOCKS + 1) + np.bincount(other, losses, BLOCKS + 1)
    pairs = (len(own) - own_sizes) * (len(other) - other_sizes)
    return np.where(pairs, (wins.sum() - gone) / np.maximum(pairs, 1), np.nan)


def _count_below(values: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    """Ties count half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure, and the same without each block: NaN for a block that holds no row.

    Attributes:
        trials: For a share, the number of independent rows behind it.
        limits: The range that it cannot leave.
    """

    value: float
    replicates: NDArray[np.float64]
    trials: int | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)

    @staticmethod
    def of(values: ArrayLike, blocks: NDArray[Any]) -> "Estimate":
        """From the figure without each block, and lastly without none."""
        figures, sizes = np.asarray(values, float), np.bincount(blocks, None, BLOCKS)
        return Estimate(figures[-1], np.where(sizes, figures[:-1], np.nan))

    @staticmethod
    def of_mean(values: NDArray[Any], blocks: NDArray[Any]) -> "Estimate":
        """The mean of the rows' values."""
        return Estimate.of(means(values, blocks), blocks)

    @staticmethod
    def of_two_samples(values: NDArray[Any]) -> "Estimate":
        """As `of`, where each block is left out of two sets of rows at once."""
        return Estimate(float(values[-1]), values[:-1])

    def __sub__(self, other: "Estimate") -> "Estimate":
        with np.errstate(invalid="ignore"):
            return Estimate(self.value - other.value, self.replicates - other.replicates)

    def gain_over(self, other: "Estimate") -> "Estimate":
        """The share of another loss, of the same rows, that this one saves."""
        with np.errstate(invalid="ignore", divide="ignore"):
            value = 1 - np.divide(self.value, other.value)
            return Estimate(value, 1 - self.replicates / other.replicates, limits=(-math.inf, 1))

    def root(self) -> "Estimate":
        """The square root."""
        return Estimate(self.value**0.5, abs(self.replicates) ** 0.5, limits=(0, math.inf))

    def as_share(self, trials: int) -> "Estimate":
        """The same, with the intervals of a share of this many independent rows."""
        return replace(self, trials=max(trials, 1))

    def within(self, low: float, high: float = math.inf) -> "Estimate":
        """The same, with intervals that stop at these limits."""
        return replace(self, limits=(low, high))

    @property
    def standard_error(self) -> float:
        """NaN with fewer than two blocks."""
        known = self.replicates[np.isfinite(self.replicates)]
        return float(known.std() * math.sqrt(len(known) - 1)) if len(known) > 1 else math.nan

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Student's interval; for a share Wilson's, which does not shrink to a point at 0 or 1."""
        value, error = self.value, self.standard_error
        if math.isinf(value):
            return value, value
        t = _student_quantile(int(np.isfinite(self.replicates).sum()) - 1, 1 - alpha / 2)
        if self.trials is not None:
            spread = value * (1 - value)
            # Correlated rows count for fewer, but chance never makes them count for more.
            pull = t**2 * max(error**2 / spread if spread > 0 else 0, 1 / self.trials)
            reach = math.sqrt(pull * spread + pull**2 / 4)
            low, high = ((value + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
            return float(np.clip(low, 0, value)), float(np.clip(high, value, 1))
        low, high = np.clip([value - t * error, value + t * error], *self.limits)
        return float(low), float(high)

    def side(self, reference: float, alpha: float) -> int:
        """1 if the interval lies above the reference, -1 if below, and else 0."""
        low, high = self.interval(alpha)
        return int(low > reference) - int(high < reference)

    def against(self, other: "Estimate", alpha: float) -> int:
        """As `side`, against a figure from other rows. Newcombe's method joins the intervals."""
        (low, high), (other_low, other_high) = self.interval(alpha), other.interval(alpha)
        gap = float(self.value) - float(other.value)
        if not math.isfinite(gap):
            return int(gap > 0) - int(gap < 0)
        above = gap > math.hypot(self.value - low, other_high - other.value)
        return int(above) - int(-gap > math.hypot(high - self.value, other.value - other_low))
