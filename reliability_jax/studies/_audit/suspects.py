"""Columns that name the row or give the target away, and rows that repeat."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._inputs.names import plain_name
from reliability_jax._text import argument, listed
from reliability_jax.studies._audit.cases import Remarks
from reliability_jax.studies._audit.inputs import is_free_text
from reliability_jax.studies._tables.encoding import as_numbers, is_text

_LEAK = 0.01  # the share of the target's variation that a leak leaves unexplained
_EXACT = 1e-6
_MOST_ROWS = 20_000


def identifiers(known: pd.DataFrame, remarks: Remarks) -> list[str]:
    """Free text, counters, and columns of many codes whose name ends in "id"."""
    found = [name for name in known if _looks_like_identifier(known[name])]
    for name in found:
        values = f"{known[name].nunique():,} values in {len(known):,} rows"
        remedy = (
            "The built-in methods leave it out."
            if is_free_text(known[name])
            else f"If it is one, give {argument('drop', name)}."
        )
        remarks.warnings.append(f"{name!r} looks like an identifier ({values}). {remedy}")
    return found


def _looks_like_identifier(column: pd.Series) -> bool:
    name, values = str(column.name), column.dropna().drop_duplicates()
    if is_free_text(column):
        return True
    if column.dtype.kind == "M" or (not is_text(column) and (values % 1).any()) or len(values) < 20:
        return False
    if re.search(r"\b(id|uuid|key)$", plain_name(name)) or re.search(r"[a-z]I[dD]$", name):
        return True
    if is_text(column) or len(values) < 0.95 * len(column):
        return False
    in_order = values.is_monotonic_increasing or values.is_monotonic_decreasing
    return bool(in_order or np.ptp(values) < 2 * len(values))


def repeats(
    inputs: pd.DataFrame, y: NDArray[Any], familiar: NDArray[np.bool_], remarks: Remarks
) -> NDArray[Any]:
    """A group for each row: rows with the same inputs share one.

    Where inputs take so few values that independent rows agree, such rows are no copies. Holding
    them together would keep whole kinds of row from the model.
    """
    known, alone = inputs[familiar], np.arange(len(inputs))
    agree = np.prod([(known[c].value_counts(True, dropna=False) ** 2).sum() for c in known])
    groups = (
        inputs.groupby(list(inputs), dropna=False, sort=False).ngroup().to_numpy()
        if inputs.size
        else np.zeros_like(alone)
    )
    distinct = len(np.unique(groups[familiar]))
    if len(np.unique(groups)) == len(inputs):
        return alone
    if agree * distinct > 0.1 and _are_coarse(known):
        remarks.notes.append(
            "The inputs take so few values that rows agree by chance, so each counts alone."
        )
        return alone
    if (common := _are_common(inputs, y, groups)).any():
        remarks.notes.append(
            f"{common.sum():,} rows share very common inputs, and each counts alone."
        )
        groups = np.unique(np.where(common, -1 - alone, groups), return_inverse=True)[1]
    if copies := len(inputs) - len(np.unique(groups)):
        remarks.notes.append(
            f"{copies:,} rows repeat another's inputs, and stay on its side of every split."
        )
    return groups


def _are_common(inputs: pd.DataFrame, y: NDArray[Any], groups: NDArray[Any]) -> NDArray[np.bool_]:
    """Rows of a large group, as of all zeros, whose targets differ or which chance explains."""
    sizes = np.bincount(groups)[groups]
    codes = (pd.factorize(inputs[name], use_na_sentinel=False)[0] for name in inputs)
    chance = np.exp(sum(np.log(np.bincount(own)[own] / len(y)) for own in codes))
    differ = pd.Series(y).groupby(groups).transform("nunique").to_numpy() > 1
    large = sizes > max(10, len(y) / 50)
    return np.asarray(large & (differ | (3 * len(y) * chance >= sizes)))


def _are_coarse(known: pd.DataFrame) -> bool:
    return all(known[name].nunique() <= len(known) / 5 for name in known)


def warn_of_leaks(
    random: np.random.Generator,
    known: pd.DataFrame,
    y: NDArray[Any],
    measured: pd.Series,
    real: bool,
    remarks: Remarks,
) -> None:
    """For distinct rows. `measured` is the target's column, of which `y` may be a comparison."""
    # Shuffled, or ties in a file that is sorted by its target would look like knowledge.
    rows = random.permutation(len(known))[:_MOST_ROWS]
    known, y, measured = known.iloc[rows], y[rows], measured.iloc[rows]
    alone = [name for name in known if _unexplained(known[name], y, real) < _LEAK]
    together = []
    if pd.api.types.is_numeric_dtype(measured):
        together = _linear_terms(known.drop(columns=alone), measured.to_numpy(float))
    unless = "not known when a prediction is made"
    for name in alone:
        remarks.warnings.append(
            f"{name!r} may leak the target: it all but decides it. If it is {unless}, give "
            f"{argument('drop', name)}."
        )
    if together:
        remarks.warnings.append(
            f"{listed(together)} may leak the target, which is a weighted sum of them. "
            f"Give those that are {unless} as {argument('drop')}."
        )


def _unexplained(column: pd.Series, y: NDArray[Any], real: bool) -> float:
    """How far apart the targets of neighbours in this column are, over those of any two rows."""
    values = pd.factorize(column)[0] if is_text(column) else as_numbers(column)
    order = np.argsort(values, kind="stable")
    ordered = y[order] / (abs(y).max() if real else 1)
    steps = np.diff(ordered) ** 2 if real else np.diff(ordered) != 0
    if is_text(column):
        steps = steps[np.diff(values[order]) == 0]
    if real:
        return float(steps.mean() / (2 * ordered.var())) if ordered.var() else 1.0
    counts = np.bincount(y)
    # Even a perfect column passes once from each class to the next.
    unavoidable = 0 if is_text(column) else np.count_nonzero(counts) - 1
    by_chance = len(steps) * (1 - np.sum((counts / len(y)) ** 2))
    return float((steps.sum() - unavoidable) / by_chance) if by_chance > 10 else 1.0


def _linear_terms(known: pd.DataFrame, y: NDArray[Any]) -> list[str]:
    numbers = known.select_dtypes(float)
    numbers = numbers.loc[:, numbers.notna().mean() > 0.9].assign(**{"": y}).dropna()
    numbers = (numbers / numbers.abs().max()).loc[:, numbers.nunique() > 1]
    if "" not in numbers or len(numbers) < 2 * numbers.shape[1] + 10:
        return []
    standard = (numbers - numbers.mean()) / numbers.std()
    target = standard.pop("").to_numpy()
    slopes = np.linalg.lstsq(standard.to_numpy(), target)[0]
    exact = np.mean((target - standard.to_numpy() @ slopes) ** 2) < _EXACT
    return list(standard.columns[abs(slopes) > _EXACT**0.5]) if exact else []
