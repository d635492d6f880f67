"""Where the column names and the data of a delimited file begin."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import MISSING_MARKS
from reliability_jax._text import argument
from reliability_jax.io._numbers import looks_numeric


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


def find_header(rows: list[Row], data_line: int | None) -> Row:
    """The row of names among the first rows of a file, which may start with a title."""
    body = rows[len(rows) // 2 :]
    width = usual_width(body)
    columns = list(zip(*(row.cells for row in body if len(row.cells) == width), strict=True))
    used = sum(any(column) for column in columns)
    numeric = [i for i, column in enumerate(columns) if _mostly_numbers(column)]

    def is_wide(row: Row) -> bool:
        return 2 * sum(map(bool, row.cells)) > used or (len(row.cells) == 2 and not row.cells[0])

    def is_data(row: Row) -> bool:
        cells = [row.cells[i] for i in numeric if i < len(row.cells)]
        fits = _mostly_numbers(cells) or not _present(cells)
        return len(row.cells) >= width and is_wide(row) and fits

    is_given = data_line is not None
    if data_line is None:
        if not numeric:
            return next(filter(is_wide, rows), rows[0])
        data_line = next(filter(is_data, rows), rows[-1]).line
    candidates = [row for row in rows if row.line < data_line and is_wide(row)]
    if not candidates:
        raise NoHeader(
            f"line {data_line} holds numbers, and no column names stand above it. Give "
            f"{argument('header_line', data_line)} if it does hold the names, or "
            f"{argument('header_line', 0)} if there are none (the columns are then column_1, ...)"
        )
    last = candidates.pop()
    while candidates and _may_be_names_above(first := candidates.pop(), last):
        if not is_given and any(looks_numeric(c) for i, c in enumerate(last.cells) if i in numeric):
            last = first  # it was data with a bad cell, which is then named
            continue
        raise InputError(
            f"the column names could be on line {first.line} or on line {last.line}. Give "
            f"{argument('header_line', last.line)} or {argument('header_line', first.line)}, the "
            f"latter with {argument('data_line', last.line + 1)} if line {last.line} holds units "
            "or notes"
        )
    return last


def _may_be_names_above(row: Row, below: Row) -> bool:
    """A title has fewer cells than the names, or is a label and its value set off by a gap."""
    filled, filled_below = (sum(map(bool, r.cells)) for r in (row, below))
    return filled >= filled_below and (filled > 2 or row.line == below.line - 1)


def _present(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in MISSING_MARKS]


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = _present(cells)
    return 2 * sum(map(looks_numeric, present)) > len(present)
