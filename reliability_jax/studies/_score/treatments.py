"""The treatments that a score compares: fitted to its rows, or those of a saved calibrator."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics.jackknife import BLOCKS
from reliability_jax._text import argument, number
from reliability_jax.io import SavedCalibrator
from reliability_jax.predictive import dtype_of
from reliability_jax.studies._assessment.classes import MOST_CLASSES_APART
from reliability_jax.studies._assessment.domains import Domain, deal
from reliability_jax.studies._assessment.findings import too_few
from reliability_jax.studies._assessment.padding import Padded
from reliability_jax.studies._assessment.rows import Columns
from reliability_jax.studies._assessment.shares import estimated_shares
from reliability_jax.studies._score import fitting as fit
from reliability_jax.studies._score import narrow
from reliability_jax.studies._score.choice import choose
from reliability_jax.studies._score.columns import Scorer, acceptance
from reliability_jax.studies._score.rows import Rows, list_domains

CORRECTIONS = ("corrected", "weighted")


class Settings(NamedTuple):
    """As in `score`."""

    classes: tuple[str, ...]
    alpha: float
    score: str | None
    max_error: float | None
    certainty: float
    label_shift: bool


@dataclass
class Treated:
    """The calibrator that is shipped, and the row scores of every treatment."""

    saved: SavedCalibrator
    scorer: Scorer
    columns: dict[str, Columns]
    domains: list[Domain]
    failures: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def precision(self) -> str:
        """That of the predictions, which a saved calibrator need not share."""
        return dtype_of(self.scorer.sets[0].predictive).name


def fitted(random: np.random.Generator, sets: Sequence[Rows], settings: Settings) -> Treated:
    """Two fifths of the rows fit and choose, one sets the threshold, and the rest are ID."""
    # Drawn freely, as the conformal guarantee needs.
    parts = deal(random, sets[0].groups, np.zeros_like(sets[0].groups), 5)
    fitting, calibrating = np.flatnonzero(parts < 2), np.flatnonzero(parts == 2)
    spread = fit.spread_of(sets[0], fitting)
    own, *_ = sets = [rows.with_spread(spread) for rows in sets]

    halves = deal(random, own.groups[fitting], own.strata[fitting], BLOCKS)
    choice = choose(Padded.of(own.predictive, own.y, fitting), halves, own.classes)
    saved = fit.with_threshold(own, calibrating, choice, *settings[:3])
    scorer = Scorer(sets, settings.alpha)
    columns = {"raw": scorer.raw(), **{k: scorer.after(mend) for k, mend in choice.fits.items()}}
    columns["conformal"] = scorer.regions(saved)
    domains = list_domains(random, sets, parts > 2)
    treated = Treated(replace(saved, spread=spread), scorer, columns, domains, choice.failures)

    treated.warnings += too_few(len(calibrating), settings.alpha)
    treated.notes.append(
        f"{len(fitting):,} rows fit and choose the recalibration, {len(calibrating):,} set the "
        f"conformal threshold ({saved.score}), and the other {len(domains[0].rows):,} judge both."
    )
    if spread is not None:
        treated.notes.append(
            f"The predictions have no spread, so each is given the standard deviation "
            f"{number(spread)}, their RMSE on the first of those rows."
        )
    if saved.precision == "float32" and "isotonic" in choice.fits:
        treated.notes += narrow.tie_notes(own.predictive)
    if settings.max_error is not None:
        distinct = domains[1].distinct()
        _add_acceptance(treated, fitting, distinct[parts[distinct] >= 2], settings)
    if len(sets) > 1 and own.task == "classification":
        _add_corrections(treated, own, calibrating, settings.label_shift)
    return treated


def _add_acceptance(
    treated: Treated, fitting: np.ndarray, testing: np.ndarray, settings: Settings
) -> None:
    shipped, asked = treated.columns[treated.saved.method], settings.max_error or 0.0
    rows = shipped["expected"], shipped["error"], fitting, testing
    most = fit.most_doubt(*rows, asked, settings.certainty)
    shipped |= acceptance(shipped, most)
    treated.saved = replace(
        treated.saved, max_error=float(asked), certainty=float(settings.certainty), most_doubt=most
    )
    treated.notes.append(
        f"{len(testing):,} unrelated rows, of those that did not fit the recalibration, test which "
        "answers can be accepted."
    )


def _add_corrections(treated: Treated, own: Rows, calibrating: np.ndarray, asked: bool) -> None:
    """For the test rows' class shares, if that was asked for or they have clearly moved."""
    _, every, test = treated.domains
    shares = estimated_shares(treated.columns["raw"], every, test)
    if asked and shares is None:
        raise InputError(
            f"{argument('label_shift', True)} needs the test file's class shares, which cannot be "
            f"estimated: the model tells the classes apart too little for so few rows, or there "
            f"are more than {MOST_CLASSES_APART} classes"
        )
    if shares is None or not (asked or shares.moved(1)):
        return
    corrected = fit.for_new_shares(treated.saved, own, calibrating, shares)
    treated.columns["corrected"] = treated.scorer.after(corrected.recalibrated)
    treated.columns["weighted"] = treated.scorer.regions(corrected)
    treated.saved = corrected if asked else treated.saved


def treatment_of(saved: SavedCalibrator) -> str:
    """The name under which a report lists its predictions."""
    return saved.method if saved.class_ratios is None else "corrected"


def applied(random: np.random.Generator, sets: Sequence[Rows], saved: SavedCalibrator) -> Treated:
    """Nothing is fitted, so every row is ID."""
    if sets[0].are_points != (saved.spread is not None):
        kind = "without" if saved.spread else "with"
        raise InputError(f"this calibrator is for predictions {kind} a spread, unlike these")
    sets = [rows.with_spread(saved.spread) for rows in sets]
    scorer = Scorer(sets, saved.alpha)
    columns = {"raw": scorer.raw(), "conformal": scorer.regions(saved)}
    if (shipped := treatment_of(saved)) != "raw":
        columns[shipped] = scorer.after(saved.recalibrated)
    if saved.most_doubt is not None:
        columns[shipped] |= acceptance(columns[shipped], saved.most_doubt)
    domains = list_domains(random, sets, np.ones(len(sets[0].y), bool))
    note = "A saved calibrator is judged on all the rows, and nothing is fitted."
    return Treated(saved, scorer, columns, domains, notes=[note])
