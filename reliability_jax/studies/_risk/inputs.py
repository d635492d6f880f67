"""From a data frame to a numeric matrix, with a note for every decision."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.rounding import LARGEST, SMALLEST, require_in_range
from reliability_jax._numerics.checks import float_dtype
from reliability_jax._text import listed
from reliability_jax.io import find_column
from reliability_jax.studies._risk.limits import check_limit
from reliability_jax.studies._tables.encoding import (
    MOST_CATEGORIES,
    as_numbers,
    checked_frame,
    in_full,
    is_text,
    lookalike_notes,
    typed,
)
from reliability_jax.studies._tables.slips import unify_spellings, wild_cells

_MOST_INPUTS, _MOST_VALUES = 10_000, 50_000_000
_FAR = 100  # typical distances from the median
_PEAK = 1e2  # room for errors near d = n, which are many times the target's own size


class Inputs(NamedTuple):
    """Inputs with NaN where missing, and targets with none missing."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    target: str
    notes: list[str]


def regression_inputs(frame: pd.DataFrame, target: str) -> Inputs:
    """Numbers stay as they are, and a column of a few categories becomes indicators."""
    frame = checked_frame(frame)
    target = find_column(frame.columns, str(target))
    if not pd.api.types.is_numeric_dtype(frame[target]):
        raise InputError(f"the target {target!r} must be numeric")
    warnings = [f"Warning: {text}" for text in wild_cells(frame)]
    frame, notes = unify_spellings(frame)
    if unlabelled := int(frame[target].isna().sum()):
        notes.append(f"Left out {unlabelled:,} of {len(frame):,} rows, as {target!r} is missing.")
        frame = frame.dropna(subset=[target])
    if frame[target].nunique() < 2:
        raise InputError(f"the target {target!r} has no two different values")

    inputs = typed(frame, lambda column: column.astype("category"))
    y, distinct = as_numbers(inputs.pop(target)), inputs.nunique()
    constant = [name for name in inputs if distinct[name] < 2]
    texts = [name for name in inputs if is_text(inputs[name]) and name not in constant]
    varied = [name for name in texts if distinct[name] > min(MOST_CATEGORIES, len(frame) // 2)]
    inputs = inputs.drop(columns=constant + varied)
    encoded = [name for name in texts if name in inputs]
    gaps = inputs.drop(columns=encoded).isna().sum()
    filled = [f"{name!r} ({count:,})" for name, count in gaps.items() if count]
    for text, names in [
        ("Left out columns that are empty or constant", constant),
        ("Left out text columns with too many values to be categories", varied),
        ("Made an indicator for each category (missing counts as one) of", encoded),
    ]:
        notes += [f"{text}: {listed(names)}."] if names else []
    notes += lookalike_notes(inputs[encoded])
    if filled:
        notes.append(f"Missing inputs take the mean of the training rows: {', '.join(filled)}.")
    elif not unlabelled:
        notes.append("No number is missing.")
    if inputs.empty:
        raise InputError(f"no usable input column stands beside {target!r}. {' '.join(notes)}")
    width = len(gaps) + sum(distinct[name] + inputs[name].hasnans for name in encoded)
    check_limit("the number of inputs", width, _MOST_INPUTS, "use fewer columns")
    check_limit("rows x inputs", len(y) * width, _MOST_VALUES, "use fewer rows or columns")
    x = np.hstack([in_full(inputs[name]) for name in inputs], dtype=float)
    return Inputs(x, y, target, notes + warnings)


def centred(inputs: Inputs) -> dict[str, NDArray[np.float64]]:
    """`x` and `y`. Shifting a column changes no result, and saves the digits of a large offset."""
    x, y = inputs.x - np.nanmean(inputs.x, axis=0), inputs.y - inputs.y.mean()
    if float_dtype() == np.float64:
        return {"x": x, "y": y}
    for place, column in enumerate(inputs.x.T):
        own, typical = _about_its_bulk(column, x[:, place])
        # Nor does the unit of an input change any.
        x[:, place] = own if typical > SMALLEST and np.nanmax(abs(own)) < LARGEST else own / typical
        require_in_range("an input, over its column's usual spread,", x[:, place])
    y, typical = _about_its_bulk(inputs.y, y)
    require_in_range("the target's usual spread", np.array([typical]), SMALLEST)
    require_in_range(f"{_PEAK:g} times a target's distance from the others", _PEAK * y)
    return {"x": x, "y": y}


def _about_its_bulk(
    column: NDArray[np.float64], about_mean: NDArray[np.float64]
) -> tuple[NDArray[np.float64], float]:
    """Less its median if outliers have drawn its mean far off; and its typical distance from it."""
    about_median = column - np.nanmedian(column)
    typical = float(np.median(abs(about_median[abs(about_median) > 0])))
    return about_median if abs(np.nanmean(about_median)) > _FAR * typical else about_mean, typical
