"""Parquet files."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reliability_jax._errors import InputError
from reliability_jax.io._cells import Cells, check_size


def read_parquet(path: Path, verbatim: bool) -> Cells:
    """Read numbers as float64 and all else as text; or, `verbatim`, each column as it is."""
    try:
        with pq.ParquetFile(path) as file:
            check_size(file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"it is not a whole Parquet file ({error})") from None
    rows = range(1, table.num_rows + 1)
    if verbatim:
        table = _with_range_index(table)
        return Cells(table.column_names, table.columns, rows, "row", None, [])
    # This is what pandas calls an index without a name.
    index = [name for name in table.column_names if name.startswith("__index_level_")]
    table = table.drop_columns(index)
    names = table.column_names
    notes = ["Left out the saved pandas index."] if index else []
    return Cells(names, [_plain(column) for column in table.columns], rows, "row", None, notes)


def _with_range_index(table: pa.Table) -> pa.Table:
    """Of an index that rises evenly, as ids may, pandas saves only the ends."""
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        (index,) = table.schema.pandas_metadata["index_columns"]
        ids, name = range(index["start"], index["stop"], index["step"]), index["name"]
        is_telling = name is not None or ids != range(table.num_rows)
        if is_telling and len(ids) == table.num_rows and name not in table.column_names:
            return table.add_column(0, str(name or "__index_level_0__"), pa.array(ids))
    return table


def with_lists_spread(cells: Cells) -> Cells:
    """A column of equally long lists, such as `logits`, becomes `logits_0`, `logits_1`, ..."""
    named = {}
    for name, column in zip(cells.names, cells.columns, strict=True):
        is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        lengths = pc.list_value_length(column).unique().to_pylist() if is_list else []
        if len(lengths) != 1 or not lengths[0] or not pa.types.is_floating(column.type.value_type):
            named[name] = column
            continue
        check_size(len(column), lengths[0])
        named |= {f"{name}_{k}": _plain(pc.list_element(column, k)) for k in range(lengths[0])}
    return cells._replace(names=list(named), columns=list(named.values()))


def _plain(column: pa.Array) -> pa.Array:
    kind = column.type
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    # As float64, ids past 2^53 would merge. As text they are still numbers wherever those are read.
    ends = pc.min_max(column).as_py().values() if pa.types.is_integer(kind) else ()
    is_long = any(abs(end or 0) > 2**53 for end in ends)
    if any(is_kind(kind) for is_kind in numeric) and not is_long:
        return pc.cast(column, pa.float64(), safe=False)
    try:
        return pc.cast(column, pa.string()).fill_null("")
    except pa.ArrowException:
        return column  # lists and bytes: refused later, unless the column is dropped
