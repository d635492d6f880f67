"""Files that give a spectrum: a list of eigenvalues, or a table."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from reliability_jax._errors import InputError
from reliability_jax._inputs.spectra import MOST_COLUMNS, is_symmetric, with_rows_of
from reliability_jax._text import argument, listed
from reliability_jax.io._header import NoHeader
from reliability_jax.io._names import find_column
from reliability_jax.io._table import Table, read_table

_EIGENVALUES = re.compile(
    r"eig(en)?[ _-]?(val(ue)?)?s?|spectrum|explained[ _]variance_?", re.IGNORECASE
)
_SPACED_NUMBERS = re.compile(r"[-+.\deE]+( +[-+.\deE]+)+")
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
    if Path(path).suffix in (".npy", ".npz"):
        raise InputError(
            f"{Path(path).name} is NumPy's own format. Save it as text: numpy.savetxt for "
            "eigenvalues, or pandas.DataFrame(values).to_csv for a table or a matrix"
        )
    if (like := options.get("like")) is not None:
        table = _without_rows_left_out(path, options, read_table(path, **options))
        return Table(table.frame.rename(columns=partial(find_column, like.columns)), table.notes)
    try:
        table = read_table(path, **options)
    except NoHeader as refusal:
        return _bare_list(path, options, refusal)
    if options.get("drop"):
        table = _without_rows_left_out(path, options, table)
    if table.frame.shape[1] == 1 and _SPACED_NUMBERS.fullmatch(str(table.frame.columns[0])):
        raise InputError(
            f"{Path(path).name} has numbers with spaces between them, and no names. Give "
            f"{argument('delimiter', ' ')} and {argument('header_line', 0)}"
        )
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


def _without_rows_left_out(
    path: str | os.PathLike[str], options: dict[str, Any], table: Table
) -> Table:
    """A covariance matrix that loses a column must lose its row, or it would pass for data."""
    kept = list(table.frame.select_dtypes("number"))
    if not len(kept) < len(table.frame) <= MOST_COLUMNS:
        return table
    try:
        whole = read_table(path, **{k: v for k, v in options.items() if k not in ("drop", "like")})
    except InputError:  # a column that was left out is no column of a matrix
        return table
    rows = with_rows_of(kept, _without_idle_columns(whole).frame).index
    return Table(table.frame.iloc[rows].reset_index(drop=True), table.notes)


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
    if frame.shape[1] == 1 < len(values) and values[0] == 0:
        # pandas names a column 0, where an eigenvalue would be 0.0.
        options["header_line"] = 1
        if read_table(path, **options).frame.columns[0] == "0":
            raise refusal
    return _as_a_column(Table(frame, table.notes))


def _as_a_column(table: Table) -> Table:
    values = table.frame.select_dtypes("number").to_numpy().ravel()
    return Table(pd.DataFrame({"eigenvalue": values}), table.notes)


def _without_idle_columns(table: Table) -> Table:
    numbers = table.frame.select_dtypes("number")
    if min(numbers.shape) < 2 or is_symmetric(numbers.to_numpy(float)):
        return table
    counts = numbers.iloc[0].isin([0, 1]) & (numbers.diff().iloc[1:] == 1).all()
    idle = numbers.columns[numbers.isna().all() | (counts & (len(numbers) > 2))]
    if idle.empty:
        return table
    note = f"Left out columns that are empty or count the rows: {listed(idle)}."
    return Table(table.frame.drop(columns=idle), (*table.notes, note))
