"""The best ridge for a spectrum, found on the host from values of the risk alone.

`risk.optimal_ridge` searches under `jit`, on the risk's slope, and gives more digits and gradients.
This search reuses the program of the means, which a study needs anyway. With `optimal_ridge` in its
place, a study takes more than twice the processor time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

# In the log of the ridge: the step where the risk can turn twice, and the steps beyond that range.
_STEP, _BEYOND = 1.2, np.array([2, 7, 14, 21])
# A search ends when a parabola through points this near would move the ridge by this little.
_NEAR, _SETTLED = 0.05, 1e-4
_MOST_STEPS = 40
_LEAST_GAIN = {"float64": 1e-9, "float32": 1e-5}


def scanned_ridges(spectrum: Values, n: Values, guesses: Values) -> Values:
    """0, and penalties round the eigenvalues of X'X and round the `guesses` of the optimum."""
    positive = spectrum[spectrum > 0].astype(float)
    ends = [positive[: n.max()][-1] / 2, n.max() * positive[0] + positive.sum()]
    low, high = np.log(np.percentile(np.r_[ends, guesses[guesses > 0]], [0, 100]))
    inside = np.linspace(low, high, 2 + int((high - low) / _STEP))
    return np.append(0, np.exp(np.r_[low - _BEYOND[::-1], inside, high + _BEYOND]))


def best_ridge(risk_at: Callable[[Values], Values], ridges: Values, risks: Values) -> Values:
    """For each cell, from its `risks` at the rising `ridges`, which have the first axis.

    It is 0 or +inf if no other ridge gains anything on that end of the scan, and NaN if the least
    risk has an unknown neighbour.
    """
    at_zero, at_top, gain = risks[0], risks[-1], 1 + _LEAST_GAIN[risks.dtype.name]
    level = 1 + 4 * float(np.finfo(risks.dtype).eps)
    y = np.log(ridges[1:]).reshape(-1, *[1] * at_zero.ndim)
    y, risks = np.broadcast_to(y, risks[1:].shape), risks[1:].astype(float)
    for _ in range(_MOST_STEPS):
        place = np.argsort(risks, axis=0)[0]  # NaN goes last
        three = np.clip([place - 1, place, place + 1], 0, len(risks) - 1)
        bracket, (left, least, right) = (np.take_along_axis(v, three, 0) for v in (y, risks))
        trial, settled = _next_try(y, risks, *bracket)
        settled |= np.maximum(left, right) <= level * least
        cases = [at_zero <= gain * least, at_top <= gain * least, np.isnan(left + right), settled]
        if np.any(cases, axis=0).all():
            break
        y = np.concatenate([y, trial[None]])
        risks = np.concatenate([risks, risk_at(np.exp(trial))[None]])
        order = np.argsort(y, axis=0)
        y, risks = (np.take_along_axis(values, order, 0) for values in (y, risks))
    return np.select(cases, [0, np.inf, np.nan, np.exp(bracket[1])], np.nan)


def _next_try(
    y: Values, risks: Values, left: Values, middle: Values, right: Values
) -> tuple[Values, Values]:
    """The vertex of the parabola through the three points nearest the least, if it is of use."""
    nearest = np.argsort(abs(y - middle), axis=0)[:3]
    (a, b, c), (at_a, at_b, at_c) = (np.take_along_axis(v, nearest, 0) for v in (y, risks))
    with np.errstate(all="ignore"):
        slope = (at_b - at_a) / (b - a)
        bend = ((at_c - at_a) / (c - a) - slope) / (c - b)
        move = np.where(bend > 0, (b - a - slope / bend) / 2, np.nan)
    # Between two points that are very close, rounding would choose the side of the minimum.
    usable = (left < middle + move) & (middle + move < right) & (abs(move) > _SETTLED)
    farther = np.where(middle - left > right - middle, left, right)
    settled = ((abs(move) <= _SETTLED) & (abs(c - a) < _NEAR)) | (right - left < 5 * _SETTLED)
    return middle + np.where(usable, move, (farther - middle) / 3), settled
