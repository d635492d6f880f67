"""Slips of typing and of export, which would change a study's figures with no cause given."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._inputs.spellings import respellings, respelt, spellings_in
from reliability_jax._text import argument, listed, named, number

# Of a cell's distance from the median, over that of the farthest other cell.
_FAR, _FAR_FOR_A_CODE = 10, 3
_TAIL = 10  # the cells that show how fast a column's tail thins out
_UNLIKELY_GAP = 8  # in a power law, a gap of this many mean gaps has a chance of 0.3%
_FEW_CELLS, _FEW_SHARE, _FEW_VALUES = 3, 0.02, 5
_MOST_WARNINGS = 10
_NINES = re.compile(r"-?9{2,}(\.9+)?|-?9{3,}[78]")


def unify_spellings(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Text that differs only in letter case or Unicode form takes its commonest spelling.

    Categorical columns stay as they are, and so does case that has a meaning. Notes say which.
    """
    frame, notes = frame.copy(deep=False), []
    for position, (name, column) in enumerate(list(frame.items())):
        if isinstance(column.dtype, pd.CategoricalDtype):
            notes += [
                f"In {name!r}, {listed(alike)} stay apart, as the column is categorical."
                for alike in spellings_in(column)[:1]
            ]
        elif pd.api.types.is_string_dtype(column.dtype):
            changes, said = respellings(column, repr(name), _how_to_keep_apart(str(name)))
            notes += said
            if changes:
                frame.isetitem(position, respelt(column, changes))
    return frame, notes


def _how_to_keep_apart(name: str) -> str:
    if named("categorical") == "categorical":
        return "The dtype 'category' keeps them apart."
    return f"{argument('categorical', name)} keeps them apart."


def wild_cells(frame: pd.DataFrame) -> list[str]:
    """Warnings of cells so far beyond the rest of their column that they may be codes or slips.

    Rows are counted by position, from 1, so give the table before any is left out.
    """
    warnings, names = [], []
    for name, column in frame.items():
        if column.dtype.kind not in "iuf":
            continue
        values = column.to_numpy(float, na_value=np.nan)
        known = np.isfinite(values)
        if not known.any() or not (wild := _wild_values(values[known])):
            continue
        names.append(str(name))
        if len(names) <= _MOST_WARNINGS:
            warnings.append(_warning(str(name), values, wild))
    if more := names[_MOST_WARNINGS:]:
        warnings.append(f"Cells lie far beyond the rest in {listed(more)} too.")
    return warnings


def _wild_values(values: NDArray[np.float64]) -> list[float]:
    # Halves, since the distance between two floats need not be one.
    distances = abs(values / 2 - np.quantile(values, 0.5, method="lower") / 2)
    codes = _codes(values, distances)
    others = ~np.isin(values, codes)
    return codes + _beyond_the_tail(values[others], distances[others])


def _codes(values: NDArray[np.float64], distances: NDArray[np.float64]) -> list[float]:
    """The likes of 999999 and -999, in any number of cells, unless the column reaches near them."""
    distinct = np.unique(values)
    sizes = abs(distinct)
    led_by_nines = sizes[sizes >= 99] / 10 ** np.floor(np.log10(sizes[sizes >= 99])) > 9.8
    nines = [v for v in distinct[sizes >= 99][led_by_nines] if _NINES.fullmatch(_typed(v))]
    others = ~np.isin(values, nines)
    if others.sum() < _TAIL:
        return []
    reach, never_negative = distances[others].max(), values[others].min() >= 0
    return [
        float(code)
        for code in nines
        if (code < 0 and never_negative)
        or distances[values == code][0] / _FAR_FOR_A_CODE > max(reach, 0 if code > 100 else 1)
    ]


def _beyond_the_tail(values: NDArray[np.float64], distances: NDArray[np.float64]) -> list[float]:
    """The few that are cut off by a gap which even a power law through the next would not leave.

    Cells at the median do not count, so a sparse column is judged by its other cells alone.
    """
    order = np.argsort(-distances)[: np.count_nonzero(distances)]
    logs = np.log(distances[order])
    most = min(max(_FEW_CELLS, int(_FEW_SHARE * len(logs))), len(logs) - _TAIL - 1)
    gaps = -np.diff(logs[: max(most, 0) + 1])
    for count in np.flatnonzero(gaps > np.log(_FAR))[::-1] + 1:
        # Hill's estimate of the mean gap, in logs, between the two farthest cells.
        mean_gap = np.mean(logs[count : count + _TAIL] - logs[count + _TAIL])
        wild = pd.unique(values[order[:count]])
        if gaps[count - 1] > _UNLIKELY_GAP * mean_gap and len(wild) <= _FEW_VALUES:
            return [float(value) for value in wild]
    return []


def _warning(name: str, values: NDArray[np.float64], wild: list[float]) -> str:
    places = []
    for value in wild:
        first, *others = np.flatnonzero(values == value) + 1
        more = f" and {len(others):,} more" if others else ""
        places.append(f"{_typed(value)} in row {first:,} of the data{more}")
    rest = values[np.isfinite(values) & ~np.isin(values, wild)]
    remedy = " ".join(argument("missing", _typed(value)) for value in wild)
    if len(wild) > 1 and named("missing") == "missing":
        remedy = argument("missing", [_typed(value) for value in wild])
    return (
        f"{name!r} has {', '.join(places)}, far beyond its other values ({number(rest.min())} to "
        f"{number(rest.max())}). That can sway every figure. If it marks a missing value, give "
        f"{remedy}."
    )


def _typed(value: float) -> str:
    """Text that reads back as this very number."""
    return repr(float(value)).removesuffix(".0")
