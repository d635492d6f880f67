"""Fit the recalibrators, and choose one without a look at the rows that will judge it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from reliability_jax import metrics
from reliability_jax._catalogue.recalibrators import Recalibrator, recalibrators_of
from reliability_jax._numerics.jackknife import Estimate
from reliability_jax.calibrate import Calibrator
from reliability_jax.predictive import Predictive
from reliability_jax.studies._assessment.classes import MOST_CLASSES_APART
from reliability_jax.studies._assessment.figures import simplest_good
from reliability_jax.studies._assessment.padding import Padded
from reliability_jax.studies._compiling import jit_by_size
from reliability_jax.studies._threads import background

_UNDETERMINED = (
    "the rows do not determine it, as when the model is never wrong on them, or no better than "
    "chance"
)


class Choice(NamedTuple):
    """Each recalibrator that could be fitted, the name of the chosen one, and the failures."""

    fits: dict[str, Calibrator]
    chosen: str
    failures: dict[str, str]


def choose(rows: Padded, blocks: NDArray[Any], classes: int) -> Choice:
    """By two-fold cross-validation: the simplest within a standard error of the best.

    One that rules out an observed label, which the model had allowed, is passed over.
    """
    candidates = recalibrators_of(classes)
    if classes > MOST_CLASSES_APART:
        candidates = {name: each for name, each in candidates.items() if not each.has_curves}
    half = np.resize(blocks % 2 == 0, len(rows.y))

    def losses_of(predictive: Predictive) -> NDArray[np.float64]:
        return np.array([rows.unpadded(x) for x in _losses(predictive, rows.y, classes > 0)])

    def cross_validated(fit: Recalibrator) -> tuple[Calibrator, NDArray[np.float64] | None]:
        masks = rows.shown, rows.shown & ~half, rows.shown & half
        whole, *halves = (_fit(fit, rows.predictive, rows.y, mask) for mask in masks)
        if not whole.ok:
            return whole, None
        each = (losses_of(own(rows.predictive)) for own in halves)
        return whole, np.where(half[rows.shown], *each)

    with background(2) as start:
        tried = {name: start(cross_validated, fit) for name, fit in candidates.items()}
        fits, failures, losses = {}, {}, {"raw": losses_of(rows.predictive)}
        for name, job in tried.items():
            whole, held_out = job.result()
            if held_out is None:
                failures[name] = _UNDETERMINED
            else:
                fits[name], losses[name] = whole, held_out
    allowed = np.isfinite(losses["raw"][1])
    sound = {name: both for name, both in losses.items() if np.isfinite(both[:, allowed]).all()}
    estimates = {name: Estimate.of_mean(both[0], blocks) for name, both in sound.items()}
    return Choice(fits, simplest_good(estimates), failures)


@partial(jit_by_size, static_argnums=(0,))
def _fit(fit: Recalibrator, predictive: Predictive, y: jax.Array, mask: jax.Array) -> Calibrator:
    return fit(predictive, y, weights=mask)


@partial(jit_by_size, static_argnums=(2,))
def _losses(predictive: Predictive, y: jax.Array, of_classes: bool) -> list[jax.Array]:
    proper = metrics.brier if of_classes else metrics.crps
    return [proper(predictive, y, per_row=True), metrics.nll(predictive, y, per_row=True)]
