"""CSV, TSV and their kin."""

import csv
import re
from array import array
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from pathlib import Path

import pyarrow as pa

from reliability_jax._errors import InputError
from reliability_jax._text import argument, named
from reliability_jax.io._cells import Cells, check_size
from reliability_jax.io._header import Row, find_header, usual_width
from reliability_jax.io._numbers import looks_numeric

_DELIMITERS = "\t;|,"  # the comma is last, as it also occurs in numbers and names
_SAMPLE_ROWS = 200
_BLOCK_CELLS = 500_000  # held as Python strings at one time


class _QuoteError(InputError):
    """A cell that runs on, which under the wrong delimiter a sound file may have too."""


def read_delimited(
    path: Path,
    encoding: str,
    delimiter: str | None,
    header_line: int | None,
    data_line: int | None,
    missing: Collection[str],
    verbatim: bool,
) -> Cells:
    """Read every cell as text. `verbatim` keeps the spaces at its ends."""
    first_line = header_line or 1
    delimiter = delimiter or _find_delimiter(path, encoding, first_line)
    sample = _sample(path, encoding, delimiter, first_line)
    if not sample:
        # An open quote is the better message.
        next(_rows(path, encoding, delimiter, first_line), None)
        raise InputError(
            f"it has nothing from line {first_line} on" if header_line else "it is empty"
        )
    check_size(1, usual_width(sample))
    if header_line is None:
        header = find_header(sample, data_line, missing)
    elif header_line == 0:
        header = Row(0, [f"column_{i + 1}" for i in range(usual_width(sample))])
    elif (header := sample[0]).line != header_line:
        raise InputError(f"line {header_line} is empty, so it cannot hold the column names")
    if data_line is not None and data_line <= header.line:
        raise InputError(
            f"{named('data_line')} must come after the column names on line {header.line}"
        )

    notes = []
    if header.line > sample[0].line:
        notes.append(f"Took the column names from line {header.line}, and skipped what is above.")
    rows = _rows(path, encoding, delimiter, data_line or header.line + 1, verbatim)
    columns, lines = _columns(rows, header)
    return Cells(header.cells, columns, lines, "line", delimiter, notes)


def _rows(
    path: Path, encoding: str, delimiter: str, first_line: int, verbatim: bool = False
) -> Generator[Row, None, None]:
    with path.open(encoding=encoding, newline="") as file:

        def lines() -> Iterator[str]:
            yield from islice(file, first_line - 1, None)
            # The reader would take the rest of the file for one cell, and say nothing.
            if first_line + reader.line_num > line:
                raise csv.Error("the cell never ends")

        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
        line = first_line
        try:
            for typed in reader:
                cells = list(map(str.strip, typed))
                # The second is Excel's hint for the delimiter.
                if any(cells) and not (line == 1 and re.fullmatch("sep=.?", "".join(cells))):
                    yield Row(line, typed if verbatim else cells)
                line = first_line + reader.line_num
        except csv.Error as error:
            raise _QuoteError(f"line {line}: {error}. Is a quotation mark left open?") from None


def _sample(path: Path, encoding: str, delimiter: str, first_line: int) -> list[Row]:
    """The first rows, as far as they parse: the full read reports what is wrong further down."""
    sample: list[Row] = []
    with closing(_rows(path, encoding, delimiter, first_line)) as rows, suppress(_QuoteError):
        sample.extend(islice(rows, _SAMPLE_ROWS))
    return sample


def _find_delimiter(path: Path, encoding: str, first_line: int) -> str:
    """The one that gives the most even rows and the most numbers."""
    scores: dict[str, float] = {}
    for delimiter in _DELIMITERS:
        rows = _sample(path, encoding, delimiter, first_line)
        if rows and (width := usual_width(rows)) > 1:
            cells = [cell for row in rows for cell in row.cells[:100]]
            even = sum(len(row.cells) == width for row in rows) / len(rows)
            if delimiter == "," and max(scores.values(), default=0) > 1 and _are_decimal(rows):
                continue
            scores[delimiter] = even + sum(map(looks_numeric, cells)) / len(cells)
    return max(scores, key=scores.__getitem__, default="\t")


def _are_decimal(rows: list[Row]) -> bool:
    """Whether the commas that part these cells stand between digits, bar a title's."""
    parted = (pairwise(row.cells) for row in rows)
    inside = sum(all(a[-1:].isdigit() and b[:1].isdigit() for a, b in pairs) for pairs in parted)
    return inside > 0.9 * len(rows)


def _columns(rows: Iterator[Row], header: Row) -> tuple[list[pa.Array], "array[int]"]:
    width = len(header.cells)
    names = max(i + 1 for i, name in enumerate(header.cells) if name)
    blocks: list[list[pa.Array]] = [[] for _ in range(width)]
    lines = array("q")
    while block := list(islice(rows, max(_BLOCK_CELLS // width, 1))):
        for row in block:
            if len(row.cells) != width:
                _fit(row, header, names)
        lines.extend(row.line for row in block)
        check_size(len(lines), width)
        for parts, cells in zip(
            blocks, zip(*(row.cells for row in block), strict=True), strict=True
        ):
            parts.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(parts, pa.string()) for parts in blocks], lines


def _fit(row: Row, header: Row, names: int) -> None:
    """Trailing delimiters may come and go; any other change of width would shift values."""
    width = len(header.cells)
    if len(row.cells) < names or any(map(str.strip, row.cells[width:])):
        cause = (
            "Is the file cut short, or this a note below the table?"
            if len(row.cells) < names
            else "A value that holds the delimiter, such as a decimal comma, needs quotation marks."
        )
        raise InputError(
            f"line {row.line} has {len(row.cells)} cells, but there are {names} column names. "
            f"{cause} If the layout was misread, give {argument('delimiter')} or "
            f"{argument('header_line')}"
        )
    row.cells[:] = (row.cells + [""] * width)[:width]
