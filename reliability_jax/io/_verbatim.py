"""Columns as text, exactly as a file has them; and as the slices that results are broken into."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reliability_jax._inputs.names import MISSING, MISSING_MARKS, clean
from reliability_jax.io._npy import decoded
from reliability_jax.io._numbers import looks_numeric


def column_text(column: pa.Array) -> pd.Series:
    """An Arrow column of any type. No digit is lost, and what is missing is empty."""
    try:
        texts = pc.cast(column, pa.string())
    except pa.ArrowException:  # lists, and bytes that are no text
        cells = (cell.hex() if isinstance(cell, bytes) else cell for cell in column.to_pylist())
        texts = pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    return texts.fill_null("").to_pandas()


def vector_text(values: NDArray[Any]) -> pd.Series:
    """A NumPy vector, likewise."""
    texts = pd.Series(decoded(values).astype(str))
    if values.dtype.kind == "f":
        texts = texts.str.removesuffix(".0")
    return texts.mask(np.isnan(values), "") if values.dtype.kind in "fmM" else texts


def slice_values(texts: pd.Series, missing: Collection[str]) -> pd.Series:
    """Clean text. As in any table, NA and its like are missing only among numbers."""
    counts = texts.value_counts()
    values = pd.Series([clean(text) for text in counts.index], counts.index, object)
    folded = values.str.lower()
    marked, usual = folded.isin(["", *map(str.lower, missing)]), folded.isin(MISSING_MARKS)
    numeric = values.map(looks_numeric).astype(bool)
    if 2 * counts[numeric & ~marked].sum() >= counts[~(marked | usual)].sum() > 0:
        marked |= usual
    return texts.map(values.mask(marked, MISSING)).astype(object)
