"""Where the column names and the data of a delimited file begin."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import MISSING_MARKS, clean
from reliability_jax._text import argument
from reliability_jax.io._numbers import looks_numeric

_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0_]+[!?]|#{3,}")
_SPOILT_NUMBER = re.compile(r"\W*\d")


class Row(NamedTuple):
    """The stripped cells of a row that is not empty, and the line that it starts on."""

    line: int
    cells: list[str]


class NoHeader(InputError):
    """The file starts with numbers."""


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells; the larger wins a tie."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def find_header(rows: list[Row], data_line: int | None, missing: Collection[str]) -> Row:
    """The row of names among the first rows of a file, which may start with a title."""
    body = _Body(rows[len(rows) // 2 :], missing)
    is_given = data_line is not None
    if data_line is None:
        if not body.numeric:
            return next(filter(body.is_wide, rows), rows[0])
        data_line = next(filter(body.is_data, rows), rows[-1]).line
    candidates = [row for row in rows if row.line < data_line and body.is_wide(row)]
    if not candidates:
        raise NoHeader(
            f"line {data_line} holds numbers, and no column names stand above it. Give "
            f"{argument('header_line', data_line)} if it does hold the names, or "
            f"{argument('header_line', 0)} if there are none (the columns are then column_1, ...)"
        )
    last = candidates.pop()
    while candidates:
        first = candidates.pop()
        may_be_names = _may_be_names_above(first, last)
        if not is_given and (may_be_names or body.is_named_by(first)) and body.is_like(last, rows):
            last = first  # it was data with a bad cell, which is then named
        elif may_be_names or (not is_given and body.is_named_by(first) and body.is_spoilt(last)):
            raise _two_headers(first, last, None if is_given else body.bad_cell(last))
        else:
            break
    return last


class _Body:
    """What the later rows of a sample show of the data."""

    def __init__(self, rows: list[Row], missing: Collection[str]) -> None:
        self._marks = {*MISSING_MARKS, *map(str.lower, missing)}
        self._width = usual_width(rows)
        columns = list(zip(*(r.cells for r in rows if len(r.cells) == self._width), strict=True))
        self._used = [i for i, column in enumerate(columns) if any(column)]
        self.numeric = [i for i, column in enumerate(columns) if self._mostly_numbers(column)]
        self._percents = {i for i in self.numeric if any("%" in cell for cell in columns[i])}

    def is_wide(self, row: Row) -> bool:
        filled = sum(map(bool, row.cells))
        return 2 * filled > len(self._used) or (len(row.cells) == 2 and not row.cells[0])

    def is_data(self, row: Row) -> bool:
        # Above plain numbers, 5% and 95% are names.
        cells = [
            cell if i in self._percents else cell.replace("%", " percent")
            for i, cell in self._in_numeric_columns(row).items()
        ]
        fits = not cells or self._mostly_numbers(cells)
        return len(row.cells) >= self._width and self.is_wide(row) and fits

    def is_named_by(self, row: Row) -> bool:
        """Whether the row has a name for each column, bar a row index."""
        return all(i < len(row.cells) and row.cells[i] for i in self._used if i)

    def is_like(self, row: Row, rows: list[Row]) -> bool:
        """Whether a cell shows it to be data: a number, an error, or text that recurs below it."""
        cells = self._in_numeric_columns(row).values()
        if any(looks_numeric(cell) or _SPREADSHEET_ERROR.fullmatch(cell) for cell in cells):
            return True
        texts = {i: cell for i, cell in enumerate(row.cells) if cell and i not in self.numeric}
        below = (other.cells for other in rows if other.line > row.line)
        return any(own[i : i + 1] == [cell] for own in below for i, cell in texts.items())

    def is_spoilt(self, row: Row) -> bool:
        """Whether it has the likes of "12 kg" in every numeric column."""
        return all(map(_SPOILT_NUMBER.match, self._in_numeric_columns(row).values()))

    def bad_cell(self, row: Row) -> int | None:
        """The place of a cell that spoils a row of data, unless the row is more like names."""
        cells = self._in_numeric_columns(row)
        spoilt = (i for i, cell in cells.items() if len(cells) == 1 or _SPOILT_NUMBER.match(cell))
        return next(spoilt, None)

    def _in_numeric_columns(self, row: Row) -> dict[int, str]:
        cells = {i: row.cells[i] for i in self.numeric if i < len(row.cells)}
        return {i: cell for i, cell in cells.items() if self._is_present(cell)}

    def _is_present(self, cell: str) -> bool:
        return looks_numeric(cell) or clean(cell).lower() not in self._marks

    def _mostly_numbers(self, cells: Sequence[str]) -> bool:
        return 2 * sum(map(looks_numeric, cells)) > sum(map(self._is_present, cells))


def _may_be_names_above(row: Row, below: Row) -> bool:
    """A title has fewer cells than the names, or is a label and its value set off by a gap."""
    filled, filled_below = (sum(map(bool, r.cells)) for r in (row, below))
    return filled >= filled_below and (filled > 2 or row.line == below.line - 1)


def _two_headers(first: Row, last: Row, bad: int | None) -> InputError:
    upper, lower = (argument("header_line", row.line) for row in (first, last))
    below = argument("data_line", last.line + 1)
    if bad is None or bad >= len(first.cells):
        return InputError(
            f"the column names could be on line {first.line} or on line {last.line}. Give {lower} "
            f"or {upper}, the latter with {below} if line {last.line} holds units or notes"
        )
    value = last.cells[bad][:60]
    return InputError(
        f"line {last.line}, column {first.cells[bad]!r}: {value!r} is not a number. Correct it, or "
        f"give {argument('missing', value)} if it marks a missing value, or {upper} with {below} "
        f"if this line holds units, or {lower} if it holds the names"
    )
