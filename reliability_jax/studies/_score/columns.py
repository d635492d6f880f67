"""The row scores of saved predictions under each treatment, for all their files in a row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reliability_jax._catalogue.metrics import METRICS
from reliability_jax.io import SavedCalibrator
from reliability_jax.predictive import Predictive, Quantiles
from reliability_jax.studies._assessment.classes import MOST_CLASSES_APART
from reliability_jax.studies._assessment.constant import constant_columns
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.figures import MOST_SORTED
from reliability_jax.studies._assessment.findings import HARMLESS
from reliability_jax.studies._assessment.padding import Padded
from reliability_jax.studies._assessment.rows import Columns, Scores, region_scores, row_scores
from reliability_jax.studies._score import narrow
from reliability_jax.studies._score.rows import Rows

_LEFT_OUT = {metric.name for metric in METRICS if metric.only_audit}


class Scorer:
    """It pads the files' rows once, for every treatment."""

    def __init__(self, sets: Sequence[Rows], alpha: float) -> None:
        self.sets, self.alpha, self.task = sets, alpha, sets[0].task
        self.padded = [Padded.of(rows.predictive, rows.y) for rows in sets]
        self.origin = np.concatenate([rows.origin for rows in sets])

    def raw(self) -> Columns:
        """With the losses of the constant guess, and what ranks the classes."""
        own, columns = self.sets[0], self.after(lambda predictive: predictive)
        y = np.concatenate([rows.y for rows in self.sets])
        y = y if own.classes else y + self.origin
        columns |= constant_columns(self.task, own.classes, y[: len(own.y)], y)
        if isinstance(own.predictive, Quantiles):
            levels = np.asarray(own.predictive.levels, float)
            columns["stated"] = _at_stated_levels(columns["stated"], levels)
        if 0 < own.classes <= MOST_CLASSES_APART:
            columns["log_probs"] = np.concatenate([r.predictive.log_probs for r in self.sets])
        return columns

    def after(self, mend: Callable[[Predictive], Predictive]) -> Columns:
        """Of recalibrated predictions."""
        scores = [row_scores(mend(r.predictive), r.y, self.alpha, self.task) for r in self.padded]
        columns = self._joined(scores)
        if self.task == "regression":
            columns["predicted"] += self.origin
        return columns

    @property
    def has_ties(self) -> bool:
        """Whether targets often equal one of their stated quantiles."""
        own = self.sets[0]
        if not (isinstance(own.predictive, Quantiles) and own.is_labelled):
            return False
        tied = (np.asarray(own.predictive.values) == own.y[:, None]).any(axis=1)
        return bool(tied.mean() > HARMLESS)

    def regions(self, saved: SavedCalibrator) -> Columns:
        """Through the saved form, so that the report describes the very thing that is shipped."""
        return self._joined([region_scores(saved(r.predictive).regions, r.y) for r in self.padded])

    def untie(self, total: NDArray[Any], domains: Sequence[Domain]) -> None:
        """Put finer keys in place of the uncertainties of the rows that are ranked."""
        ranked, first = np.unique(np.concatenate([each.rows[:MOST_SORTED] for each in domains])), 0
        for own in self.sets:
            rows = ranked[(ranked >= first) & (ranked < first + len(own.y))]
            total[rows] = narrow.ranking_keys(own.predictive, own.task, total[rows], rows - first)
            first += len(own.y)

    def _joined(self, parts: Sequence[Scores]) -> Columns:
        names = [name for name in parts[0] if name not in _LEFT_OUT]
        both = list(zip(self.padded, parts, strict=True))
        return {k: np.concatenate([rows.unpadded(part[k]) for rows, part in both]) for k in names}


def _at_stated_levels(pit: NDArray[Any], levels: NDArray[Any]) -> NDArray[np.float64]:
    """Anywhere between the same two levels, since what fills the gaps is not the model's word."""
    edges = np.r_[0, levels, 1]
    places = levels.searchsorted(pit)
    return np.asarray(np.random.default_rng(0).uniform(edges[places], edges[places + 1]))


def acceptance(columns: Columns, most_doubt: float) -> Columns:
    """Which rows are sure enough to be answered, and the errors of those."""
    accepted = columns["expected"] <= most_doubt
    errors = np.where(accepted, columns["error"], np.nan)
    return {"accepted": accepted.astype(float), "accepted_error": errors}
