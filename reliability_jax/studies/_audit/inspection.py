"""Look the table's columns and rows over, before anything is fitted."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import stacked
from reliability_jax._inputs.spellings import caseless, respelt
from reliability_jax._text import argument, number
from reliability_jax.studies._assessment.domains import LEAST_ROWS
from reliability_jax.studies._assessment.slices import MOST_GROUPS, as_groups
from reliability_jax.studies._audit import inputs, suspects
from reliability_jax.studies._audit.cases import Cases, Remarks, Roles, aligned

_MOST_COLUMNS = 500
_FEW_VALUES = 8
_FAR, _MOST_WARNINGS = 3, 5  # in ranges of the table's own column


class Inspected(NamedTuple):
    """In the first four, the rows to predict follow the table's.

    Attributes:
        inputs, given: The input columns as they came, and the columns of predictions.
        compared, learned: The typed columns whose shift is measured, and those that models see.
        groups: The columns of slices, as text.
        copies: A number for each row, which its copies share.
    """

    inputs: pd.DataFrame
    given: pd.DataFrame
    compared: pd.DataFrame
    learned: pd.DataFrame
    groups: pd.DataFrame
    copies: NDArray[Any]


def inspect(
    random: np.random.Generator,
    cases: Cases,
    new: pd.DataFrame | None,
    roles: Roles,
    date_format: str | None,
    remarks: Remarks,
) -> Inspected:
    """The `new` rows get the table's types, and have no say in anything."""
    if (count := cases.inputs.shape[1]) > _MOST_COLUMNS:
        raise InputError(
            f"there are {count:,} input columns; the limit is {_MOST_COLUMNS}. "
            f"Use {argument('drop')}"
        )
    predictions = list(dict.fromkeys(roles.judged))
    table = _with_new_rows(
        pd.concat([cases.inputs, cases.aside[predictions]], axis=1), new, remarks
    )
    familiar = np.pad(cases.domain == 0, (0, len(table) - len(cases.y)))
    columns = inputs.described(table[cases.inputs.columns], familiar, date_format, remarks)
    known = columns[familiar]
    named = suspects.identifiers(known, remarks)
    learned = columns[inputs.usable(known).columns]
    if not learned.size:
        said = " ".join([*remarks.notes[1:], *remarks.warnings])
        said += " To judge predictions alone, use `score`." * bool(roles.judged)
        raise InputError(f"no usable input column stands beside the target. {said}".strip())
    free = [name for name in known if inputs.is_free_text(known[name])]
    count = len(cases.y)
    copies = _copies(random, cases, learned[:count], columns[free][:count], named, remarks)
    parts = cases.aside[list(dict.fromkeys(roles.slices))]
    groups = as_groups(parts if roles.slices else _coarse(learned[: len(cases.y)]))
    both = table[cases.inputs.columns], table[predictions]
    return Inspected(*both, columns.drop(columns=free), learned, groups, copies)


def _with_new_rows(table: pd.DataFrame, new: pd.DataFrame | None, remarks: Remarks) -> pd.DataFrame:
    if new is None:
        return table
    if not len(new := aligned(new, table, "the rows to predict")):
        raise InputError("there are no rows to predict")
    remarks.warnings += _far_cells(new, table)[:_MOST_WARNINGS]
    for name in table.select_dtypes(exclude=["number", "category"]):
        new[name] = _spelt_like(new[name], table[name])
    return stacked(table, new)


def _far_cells(new: pd.DataFrame, table: pd.DataFrame) -> list[str]:
    found = []
    for name in table.select_dtypes("number"):
        values = new[name].to_numpy(float, na_value=np.nan)
        low, high = table[name].min(), table[name].max()
        far = np.flatnonzero(np.maximum(values - high, low - values) > _FAR * (high - low))
        if np.isinf(values).any():
            row = np.isinf(values).argmax() + 1
            raise InputError(f"in the rows to predict, {name!r} is infinite in row {row:,}")
        if len(far) and high > low:
            found.append(
                f"In the rows to predict, {name!r} is {values[far[0]]:g} in row {far[0] + 1:,}, "
                f"far beyond the table's {number(low)} to {number(high)}. Do not trust its "
                f"prediction; if the value marks a gap, give {argument('missing')}."
            )
    return found


def _spelt_like(new: pd.Series, known: pd.Series) -> pd.Series:
    """A value that the table has only in another letter case takes that spelling."""
    texts = {value for value in known.dropna().unique() if isinstance(value, str)}
    spellings = {caseless(text): text for text in sorted(texts)}
    unknown = [value for value in new.dropna().unique() if isinstance(value, str)]
    changes = {v: spellings[caseless(v)] for v in set(unknown) - texts if caseless(v) in spellings}
    return respelt(new, changes)


def _copies(
    random: np.random.Generator,
    cases: Cases,
    learned: pd.DataFrame,
    texts: pd.DataFrame,
    identifiers: list[str],
    remarks: Remarks,
) -> NDArray[Any]:
    """It also looks for leaks, among the distinct rows."""
    familiar, unnamed = cases.domain == 0, learned.drop(columns=identifiers, errors="ignore")
    copies = suspects.repeats(unnamed, cases.y, familiar, remarks)
    if texts.size and (written := texts.notna().any(axis=1).to_numpy()).any():
        # Coarse inputs may agree by chance, but free text does not, and an estimator may read it.
        whole = pd.concat([unnamed, texts], axis=1)
        alike = whole.groupby(list(whole), dropna=False, sort=False).ngroup().to_numpy()
        firsts = pd.Series(copies).groupby(alike).transform("first").to_numpy()
        copies = np.unique(np.where(written, firsts, copies), return_inverse=True)[1]
    rows = np.flatnonzero(familiar)[np.unique(copies[familiar], return_index=True)[1]]
    if len(rows) < LEAST_ROWS:
        raise InputError(
            f"only {len(rows)} rows to learn from are distinct, and an audit needs {LEAST_ROWS}"
        )
    targets = cases.y[rows], cases.measured.iloc[rows]
    suspects.warn_of_leaks(random, learned.iloc[rows], *targets, not cases.classes, remarks)
    return copies


def _coarse(columns: pd.DataFrame) -> pd.DataFrame:
    """Those of few values, from the fewest up, as far as half the limit on groups."""
    counts = columns.select_dtypes(exclude="datetimetz").nunique(dropna=False)
    counts = counts[counts <= _FEW_VALUES].sort_values(kind="stable")
    return columns[counts.index[counts.cumsum() <= MOST_GROUPS // 2]]
