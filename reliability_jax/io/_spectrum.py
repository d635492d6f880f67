"""Files that give a spectrum: a list of eigenvalues, or a table."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from reliability_jax._errors import InputError
from reliability_jax._text import argument, listed
from reliability_jax.io._header import NoHeader
from reliability_jax.io._names import find_column
from reliability_jax.io._table import Table, read_table

_EIGENVALUES = re.compile(r"eig(en)?[ _-]?(val(ue)?)?s?|spectrum", re.IGNORECASE)
_SPOILT_NUMBER = re.compile(r"^\W*\d|\d\W\d|^#[A-Z/0]+[!?]$")  # the last is Excel's


def read_spectrum(path: str | os.PathLike[str], **options: Any) -> Table:
    """Read eigenvalues, or a table whose columns give a covariance, for `rj.studies.spectrum_risk`.

    Eigenvalues come back as one column. In the file they are one column or one line of numbers,
    which needs no name, or a column named "eigenvalue" among others. A column that is empty, or
    only counts the rows, is left out.

    Args:
        path: The file.
        options: As in `read_table`. With `like=`, the file is a table with those columns.

    Example:
        >>> _ = (scratch / "s.txt").write_text("1\\n0.5\\n0.25\\n")
        >>> rj.io.read_spectrum(scratch / "s.txt").frame.to_numpy().ravel().tolist()
        [1.0, 0.5, 0.25]
    """
    if (like := options.get("like")) is not None:
        table = read_table(path, **options)
        return Table(table.frame.rename(columns=partial(find_column, like.columns)), table.notes)
    try:
        table = read_table(path, **options)
    except NoHeader as refusal:
        return _bare_list(path, options, refusal)
    table = _without_idle_columns(table)
    frame, numeric = table.frame, list(table.frame.select_dtypes("number"))
    if len(numeric) > 1 and len(frame) == 1:
        return _as_a_column(table)
    names = numeric if len(numeric) == 1 else list(filter(_EIGENVALUES.fullmatch, numeric))
    if len(names) != 1:
        return table
    if options.get("header_line") is None and _SPOILT_NUMBER.search(names[0]):
        raise InputError(
            f"{Path(path).name}: {names[0]!r} stands above the numbers, but is no number itself. "
            f"Correct it, or give its line as {argument('header_line')} if it is their name"
        )
    return Table(frame[names], (*table.notes, f"Took the eigenvalues from under {names[0]!r}."))


def _bare_list(path: str | os.PathLike[str], options: dict[str, Any], refusal: NoHeader) -> Table:
    """A column or a line of numbers with no name. Anything wider could be misread."""
    options = options | {"header_line": 0}
    table = read_table(path, **options)
    frame = table.frame
    while min(frame.shape) > 1 and frame.iloc[:, -1].isna().all():  # after trailing delimiters
        frame = frame.iloc[:, :-1]
    if min(frame.shape) > 1:
        remedy = argument("delimiter", ";")
        raise InputError(f"{refusal}. For one column with decimal commas, give {remedy}")
    if not frame.select_dtypes("number").equals(frame):
        raise refusal
    values = frame.to_numpy().ravel()
    if len(values) > 2 and values[0] == 0 < values[-1] < values[1]:
        raise refusal  # pandas names a column 0
    return _as_a_column(Table(frame, table.notes))


def _as_a_column(table: Table) -> Table:
    values = table.frame.select_dtypes("number").to_numpy().ravel()
    return Table(pd.DataFrame({"eigenvalue": values}), table.notes)


def _without_idle_columns(table: Table) -> Table:
    numbers = table.frame.select_dtypes("number")
    if min(numbers.shape) < 2:
        return table
    counts = numbers.iloc[0].isin([0, 1]) & (numbers.diff().iloc[1:] == 1).all()
    idle = numbers.columns[numbers.isna().all() | (counts & (len(numbers) > 2))]
    if idle.empty:
        return table
    note = f"Left out columns that are empty or count the rows: {listed(idle)}."
    return Table(table.frame.drop(columns=idle), (*table.notes, note))
