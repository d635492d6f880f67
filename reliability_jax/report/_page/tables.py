"""The page's tables, as text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from reliability_jax._catalogue.metrics import ASSUMPTIONS, Metric, metrics_in
from reliability_jax.report._page.words import shown

_MOST_ROWS, _MOST_SLICES, _MOST_IN_MATRIX = 10, 60, 12


class Row(NamedTuple):
    """Words, then figures with their intervals."""

    labels: list[str]
    cells: list[tuple[str, str]]
    chosen: bool = False


class Table(NamedTuple):
    """`labels` and `headers` stand over a row's labels and cells."""

    title: str
    labels: list[str]
    headers: list[str]
    rows: list[Row]


def domain_tables(result: xr.Dataset, domain: str) -> list[Table]:
    """Every figure of one domain."""
    own = result.sel(domain=domain)
    titles = {
        "answers": "Its answers",
        "scores": "Scores and calibration",
        "regions": "Intervals" if own.attrs["task"] == "regression" else "Sets",
        "uncertainty": "Uncertainty",
    }
    known = [each for name, each in metrics_in(own).items() if own[name].notnull().any()]
    figures = [
        _figures(own, title, metrics)
        for table, title in titles.items()
        if (metrics := [metric for metric in known if metric.table == table])
    ]
    moved = _moved(own, "column", "The columns"), _moved(own, "output", "The predictions")
    tables = [_errors_if(own), _shares(own), *moved, _confusion(own), _slices(own), *figures]
    return [table for table in tables if table and table.rows]


def _figures(own: xr.Dataset, title: str, metrics: list[Metric]) -> Table:
    of_audit, rows = own.attrs["study"] == "audit", []
    chosen = own.attrs["model" if of_audit else "recalibration"]
    values = own[[each.name for each in metrics]].to_array().transpose("model", "treatment", ...)
    for method, of_method in zip(own["model"].values.tolist(), values.values, strict=True):
        if method in own.attrs["failures"]:
            rows.append(Row([shown("model", method), "failed"], [("", "")] * len(metrics)))
        for treatment, figures in zip(own["treatment"].values.tolist(), of_method, strict=True):
            cells = [_cell(each, three) for each, three in zip(metrics, figures, strict=True)]
            labels = [*[shown("model", method)] * of_audit, shown("treatment", treatment)]
            if any(value for value, _ in cells):
                rows.append(Row(labels, cells, (method if of_audit else treatment) == chosen))
    headings = ["model", "treatment"] if of_audit else ["treatment"]
    return Table(title, headings, [metric.title for metric in metrics], rows)


def _errors_if(own: xr.Dataset) -> Table | None:
    if "error_if" not in own:
        return None
    metric = metrics_in(own)["estimated_error"]
    estimates = zip(own["assumption"].values, own["error_if"].values, strict=True)
    rows = [Row([ASSUMPTIONS[name]], [_cell(metric, three)]) for name, three in estimates]
    rows = [row for row in rows if row.cells[0][0]]
    return Table("The error, as estimated without labels", ["if"], [metric.title], rows)


def _shares(own: xr.Dataset) -> Table | None:
    if "estimated_share" not in own or own["estimated_share"].isnull().all():
        return None
    share, values = metrics_in(own)["coverage"], own["estimated_share"].values
    rows = [
        Row([own.attrs["classes"][label]], [_cell(share, values[label])])
        for label in np.sort(np.argsort(-values[:, 0])[:_MOST_SLICES])
    ]
    return Table("Class shares, if nothing else changed", ["class"], ["estimated share"], rows)


def _moved(own: xr.Dataset, axis: str, what: str) -> Table | None:
    if f"{axis}_shift" not in own:
        return None
    columns = own[[f"{axis}_{name}" for name in ("shift", "moved", "change")]].to_dataframe()
    most = columns.dropna(subset=f"{axis}_shift").nlargest(_MOST_ROWS, f"{axis}_shift")
    rows = []
    for name, row in most.iterrows():
        labels = [name, row[f"{axis}_change"], "yes" if row[f"{axis}_moved"] else "no"]
        rows.append(Row(labels, [(f"{row[f'{axis}_shift']:.2f}", "")]))
    return Table(f"{what} that moved most", [axis, "change", "beyond chance"], ["distance"], rows)


def _confusion(own: xr.Dataset) -> Table | None:
    """The whole matrix; or of many classes, the commonest mistakes."""
    if "confusion" not in own or own["confusion_rows"].isnull().all():
        return None
    classes, share = own.attrs["classes"], metrics_in(own)["coverage"]
    counts, shares = own["confusion_rows"].values, own["confusion"].values

    def cell(truth: int, said: int) -> tuple[str, str]:
        value, interval = _cell(share, shares[truth, said])
        return f"{counts[truth, said]:,.0f}", f"{value} ({interval})" if value else ""

    if len(classes) <= _MOST_IN_MATRIX:
        places = range(len(classes))
        rows = [Row([classes[truth]], [cell(truth, said) for said in places]) for truth in places]
        title = "Confusion matrix, as given: rows, and their share of the true class"
        return Table(title, ["true class"], [f"said {name}" for name in classes], rows)
    mistakes = counts * (1 - np.eye(len(classes)))
    order = np.argsort(-mistakes, axis=None, kind="stable")[:_MOST_ROWS]
    pairs = [
        pair for pair in zip(*np.unravel_index(order, counts.shape), strict=True) if mistakes[pair]
    ]
    rows = [Row([classes[truth], classes[said]], [cell(truth, said)]) for truth, said in pairs]
    return Table("The commonest mistakes, as given", ["true class", "said"], ["rows"], rows)


def _slices(own: xr.Dataset) -> Table | None:
    """Answers as given, and conformal regions. Of many slices, those with the highest errors."""
    if "slice_rows" not in own:
        return None
    columns = {}
    for name, metric in metrics_in(own).items():
        treatment = "conformal" if metric.of_regions else "raw"
        treatment = own.attrs["recalibration"] if name.startswith("accepted") else treatment
        if f"slice_{name}" in own:
            columns[metric] = own[f"slice_{name}"].sel(treatment=treatment).values
    columns = {metric: values for metric, values in columns.items() if not np.isnan(values).all()}
    if not columns:
        return None
    sizes, names = own["slice_rows"].values, own["slice"].values.tolist()
    errors = next(iter(columns.values()))[:, 0]
    places = np.flatnonzero(sizes)
    cut = len(places) > _MOST_SLICES
    named = {f.get("slice") for f in own.attrs["findings"] if f["domain"] == own["domain"]}
    rows = []
    for place in np.sort(places[np.argsort(-errors[places], kind="stable")[:_MOST_SLICES]]):
        cells = [_cell(metric, values[place]) for metric, values in columns.items()]
        rows.append(Row([names[place]], [(f"{sizes[place]:,}", ""), *cells], names[place] in named))
    title = "By class, group and range" + f" (the {_MOST_SLICES} worst; the CSV has all)" * cut
    return Table(title, ["slice"], ["rows", *(metric.title for metric in columns)], rows)


def _cell(metric: Metric, three: Sequence[float]) -> tuple[str, str]:
    value, lower, upper = map(metric.shown, three)
    return value, f"{lower} to {upper}" if lower and lower != upper else ""
