"""The page's tables, as text."""

from typing import Any, NamedTuple

import xarray as xr

from reliability_jax.report._page.words import meanings, shown

_SCORES = ("error", "nll", "brier", "crps", "ece", "calibration_p_value", "overconfidence")
_REGIONS = ("coverage", "width", "whole")
_UNCERTAINTIES = ("aleatoric", "epistemic", "auroc", "epistemic_auroc", "aurc")
_COLUMNS_SHOWN = 10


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
    tables = [
        _figures(own, "Errors, scores and calibration", _SCORES),
        _figures(own, "Intervals" if own.attrs["task"] == "regression" else "Sets", _REGIONS),
        _figures(own, "Uncertainty", _UNCERTAINTIES),
    ]
    if "column_shift" in own and own["kind"] == "shift":
        columns = own[["column_shift", "column_moved", "column_change"]].to_dataframe()
        most = columns.nlargest(_COLUMNS_SHOWN, "column_shift")
        rows = [
            Row(
                [name, row.column_change, "yes" if row.column_moved else "no"],
                [(f"{row.column_shift:.2f}", "")],
            )
            for name, row in most.iterrows()
        ]
        tables.append(
            Table(
                "The columns that moved most",
                ["column", "change", "beyond chance"],
                ["distance"],
                rows,
            )
        )
    return tables


def _figures(own: xr.Dataset, title: str, wanted: tuple[str, ...]) -> Table:
    names = [name for name in wanted if name in own and own[name].notnull().any()]
    of_audit, rows = own.attrs["study"] == "audit", []
    values = own[names].to_array().transpose("model", "treatment", ...).values
    for method, of_method in zip(own["model"].values.tolist(), values, strict=True):
        if method in own.attrs["failures"]:
            rows.append(Row([method, "failed"], [("", "")] * len(names)))
        for treatment, figures in zip(own["treatment"].values.tolist(), of_method, strict=True):
            cells = [_cell(own, name, *three) for name, three in zip(names, figures, strict=True)]
            chosen = (
                method == own.attrs["model"]
                if of_audit
                else treatment == own.attrs["recalibration"]
            )
            if any(value for value, _ in cells):
                rows.append(Row([method, treatment][not of_audit :], cells, chosen))
    titles = [meanings(own)[name][0] for name in names]
    return Table(title, ["model", "treatment"][not of_audit :], titles, rows)


def _cell(own: xr.Dataset, name: str, *three: Any) -> tuple[str, str]:
    value, lower, upper = (shown(own, name, number) for number in three)
    return value, f"{lower} to {upper}" if lower and lower != upper else ""
