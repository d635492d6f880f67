"""The classes, groups and ranges of predictions that rows fall into, and the figures of each."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from reliability_jax._catalogue.metrics import metrics_of
from reliability_jax._errors import InputError
from reliability_jax._inputs.names import MISSING, as_text
from reliability_jax._numerics.jackknife import Estimate
from reliability_jax._text import argument
from reliability_jax.studies._assessment.classes import ByClass
from reliability_jax.studies._assessment.dataset import statistics
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.figures import averages
from reliability_jax.studies._assessment.subject import Subject

MOST_GROUPS = 200
_RANGES, _FEW_NUMBERS, _FEW_CODES = 5, 12, 30
# The AUC of a group takes a sort for each class.
_MOST_RANKED_CLASSES = 10


class Way(NamedTuple):
    """One way to part the rows. `kind` is "class", "group" or "range".

    Attributes:
        codes: For each row, the place of its slice among the `names`; or -1, if it is in none.
    """

    kind: str
    names: list[str]
    codes: NDArray[np.int64]

    def parts(self, domain: Domain) -> Iterator[tuple[int, Domain]]:
        """The code and the rows of each slice that has some in this domain."""
        codes = self.codes[domain.rows]
        order = np.argsort(codes, kind="stable")
        ends = codes[order].searchsorted(np.arange(len(self.names) + 1))
        for code, (start, end) in enumerate(pairwise(ends)):
            if end > start:
                yield code, domain.part(order[start:end])


def as_groups(columns: pd.DataFrame) -> pd.DataFrame:
    """As text. Measurements are cut into fifths, but not categories or a few whole numbers."""
    groups = {}
    for name, given in columns.items():
        column = given.astype(object).mask(given.astype(object) == MISSING)
        numbers, present = pd.to_numeric(column, errors="coerce").astype(float), column.notna()
        most = _FEW_NUMBERS if (numbers % 1).any() else _FEW_CODES
        is_measured = np.isfinite(numbers[present]).all() and given.dtype != "category"
        if is_measured and numbers.nunique() > most:
            names, codes = _ranges(numbers[present].to_numpy(), numbers.fillna(0).to_numpy())
            column = pd.Series(np.array(names, object)[codes], column.index).where(present)
        groups[str(name)] = as_text(column).fillna(MISSING)
    if (count := sum(column.nunique() for column in groups.values())) > MOST_GROUPS:
        raise InputError(
            f"{argument('slices')} makes {count:,} groups; the limit is {MOST_GROUPS}. Name "
            "columns with fewer values"
        )
    return pd.DataFrame(groups, columns.index)


def ways_of(subject: Subject) -> list[Way]:
    """By true class, by each column of groups, and by fifths of the prediction or confidence."""
    ways = []
    if subject.task == "classification":
        labels = subject.raw["label"].astype(int)
        names = [f"class {name}" for name in subject.classes]
        ways.append(Way("class", names, np.where(labels < len(names), labels, -1)))
    for name, column in subject.groups.items():
        codes, values = pd.factorize(column, sort=True)
        ways.append(Way("group", [f"{name} = {value}" for value in values], codes))
    if subject.task == "regression":
        what, stated = "predictions", subject.raw["predicted"]
    else:
        what, stated = "confidences", 1 - subject.shipped["expected"]
    names, codes = _ranges(stated[subject.familiar.rows], stated)
    if len(names) > 1:
        ways.append(Way("range", [f"{what} {name}" for name in names], codes))
    return ways


def _ranges(known: NDArray[Any], values: NDArray[Any]) -> tuple[list[str], NDArray[np.int64]]:
    """Fifths of the known values, or fewer parts where they tie. Edges are as they are printed."""
    edges = np.quantile(known, np.arange(1, _RANGES) / _RANGES)
    # Many rows at the largest value are a range of their own.
    edges = np.unique(edges.clip(max=known.max(where=known < known.max(), initial=known.min())))
    gap = np.diff(np.unique(np.r_[known.min(), edges, known.max()])).min(initial=np.inf)
    # The fewest digits that move no edge by a tenth of the way to the next.
    for digits in range(3, 16):
        texts = [f"{float(f'{edge:.{digits}g}'):.15g}" for edge in edges]
        if np.all(abs(np.array(texts, float) - edges) < gap / 10):
            break
    texts = [text for text in dict.fromkeys(texts) if float(text) < known.max()]
    if not texts:
        return ["of any size"], np.zeros(len(values), int)
    middle = [f"{low} to {high}" for low, high in pairwise(texts)]
    names = [f"up to {texts[0]}", *middle, f"above {texts[-1]}"]
    return names, np.array(texts, float).searchsorted(values)


def slice_figures(subject: Subject, ways: list[Way]) -> xr.Dataset:
    """`slice_rows`, and `slice_error` and so on as `(domain, slice, treatment, statistic)`."""
    names = [name for way in ways for name in way.names]
    treatments = list(subject.treatments)
    rows = np.zeros((len(subject.domains), len(names)), int)
    found: dict[str, NDArray[Any]] = {}
    for place, domain in enumerate(subject.domains):
        first = 0
        for way in ways:
            if domain.is_labelled or way.kind != "class":
                parts = dict(way.parts(domain))
                rows[place, [first + code for code in parts]] = [
                    len(p.rows) for p in parts.values()
                ]
                for code, treatment, figures in _figures(subject, way, domain, parts):
                    for name, estimate in figures.items():
                        if name not in found:
                            found[name] = np.full((*rows.shape, len(treatments), 3), np.nan)
                        cell = place, first + code, treatments.index(treatment)
                        found[name][cell] = statistics(estimate)
            first += len(way.names)
    axes = "domain", "slice", "treatment", "statistic"
    variables: dict[str, Any] = {f"slice_{name}": (axes, values) for name, values in found.items()}
    labels = [domain.name for domain in subject.domains], names, treatments
    coordinates: dict[str, Any] = dict(zip(axes, labels, strict=False))
    coordinates["slice_kind"] = "slice", [way.kind for way in ways for _ in way.names]
    return xr.Dataset(variables | {"slice_rows": (axes[:2], rows)}, coordinates)


def _figures(
    subject: Subject, way: Way, domain: Domain, parts: dict[int, Domain]
) -> Iterator[tuple[int, str, dict[str, Estimate]]]:
    wanted = [metric for metric in metrics_of(subject.task).values() if metric.by_slice]
    count = len(subject.classes)
    for treatment, columns in subject.treatments.items():
        if not domain.is_judged_under(treatment, subject.corrections):
            continue
        of_classes = bool(count) and domain.is_labelled and "predicted" in columns
        if of_classes and way.kind == "class":
            by_class = ByClass.of(subject.task, count, columns, domain)
            yield from ((code, treatment, by_class.of_class(code)) for code in range(count))
        ranks = count <= _MOST_RANKED_CLASSES
        of_group = {k: v for k, v in columns.items() if k != "log_probs" or ranks}
        for code, part in parts.items():
            figures = averages(wanted, columns, part)
            if of_classes and way.kind == "group":
                figures |= ByClass.of(subject.task, count, of_group, part).overall()
            yield code, treatment, figures
