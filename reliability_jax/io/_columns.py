"""Decide which columns are numbers, and convert them."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import MISSING_MARKS, plain_name
from reliability_jax._inputs.reading import TextColumn
from reliability_jax._inputs.spellings import caseless
from reliability_jax._text import argument
from reliability_jax.io._cells import Cells
from reliability_jax.io._numbers import Readings, matching, to_floats, units_in

_MOST_COMPARED = 1000
_TOTAL = r"(?i)\b(totals?|sum)\b"


def typed_columns(
    cells: Cells,
    *,
    numeric: Collection[str],
    categorical: Collection[str],
    missing: Collection[str],
    decimal: str | None,
) -> dict[str, NDArray[Any]]:
    """Each column as float64 with NaN, or as text with None. Notes are added to `cells.notes`."""
    typed: dict[str, Any] = {}
    pending: dict[str, tuple[Any, Readings]] = {}
    for name, column in zip(cells.names, cells.columns, strict=True):
        if column.type not in (pa.string(), pa.float64()):
            raise InputError(
                f"column {name!r} holds {column.type} values: leave it out with {argument('drop')}"
            )
        if name in categorical:
            typed[name] = _text(pc.cast(column, pa.string()), missing)
            continue
        if column.type == pa.float64():
            typed[name] = np.asarray(column.fill_null(np.nan))
            continue
        present = _without(column, [*MISSING_MARKS, *missing])
        readings = Readings.of(present)
        numbers, count = (readings.point | readings.comma).sum(), len(present) - present.null_count
        if count and matching(present, "(?i)^(true|false)$").sum() == count:
            is_true = pc.equal(pc.utf8_lower(present), "true")
            typed[name] = np.asarray(pc.cast(is_true, pa.float64()).fill_null(np.nan))
        elif 2 * numbers >= count or name in numeric:
            typed[name], pending[name] = None, (present, readings)
        else:
            typed[name] = _text(column, missing)
            if numbers:
                cells.notes.append(
                    f"Column {name!r} is text: just {numbers:,} of {count:,} values are numbers."
                )

    shown = {mark for _, readings in pending.values() if (mark := readings.decimal)}
    for name, (column, readings) in pending.items():
        mark = decimal or readings.decimal or _unshown_decimal(cells, name, column, readings, shown)
        typed[name] = _numbers(cells, name, column, readings, mark, forced=name in numeric)
    if "," in shown and decimal is None:
        cells.notes.append("Read decimal commas.")

    # A code such as -999 also matches -999.0, and the numbers of a Parquet file.
    marks = pa.array(list(missing), pa.string())
    codes = to_floats(marks.filter(Readings.of(marks).point), ".")
    finite = {k: _finite(cells, k, v, codes) for k, v in typed.items() if v.dtype == float}
    _refuse_totals(cells, finite.values())
    for name in (name for name in typed if name not in finite):
        _note_lookalikes(cells, name, set(typed[name]) - {None})
    return typed | finite


def _note_lookalikes(cells: Cells, name: str, values: set[str]) -> None:
    """They may be one value. Where only case differs, the study decides, and says what it did."""
    seen: dict[str, str] = {}
    found: dict[str, str] = {}
    for value in sorted(values) if len(values) <= _MOST_COMPARED else ():
        if (other := seen.setdefault(plain_name(value).rstrip("."), value)) != value:
            remark = (
                "differ only in letter case or Unicode form"
                if caseless(other) == caseless(value)
                else "count as different values. If they are one, write it one way"
            )
            found.setdefault(remark, f"In column {name!r}, {other!r} and {value!r} {remark}.")
    cells.notes.extend(found.values())


def _refuse_totals(cells: Cells, columns: Iterable[NDArray[Any]]) -> None:
    """Sums in two columns, or in one under a label, are no accident."""
    sums = sum(
        np.isclose(values[-1], np.nansum(values[:-1]), 1e-4, 0)
        for values in columns
        if values[-1] and (abs(values[:-1]) > 0).sum() > 2
    )
    labelled = any(matching(c[-1:], _TOTAL).any() for c in cells.columns if c.type == pa.string())
    if sums > 1 or (sums and labelled):
        raise InputError(
            f"{cells.row_word} {cells.row_numbers[-1]} holds totals, not data: remove it"
        )


def _without(column: pa.Array, marks: Collection[str]) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(column), pc.utf8_lower(list(marks))), None, column)


def _text(column: pa.Array, missing: Collection[str]) -> NDArray[Any]:
    """In text, "NA" may be Namibia and "none" an answer, so only the user's marks are missing."""
    return np.asarray(_without(column, ["", *missing]), dtype=object)


def _unshown_decimal(
    cells: Cells, name: str, column: pa.Array, readings: Readings, shown: set[str]
) -> str:
    """The mark for a column whose cells fit both: whole numbers, or the likes of 1.234."""
    unclear = matching(column, "[.,]") & readings.point
    if not unclear.any():
        return "."
    if len(shown) == 1:
        return next(iter(shown))
    row = int(unclear.argmax())
    # Programs that write commas between cells write points within them.
    if cells.delimiter in (",", None) and not shown and not matching(column, ",").any():
        return "."
    raise InputError(
        f"{cells.place(row, name)}: {column[row].as_py()!r} could have a decimal mark or a mark "
        f"for thousands. Give {argument('decimal', '.')} or {argument('decimal', ',')}"
    )


def _numbers(
    cells: Cells, name: str, column: pa.Array, readings: Readings, decimal: str, *, forced: bool
) -> NDArray[np.float64]:
    bad = np.asarray(column.is_valid()) & ~(readings.point if decimal == "." else readings.comma)
    if bad.any():
        row = int(bad.argmax())
        value = column[row].as_py()[:60]
        other_mark = readings.point[row] or readings.comma[row]
        kind = f"a number with the decimal mark {decimal!r}" if other_mark else "a number"
        others = f" (nor are {bad.sum() - 1:,} more in this column)" if bad.sum() > 1 else ""
        fault = f"{cells.place(row, name)}: {value!r} is not {kind}{others}"
        numbers = (readings.point | readings.comma).sum()
        if 2 * numbers < len(column) - column.null_count:
            marks = f". If it marks a missing value, give {argument('missing', value)}"
            raise TextColumn(
                f"{fault}. The column must be numeric, but holds text{marks if numbers else ''}"
            )
        remedies = [f"{argument('missing', value)} if it marks a missing value"]
        if row == 0 and cells.row_word == "line":
            below = argument("data_line", cells.row_numbers[0] + 1)
            remedies.append(f"{below} if this line holds units")
        if not forced:
            remedies.append(f"{argument('categorical', name)} or {argument('drop', name)}")
        raise InputError(f"{fault}. Correct it, or give {', or '.join(remedies)}")
    for unit in units_in(column):
        bare = np.asarray(column.is_valid()) & ~matching(column, f"[{unit}]")
        if bare.any():
            row = int(bare.argmax())
            raise InputError(
                f"{cells.place(row, name)}: {column[row].as_py()!r} lacks the {unit} of other "
                "values in this column, so their units may differ. Write them all one way"
            )
        cells.notes.append(f"Read column {name!r} without its {unit} signs.")
    return to_floats(column, decimal)


def _finite(cells: Cells, name: str, values: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    values = np.where(np.isin(values, codes), np.nan, values)
    if np.isinf(values).any():
        row = int(np.isinf(values).argmax())
        raise InputError(
            f"{cells.place(row, name)}: the value is infinite. Correct it, or give "
            f"{argument('missing', str(values[row]))} to count it as missing"
        )
    return values
