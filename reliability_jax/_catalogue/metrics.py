"""The figures of a report. To add one, add its record to `METRICS`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import reliability_jax as rj
from reliability_jax._text import number

if TYPE_CHECKING:
    from jax import Array
    from xarray import Dataset

STATISTICS = ("value", "lower", "upper")
# What an estimate of the error without labels can rest on.
ASSUMPTIONS = {
    "confidence": "its uncertainty is as honest as before",
    "class_shares": "only the class shares changed",
    "inputs": "only the inputs moved",
}


class Rows(NamedTuple):
    """What a score may read. The last two are of the top label, and NaN for real targets."""

    predictive: rj.Predictive
    y: Array
    uncertainty: rj.Uncertainty
    confidence: Array
    correct: Array


@dataclass(frozen=True, eq=False)
class Metric:
    """How a figure is computed and shown. It has at most one of the four `of_` fields.

    Attributes:
        name: In files and in requirements. Two records may share it, if their `targets` differ.
        title, meaning: Its heading, and its entry in the glossary.
        of_rows, of_regions: A value for each row, from the predictions or their regions.
        of_calibration: The figure, from `(probabilities, outcomes, weights=)` for classes, and
            from `(PIT values, weights=)` for real targets.
        of_shift: The column of uncertainties that is to tell a domain from ID.
        average: Of the rows' values: "share" for 0 and 1, "root" for the root of the mean,
            "bounded" for the mean of the finite ones, and "part" for a share of those.
        limits: Where its interval stops.
        units: The power of the target's unit in a row's value; or "nats", for a log density.
        is_proper: It is always finite, and no single row rules it, so choices are made by it.
        only_audit: Bare predictions do not give it.
        only_raw: It rests on a ranking, which recalibration keeps.
        needs_labels: Rows without targets do not give it.
        of_answers: It judges the likeliest class or the mean, which a recalibrator can change. A
            bound on it holds for the predictions as given, too.
        by_slice: It is also given for each class, group and range of predictions.
        table: Its place on the page.
        pictures: Where it is drawn: in the "overview", or the comparison of "audit" or "score".
        mark: Where a picture has a dashed line, given alpha.
        printed, short: The treatments whose figure the command prints, and a shorter title.
    """

    name: str
    title: str
    meaning: str
    targets: Literal["classes", "reals", "any"] = "any"
    of_rows: Callable[[Rows], Array] | None = None
    of_regions: Callable[[rj.conformal.Sets | rj.conformal.Intervals, Array], Array] | None = None
    of_calibration: Callable[..., Array] | None = None
    of_shift: str | None = None
    average: Literal["mean", "share", "root", "bounded", "part"] = "mean"
    limits: tuple[float, float] = (0, math.inf)
    units: int | Literal["nats"] = 0
    is_proper: bool = False
    only_audit: bool = False
    only_raw: bool = False
    needs_labels: bool = True
    of_answers: bool = False
    by_slice: bool = False
    form: Literal["number", "percent", "decimals"] = "number"
    table: Literal["answers", "scores", "regions", "uncertainty"] = "scores"
    pictures: tuple[str, ...] = ()
    mark: Callable[[float], float] | None = None
    printed: tuple[str, ...] = ()
    short: str = ""

    def shown(self, value: float) -> str:
        """As text, which is empty for NaN."""
        if math.isnan(value):
            return ""
        forms = {"percent": f"{value:.1%}", "decimals": f"{value:.3f}", "number": number(value)}
        return forms[self.form]


def task_of(classes: int) -> str:
    """Real targets have no classes."""
    return "classification" if classes else "regression"


def metrics_of(task: str) -> dict[str, Metric]:
    """By name, those that apply to "regression", or to a task with classes."""
    targets = "reals" if task == "regression" else "classes"
    return {metric.name: metric for metric in METRICS if metric.targets in (targets, "any")}


def metrics_in(result: Dataset) -> dict[str, Metric]:
    """Those that a result of `audit` or `score` has."""
    return {k: metric for k, metric in metrics_of(result.attrs["task"]).items() if k in result}


def proper_score(task: str) -> Metric:
    """The one that choices are made by."""
    return next(metric for metric in metrics_of(task).values() if metric.is_proper)


def _nll(rows: Rows) -> Array:
    return rj.metrics.nll(rows.predictive, rows.y, per_row=True)


def _is_whole(regions: rj.conformal.Sets | rj.conformal.Intervals, y: Array) -> Array:
    most = regions.members.shape[-1] if isinstance(regions, rj.conformal.Sets) else math.inf
    return regions.size == most


def _ece(*columns: Array, weights: Array) -> Array:
    if len(columns) == 1:
        return rj.metrics.quantile_calibration_error(columns[0], weights=weights)
    return rj.metrics.ece(*columns, weights=weights)


_SIGNED = -math.inf, math.inf
_NLL = "The mean negative log probability (NLL) of what happened. Lower is better."
_AURC = "The error of the surest rows, averaged over every share kept. Lower is better."
_CONSTANT = "That of the best guess that is the same for every row."
_ESTIMATED = (
    "The error as estimated without labels: the highest that any assumption gives, among those "
    "that the rows do not refute. None of them allows for a changed relation to the target."
)
_OF_CLASSES = "For two classes it is the second one's, and for more the mean over the classes."

# In the order of the page. Those with no `of_` field need more than the rows' own predictions,
# and come from `studies/_assessment`.
# fmt: off
METRICS = [
    Metric(
        "error", "error rate", "The share of rows whose likeliest class is wrong.", "classes",
        of_rows=lambda rows: 1 - rows.correct,
        average="share", form="percent", pictures=("overview",), printed=("raw",),
        of_answers=True, by_slice=True, table="answers",
    ),
    Metric(
        "error", "RMSE", "The root mean squared error, in the target's units.", "reals",
        of_rows=lambda rows: (rows.y - rows.predictive.mean) ** 2,
        average="root", units=2, pictures=("overview",), printed=("raw",),
        of_answers=True, by_slice=True, table="answers",
    ),
    Metric(
        "constant_error", "constant's error rate", _CONSTANT, "classes",
        average="share", form="percent", only_raw=True, table="answers",
    ),
    Metric(
        "constant_error", "constant's RMSE", _CONSTANT, "reals",
        average="root", only_raw=True, table="answers",
    ),
    Metric(
        "precision", "precision",
        f"Of the rows that are said to be of a class, the share that are. {_OF_CLASSES}", "classes",
        limits=(0, 1), form="percent", of_answers=True, by_slice=True, table="answers",
    ),
    Metric(
        "recall", "recall",
        f"Of the rows that are of a class, the share that are said to be. {_OF_CLASSES}", "classes",
        limits=(0, 1), form="percent", of_answers=True, by_slice=True, table="answers",
    ),
    Metric(
        "auc", "AUC",
        "The chance that a row of a class gets a higher probability of it than another row does. "
        f"0.5 is guessing. {_OF_CLASSES}", "classes",
        limits=(0, 1), form="decimals", only_raw=True, by_slice=True, table="answers",
    ),
    Metric(
        "estimated_error", "estimated error rate", _ESTIMATED, "classes", limits=(0, 1),
        form="percent", needs_labels=False, table="answers", printed=("recalibrated",),
        short="estimated error", of_answers=True, pictures=("overview",),
    ),
    Metric(
        "estimated_error", "estimated RMSE", _ESTIMATED, "reals",
        needs_labels=False, table="answers", printed=("recalibrated",),
        of_answers=True, pictures=("overview",),
    ),
    Metric(
        "accepted", "share accepted", "The share of rows that are sure enough to be answered.",
        "classes", average="share", form="percent", needs_labels=False, by_slice=True,
        table="answers", printed=("recalibrated",), short="accepted",
    ),
    Metric(
        "accepted_error", "error rate if accepted", "The error rate among those rows.", "classes",
        average="part", form="percent", by_slice=True, table="answers",
    ),
    Metric("nll", "log loss", _NLL, "classes", _nll, pictures=("score",)),
    Metric(
        "nll", "log loss", _NLL, "reals", _nll, limits=_SIGNED, units="nats", pictures=("score",),
    ),
    Metric(
        "brier", "Brier score",
        "The squared error of the probabilities. Lower is better. It sums over the classes, so for "
        "two it is twice scikit-learn's.", "classes",
        of_rows=lambda rows: rj.metrics.brier(rows.predictive, rows.y, per_row=True),
        is_proper=True, pictures=("audit", "score"),
    ),
    Metric(
        "crps", "CRPS", "Like an absolute error, but for the whole distribution. Lower is better.",
        "reals", of_rows=lambda rows: rj.metrics.crps(rows.predictive, rows.y, per_row=True),
        units=1, is_proper=True, pictures=("audit", "score"),
    ),
    Metric("constant_score", "constant's Brier score", _CONSTANT, "classes", only_raw=True),
    Metric("constant_score", "constant's CRPS", _CONSTANT, "reals", only_raw=True),
    Metric(
        "skill", "skill",
        "The share of the constant guess's score that the model saves. 1 is perfect, and 0 is no "
        "better than that guess.", limits=(-math.inf, 1), form="decimals",
    ),
    Metric(
        "ece", "calibration error",
        "The mean gap between stated and observed frequencies. Chance alone keeps it above 0.",
        of_calibration=_ece, limits=(0, 1), form="decimals",
        pictures=("audit", "score"), printed=("raw", "recalibrated"), short="calib. error",
    ),
    Metric(
        "calibration_p_value", "p, if calibrated",
        "How often a calibrated model would show so large a gap. A small p is evidence against it.",
        form="decimals",
    ),
    Metric(
        "overconfidence", "overconfidence", "The mean confidence, less the share that is right.",
        "classes", of_rows=lambda rows: rows.confidence - rows.correct,
        limits=_SIGNED, form="decimals",
    ),
    Metric(
        "coverage", "coverage", "The share of sets or intervals that hold the truth.",
        of_regions=lambda regions, y: regions.contains(y),
        average="share", form="percent", table="regions", by_slice=True,
        pictures=("overview",), mark=lambda alpha: 1 - alpha, printed=("conformal", "weighted"),
    ),
    Metric(
        "width", "set size", "The mean number of classes in a set.", "classes",
        of_regions=lambda regions, y: regions.size,
        average="bounded", table="regions", pictures=("overview",), printed=("conformal",),
        needs_labels=False, by_slice=True,
    ),
    Metric(
        "width", "width", "The mean width of the bounded intervals, in the target's units.",
        "reals", of_regions=lambda regions, y: regions.size, units=1,
        average="bounded", table="regions", pictures=("overview",), printed=("conformal",),
        needs_labels=False, by_slice=True,
    ),
    Metric(
        "whole", "uninformative", "The share of regions that hold every class, or every number.",
        of_regions=_is_whole, average="share", form="percent", table="regions", needs_labels=False,
    ),
    Metric(
        "aleatoric", "noise in the data",
        "Aleatoric uncertainty, which more data would leave: an entropy, or a variance.",
        of_rows=lambda rows: rows.uncertainty.aleatoric,
        units=2, only_audit=True, table="uncertainty", needs_labels=False,
    ),
    Metric(
        "epistemic", "lack of data",
        "Epistemic uncertainty, which more data would remove, as the method sees it.",
        of_rows=lambda rows: rows.uncertainty.epistemic,
        units=2, only_audit=True, table="uncertainty", needs_labels=False,
    ),
    Metric(
        "auroc", "notices the shift",
        "The chance that the model is less sure of a shifted row than of a familiar one. 0.5 is no "
        "warning.",
        of_shift="total", limits=(0, 1), only_raw=True, table="uncertainty", needs_labels=False,
        pictures=("overview", "audit"), mark=lambda alpha: 0.5,
    ),
    Metric(
        "epistemic_auroc", "by lack of data", "The same, by epistemic uncertainty alone.",
        of_shift="epistemic_rank", limits=(0, 1), needs_labels=False,
        only_audit=True, only_raw=True, table="uncertainty",
    ),
    Metric(
        "aurc", "error when deferring", _AURC, "classes",
        only_raw=True, form="percent", table="uncertainty",
    ),
    Metric("aurc", "error when deferring", _AURC, "reals", only_raw=True, table="uncertainty"),
]
# fmt: on
NAMES = tuple(dict.fromkeys(metric.name for metric in METRICS))
