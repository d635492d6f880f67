"""The confusion matrix of the predictions as given, and whether their classes look swapped."""

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from reliability_jax._numerics.jackknife import Estimate, sums_by_key
from reliability_jax._text import percent
from reliability_jax.studies._assessment.classes import MOST_CLASSES_APART, ByClass
from reliability_jax.studies._assessment.dataset import statistics
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.findings import FALSE_ALARM, Finding, finding
from reliability_jax.studies._assessment.subject import Subject

# The share of a class's rows that must go to another before the two are called swapped.
_MOSTLY = 0.5
_MOST_MATCHED = 2000


def confusion_matrices(subject: Subject) -> xr.Dataset:
    """For each domain and true class, the count and the share of its rows given each class."""
    count = len(subject.classes)
    if subject.task != "classification" or count > MOST_CLASSES_APART:
        return xr.Dataset()
    rows = np.full((len(subject.domains), count, count), np.nan)
    shares = np.full((*rows.shape, 3), np.nan)
    for place, domain in enumerate(subject.domains):
        if not domain.is_labelled:
            continue
        rows[place], labels = 0, subject.raw["label"][domain.rows]
        for label in np.unique(labels[labels < count]).astype(int):
            own = domain.part(labels == label)
            rows[place, label], shares[place, label] = _row_of_matrix(subject, own)
    axes = "domain", "true_class", "predicted_class"
    labels_of_axes = [each.name for each in subject.domains], *[list(subject.classes)] * 2
    return xr.Dataset(
        {"confusion": ((*axes, "statistic"), shares), "confusion_rows": (axes, rows)},
        dict(zip(axes, labels_of_axes, strict=True)),
    )


def _row_of_matrix(subject: Subject, own: Domain) -> tuple[list[float], list[list[float]]]:
    said = subject.raw["predicted"][own.rows].astype(int)
    counts = sums_by_key(said, len(subject.classes), own.blocks)
    with np.errstate(invalid="ignore"):
        shares = counts / counts.sum(axis=0)
    trials = len(np.unique(own.groups))

    def three(values: np.ndarray) -> list[float]:
        return statistics(Estimate.of(values, own.blocks).as_share(trials))

    never = three(np.zeros_like(shares[0]))
    return list(counts[:, -1]), [three(each) if each[-1] else never for each in shares]


def swapped(subject: Subject) -> list[Finding]:
    """A finding, if the predictions would be clearly better under other names for the classes."""
    count = len(subject.classes)
    if not 2 <= count <= _MOST_MATCHED:
        return []
    evidence = _turned_round(subject) if count == 2 else _renamed(subject)
    if not evidence:
        return []
    opening, remedy = (
        "The classes look swapped",
        "the order of the classes, and how labels are coded",
    )
    if subject.task == "confidence":
        opening, remedy = "Right and wrong look swapped", "that 1 stands for a right answer"
    return [
        finding(
            "swapped",
            f"{opening}: {evidence}. A recalibrator that turns the model round only hides this.",
            ["classes_swapped"],
            brief=f"{opening}: {evidence}.",
            remedy=f"Check {remedy}.",
        )
    ]


def _turned_round(subject: Subject) -> str:
    """By the ranking, since a rare class may never be the likeliest either way round."""
    area = ByClass.of(subject.task, 2, subject.raw, subject.every).overall()["auc"]
    if area.side(0.5, FALSE_ALARM) >= 0:
        return ""
    pairs = f"in {percent(1 - area.value)} of pairs"
    if subject.task == "confidence":
        return f"a wrong answer is surer than a right one {pairs}"
    second = subject.classes[1]
    return f"a row of {second!r} gets a lower probability of {second!r} than another {pairs}"


def _renamed(subject: Subject) -> str:
    """Half the rows choose the best names for the model's classes, and the others judge them."""
    count, domain = len(subject.classes), subject.every
    labels, said = (subject.raw[name][domain.rows].astype(int) for name in ("label", "predicted"))
    first = domain.blocks % 2 == 0
    counts = np.bincount((said * count + labels)[first], None, count**2).reshape(count, count)
    # A tie keeps a class's own name.
    names = linear_sum_assignment(counts + np.eye(count) / 2, maximize=True)[1]
    is_right = (names[said] == labels).astype(float)
    # A model that always says one class gains by a new name too, but only up to the constant.
    for rival in (said, np.bincount(labels).argmax()):
        gain = (is_right - (labels == rival))[~first]
        if Estimate.of_mean(gain, domain.blocks[~first]).side(0, FALSE_ALARM) <= 0:
            return ""
    taken = np.bincount(said, names[said] == labels, count) * (names != np.arange(count))
    shares = taken / np.maximum(np.bincount(labels, None, count)[names], 1)
    worst = int(np.argmax(taken * (shares > _MOSTLY)))
    if shares[worst] <= _MOSTLY:
        return ""
    truth, called = subject.classes[names[worst]], subject.classes[worst]
    return f"{percent(shares[worst])} of the rows of {truth!r} are called {called!r}"
