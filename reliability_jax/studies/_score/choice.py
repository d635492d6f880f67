"""Fit the recalibrators, and choose one without a look at the rows that will judge it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from reliability_jax import calibrate, metrics
from reliability_jax._numerics.jackknife import Estimate
from reliability_jax.studies._assessment.figures import simplest_good

# From the simplest up.
_OF_CLASSES: dict[str, Callable[..., Any]] = {
    "temperature": calibrate.temperature,
    "platt": calibrate.platt,
    "isotonic": calibrate.isotonic,
    "histogram": calibrate.histogram,
}
_OF_REALS: dict[str, Callable[..., Any]] = {
    "variance_scaling": calibrate.variance_scaling,
    "quantile": calibrate.quantile,
}
MOST_CURVES = 100


class Choice(NamedTuple):
    """Each recalibrator that could be fitted, the name of the chosen one, and the failures."""

    fits: dict[str, Any]
    chosen: str
    failures: dict[str, str]


def choose(predictive: Any, y: NDArray[Any], blocks: NDArray[Any], classes: int) -> Choice:
    """By two-fold cross-validation: the simplest within a standard error of the best.

    One that rules out an observed label, which the model had allowed, is passed over.
    """
    candidates = _OF_CLASSES if classes else _OF_REALS
    if classes > MOST_CURVES:
        candidates = {"temperature": calibrate.temperature}
    half = blocks % 2 == 0
    fits, failures = {}, {}
    losses = {"raw": np.asarray(_losses(predictive, y, bool(classes)), float)}
    for name, fit in candidates.items():
        whole, *halves = (fit(predictive, y, weights=mask) for mask in (half | ~half, ~half, half))
        if not whole.ok:
            failures[name] = (
                "the rows do not determine it, as when the model is never wrong on them, or no "
                "better than chance"
            )
            continue
        fits[name] = whole
        each = (np.asarray(_losses(own(predictive), y, bool(classes)), float) for own in halves)
        losses[name] = np.where(half, *each)
    allowed = np.isfinite(losses["raw"][1])
    sound = {name: both for name, both in losses.items() if np.isfinite(both[:, allowed]).all()}
    estimates = {name: Estimate.of_mean(both[0], blocks) for name, both in sound.items()}
    return Choice(fits, simplest_good(estimates), failures)


@partial(jax.jit, static_argnums=2)
def _losses(predictive: Any, y: jax.Array, of_classes: bool) -> list[jax.Array]:
    proper: Any = metrics.brier if of_classes else metrics.crps
    return [score(predictive, y, per_row=True) for score in (proper, metrics.nll)]
