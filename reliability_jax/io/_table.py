"""The one reader for tables."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import clean, plain_name
from reliability_jax._inputs.reading import TAB_NAMES, check_reading
from reliability_jax._text import argument, listed, several
from reliability_jax.io._cells import MAX_BYTES, Cells
from reliability_jax.io._columns import typed_columns
from reliability_jax.io._delimited import read_delimited
from reliability_jax.io._names import find_column
from reliability_jax.io._numbers import matching
from reliability_jax.io._parquet import read_parquet, with_lists_spread
from reliability_jax.io._verbatim import column_text


@dataclass(frozen=True, eq=False)
class Table:
    """A table that was read.

    Attributes:
        frame: Columns of float64 or of text. Missing values are NaN; none is filled in or dropped.
        notes: Sentences that say what the reader decided, to be shown to the user.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...]


class Types(NamedTuple):
    """The columns that are named in the arguments of `read_table`."""

    numeric: Iterable[str]
    categorical: Iterable[str]
    drop: Iterable[str]


class Reading(NamedTuple):
    """The arguments of `read_table` that say how a file is written."""

    missing: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    header_line: int | None = None
    data_line: int | None = None

    @property
    def marks(self) -> list[str]:
        """Of missing values, cleaned as cells are."""
        return [clean(str(mark)) for mark in self.missing]


def read_table(
    path: str | os.PathLike[str],
    *,
    numeric: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    drop: str | Iterable[str] = (),
    missing: str | Iterable[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    header_line: int | None = None,
    data_line: int | None = None,
    like: pd.DataFrame | None = None,
    verbatim: bool = False,
) -> Table:
    """Read a CSV, TSV or Parquet file of up to 256 MiB, 10,000 columns and 50 million cells.

    A column is numeric if at least half of its values are numbers; any other value in it is then
    an error. Each `InputError` names the place, and the argument that settles it.

    Args:
        path: The file. A name that ends in `.parquet` or `.pq` means Parquet.
        numeric: Columns that must be numbers. Names match as in `find_column`.
        categorical: Columns to keep as text, whatever they hold.
        drop: Columns to leave out unread.
        missing: Marks of a missing value, beside an empty cell, NA, N/A, NaN, null, none, ? and `.`
        delimiter: One character, or "tab". By default a comma, semicolon, tab or bar is detected.
        decimal: "." or ",". By default the numbers show which.
        encoding: The text encoding. The default is UTF-8 with or without a byte-order mark.
        header_line: The line of the column names, from 1, or 0 if there are none.
        data_line: The first line of data, if lines of units or notes follow the names.
        like: An earlier table, in place of `numeric`, `categorical` and `drop`. Only its columns
            are read, each with its type, since a few rows alone can make codes look like numbers.
        verbatim: Give each cell as the text that the file has, such as 007 or NA, and a row index
            too. The rows are the same, and no cell is judged by `missing` or `decimal`.

    Example:
        >>> _ = (scratch / "t.csv").write_text("Trial 3\\n\\ndose;site\\n0,5;A\\n1,25;B\\n")
        >>> rj.io.read_table(scratch / "t.csv").frame["dose"].tolist()
        [0.5, 1.25]
    """
    given = Types(several(numeric), several(categorical), several(drop))
    if like is not None and any(given):
        raise InputError("like= gives the types, so numeric, categorical and drop must be empty")
    if verbatim and (given.numeric or like is not None):
        raise InputError("verbatim=True gives text alone, so numeric and like must be empty")
    reading = Reading(several(missing), delimiter, decimal, encoding, header_line, data_line)
    if verbatim:
        return read_verbatim(Path(path), lambda names: given.drop, reading)
    return read_typed(
        Path(path), lambda names: given if like is None else _types_like(like, names), reading
    )


def read_typed(
    path: Path, types: Callable[[list[str]], Types], reading: Reading, *, spread_lists: bool = False
) -> Table:
    """As `read_table`, for callers that must see the columns' names to know their types."""
    with _opened(path, reading, verbatim=False) as cells:
        cells = with_lists_spread(cells) if spread_lists else cells
        numeric, categorical, drop = (
            {find_column(cells.names, name) for name in names} for names in types(cells.names)
        )
        if clash := numeric & (categorical | drop):
            raise InputError(
                f"{listed(clash)} is needed as numbers, so it cannot be text or dropped"
            )
        kept = [i for i, name in enumerate(cells.names) if name not in drop]
        cells = cells._replace(
            names=[cells.names[i] for i in kept], columns=[_cleaned(cells.columns[i]) for i in kept]
        )
        columns = typed_columns(
            cells,
            numeric=numeric,
            categorical=categorical,
            missing=reading.marks,
            decimal=reading.decimal,
        )
    return Table(pd.DataFrame(columns), tuple(cells.notes))


def read_verbatim(
    path: Path, drop: Callable[[list[str]], Iterable[str]], reading: Reading
) -> Table:
    """The text of every column but those that `drop` picks from the names."""
    with _opened(path, reading, verbatim=True) as cells:
        dropped = {find_column(cells.names, name) for name in drop(cells.names)}
        named = zip(cells.names, cells.columns, strict=True)
        columns = {name: column_text(column) for name, column in named if name not in dropped}
    return Table(pd.DataFrame(columns, range(len(cells.row_numbers))), tuple(cells.notes))


@contextmanager
def _opened(path: Path, reading: Reading, *, verbatim: bool) -> Iterator[Cells]:
    """The file's cells. What is refused meanwhile is refused in its name."""
    encoding = reading.encoding
    check_reading(
        path, reading.delimiter, reading.decimal, encoding, reading.header_line, reading.data_line
    )
    try:
        yield _name_columns(_read_cells(path, reading, verbatim), keep_index=verbatim)
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text. Give its encoding, such as "
            f"{argument('encoding', 'cp1252')} or {argument('encoding', 'utf-16')}. Save a "
            "workbook as CSV, and unpack an archive"
        ) from None
    except InputError as error:
        raise type(error)(f"{path.name}: {error}") from None


def _types_like(frame: pd.DataFrame, names: list[str]) -> Types:
    plain = {plain_name(name): name for name in names}
    numeric, texts = [], []
    for name, dtype in frame.rename(columns=str).dtypes.items():
        if own := name if name in names else plain.get(plain_name(name)):
            if pd.api.types.is_numeric_dtype(dtype):
                numeric.append(own)
            else:
                texts.append(own)
    return Types(numeric, texts, set(names) - {*numeric, *texts})


def _read_cells(path: Path, reading: Reading, verbatim: bool) -> Cells:
    if not path.is_file():
        raise InputError("it is a folder or a stream, not a file")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"it has {size / 2**20:,.0f} MiB; the limit is {MAX_BYTES // 2**20} MiB")
    if path.suffix.lower() in (".parquet", ".pq"):
        cells = read_parquet(path, verbatim)
    else:
        delimiter = "\t" if reading.delimiter in TAB_NAMES else reading.delimiter
        lines = reading.header_line, reading.data_line
        cells = read_delimited(path, reading.encoding, delimiter, *lines, reading.marks, verbatim)
    if not cells.row_numbers:
        raise InputError("it has no rows of data")
    return cells


def _cleaned(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column
    if pc.all(pc.string_is_ascii(column)).as_py():
        return pc.utf8_trim_whitespace(column)
    distinct = column.unique()
    return pa.array(list(map(clean, distinct.to_pylist()))).take(pc.index_in(column, distinct))


def _name_columns(cells: Cells, *, keep_index: bool) -> Cells:
    """Settle the columns without a name: padding, a saved row index, or data."""
    names, columns = [], []
    for position, (name, column) in enumerate(zip(cells.names, cells.columns, strict=True), 1):
        name = clean(name)
        if not name and column.type == pa.string() and not matching(column, r"\S").any():
            continue
        if not name and position == 1 and not keep_index:
            cells.notes.append("Left out the first column: it has no name, as a row index does.")
            continue
        names.append(name if name or position == 1 else f"column_{position}")
        columns.append(column)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"more than one column is named {listed(twice)}. Rename them, or give "
            f"{argument('header_line')} if the names are on another line"
        )
    return cells._replace(names=names, columns=columns)
