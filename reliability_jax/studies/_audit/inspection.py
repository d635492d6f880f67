"""Look the table's columns and rows over, before anything is fitted."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.spellings import caseless, respelt
from reliability_jax._text import argument
from reliability_jax.studies._assessment.domains import LEAST_ROWS
from reliability_jax.studies._assessment.slices import MOST_GROUPS, as_groups
from reliability_jax.studies._audit import inputs, suspects
from reliability_jax.studies._audit.cases import Cases, Remarks, Roles, aligned, stacked
from reliability_jax.studies._tables.slips import wild_cells

_MOST_COLUMNS = 500
_FEW_VALUES = 8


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
    copies = _copies(random, cases, learned[: len(cases.y)], named, remarks)
    free = [name for name in known if inputs.is_free_text(known[name])]
    parts = cases.aside[list(dict.fromkeys(roles.slices))]
    groups = as_groups(parts if roles.slices else _coarse(learned[: len(cases.y)]))
    both = table[cases.inputs.columns], table[predictions]
    return Inspected(*both, columns.drop(columns=free), learned, groups, copies)


def _with_new_rows(table: pd.DataFrame, new: pd.DataFrame | None, remarks: Remarks) -> pd.DataFrame:
    if new is None:
        return table
    if not len(new := aligned(new, table, "the rows to predict")):
        raise InputError("there are no rows to predict")
    remarks.warnings += [f"In the rows to predict: {text}" for text in wild_cells(new)]
    for name in table.select_dtypes(exclude=["number", "category"]):
        new[name] = _spelt_like(new[name], table[name])
    return stacked(table, new)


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
    identifiers: list[str],
    remarks: Remarks,
) -> NDArray[Any]:
    """It also looks for leaks, among the distinct rows."""
    familiar, unnamed = cases.domain == 0, learned.drop(columns=identifiers, errors="ignore")
    copies = suspects.repeats(unnamed, cases.y, familiar, remarks)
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
