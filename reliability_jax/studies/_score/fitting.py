"""From labelled predictions to the calibrator that is saved."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from reliability_jax import conformal
from reliability_jax._catalogue.recalibrators import recalibrators_of
from reliability_jax._errors import InputError
from reliability_jax.io import SavedCalibrator
from reliability_jax.predictive import Quantiles
from reliability_jax.studies._assessment.padding import Padded
from reliability_jax.studies._assessment.shares import Shares
from reliability_jax.studies._compiling import jit_by_size
from reliability_jax.studies._score.choice import Choice
from reliability_jax.studies._score.rows import Rows

_PENALTY, _FREE_RANKS = 0.01, 5
# The first threshold stands for many, and so gets about three quarters of the chance of a mistake.
_CANDIDATES, _COPIES_OF_FIRST = 16, 48
# Doubts are told apart to this many decimals, which float32 holds too.
_DECIMALS = 6


def spread_of(own: Rows, fitting: NDArray[Any]) -> float | None:
    """The standard deviation that point predictions are given: their root mean squared error."""
    if not own.are_points:
        return None
    errors = own.y.astype(float) - np.asarray(own.predictive.mean)
    if not errors[fitting].any():
        raise InputError("the predictions equal the targets. Are they copies of one column?")
    unit = abs(errors[fitting]).max()  # or squares could overflow
    return float(unit * np.sqrt(np.mean((errors[fitting] / unit) ** 2)))


def with_threshold(
    own: Rows,
    calibrating: NDArray[Any],
    choice: Choice,
    names: tuple[str, ...],
    alpha: float,
    score: str | None,
) -> SavedCalibrator:
    """The chosen recalibration, and the conformal threshold of its output."""
    held, parameters = Padded.of(own.predictive, own.y, calibrating), {}
    if fit := choice.fits.get(choice.chosen):
        held = held._replace(predictive=fit(held.predictive))
        parameters = recalibrators_of(own.classes)[choice.chosen].parameters(fit)
    levels = None
    if isinstance(own.predictive, Quantiles):
        score, levels = score or "quantile", tuple(np.asarray(own.predictive.levels).tolist())
    score = score or ("lac" if own.classes else "normalised")
    threshold = _threshold(held, alpha, score, None)
    return SavedCalibrator(
        task=own.task,
        classes=names,
        method=choice.chosen,
        parameters=parameters,
        score=score,
        alpha=float(alpha),
        threshold=float(threshold),
        penalty=_PENALTY,
        free_ranks=_FREE_RANKS,
        precision=threshold.dtype.name,
        levels=levels,
    )


def for_new_shares(
    saved: SavedCalibrator, own: Rows, calibrating: NDArray[Any], shares: Shares
) -> SavedCalibrator:
    """With probabilities and sets for these shares.

    No share is taken for less than its standard error, since a class at 0 would be ruled out.
    """
    least = [max(each.standard_error, 1 / len(own.y)) for each in shares.estimates]
    before, after = shares.before[:, -1], np.maximum(shares.values, least)
    ratios = np.divide(after / after.sum(), before, np.ones_like(before), where=before > 0)
    saved = replace(saved, class_ratios=tuple(ratios.tolist()))
    held = Padded.of(own.predictive, own.y, calibrating)
    held = held._replace(predictive=saved.recalibrated(held.predictive))
    thresholds = np.asarray(_threshold(held, saved.alpha, saved.score, ratios), float)
    return replace(saved, class_thresholds=tuple(thresholds.tolist()))


@partial(jit_by_size, static_argnums=(2,))
def _threshold(held: Padded, alpha: float, score: str, ratios: jax.Array | None) -> jax.Array:
    options: Any = {"score": score, "penalty": _PENALTY, "free_ranks": _FREE_RANKS}
    return conformal.split(
        held.predictive, held.y, alpha=alpha, weights=held.shown, class_ratios=ratios, **options
    ).threshold


def most_doubt(
    doubt: NDArray[Any],
    wrong: NDArray[Any],
    fitting: NDArray[Any],
    testing: NDArray[Any],
    max_error: float,
    certainty: float,
) -> float:
    """Learn then Test: the `fitting` rows propose thresholds, and the `testing` rows try them."""
    candidates = _candidates(doubt[fitting], wrong[fitting], max_error)
    return float(_selected(doubt[testing], wrong[testing], candidates, max_error, certainty))


def _candidates(doubt: NDArray[Any], wrong: NDArray[Any], max_error: float) -> NDArray[np.float64]:
    """From the threshold that is likeliest to pass, up to the last that keeps to the error.

    They lie between the doubts seen, so that no rounding moves a plateau of tied rows across one.
    """
    values, places = np.unique(doubt.round(_DECIMALS), return_inverse=True)
    # The stated chance of an error steadies the count of them.
    kept, errors = (np.bincount(places, each).cumsum() for each in (None, (wrong + doubt) / 2))
    margins = (max_error - errors / kept) * np.sqrt(kept)
    first = int(margins.argmax())
    last = np.flatnonzero(margins >= min(margins[first], 0))[-1]
    between = np.append((values[:-1] + values[1:]) / 2, 1.0)
    rows = np.pad(np.linspace(kept[first], kept[last], _CANDIDATES), (_COPIES_OF_FIRST, 0), "edge")
    return np.asarray(between[kept.searchsorted(rows)])


@partial(jit_by_size, static_argnums=())
def _selected(
    doubt: jax.Array, wrong: jax.Array, candidates: jax.Array, max_error: float, certainty: float
) -> jax.Array:
    rule = conformal.selective(doubt, wrong, candidates, max_error=max_error, certainty=certainty)
    return rule.threshold
