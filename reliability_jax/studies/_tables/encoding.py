"""The one table encoder: numbers stay, dates become cycles, and text becomes indicators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import plain_name
from reliability_jax._inputs.spellings import caseless
from reliability_jax._text import listed

MOST_CATEGORIES = 50
_FARTHEST = 1e4  # in standard deviations, so that float32 networks stay finite
_CYCLES = (365.2425, 7.0, 1.0)  # in days


def checked_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """With names that are distinct text, and the dtypes that its values show."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"expected a DataFrame, not {type(frame).__name__}: see rj.io.read_table")
    frame = frame.rename(columns=str).infer_objects()
    if not frame.columns.is_unique:
        raise InputError("the columns must have distinct names")
    return frame


def typed(frame: pd.DataFrame, others: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    """Numbers as floats, and the rest through `others`. The file's order of columns is lost."""
    columns = {}
    for name in sorted(frame, key=lambda name: (plain_name(name), name)):
        column = frame[name]
        if not pd.api.types.is_numeric_dtype(column):
            columns[name] = others(column)
            continue
        columns[name] = column.astype(float)
        if (infinite := np.isinf(columns[name])).any():
            raise InputError(f"row {infinite.idxmax()}, column {name!r}: the value is infinite")
    return pd.DataFrame(columns, frame.index)


def is_text(column: pd.Series) -> bool:
    """For a column from `typed`."""
    return column.dtype.kind not in "fM"


def lookalike_notes(texts: pd.DataFrame) -> list[str]:
    """Of categories that differ only in spacing or by a full stop, and may be slips.

    Those that differ in letter case alone are for `slips.unify_spellings`.
    """
    notes = []
    for name, column in texts.items():
        values = pd.Series(sorted(map(str, column.dropna().unique())), dtype=object)
        values = values[~values.map(caseless).duplicated()]
        alike = values[values.map(plain_name).str.rstrip(".").duplicated(keep=False)]
        if len(alike):
            notes.append(f"In {name!r}, {listed(alike)} look alike, but count as different values.")
    return notes


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """Numbers as they are, and dates in days, with NaN where missing."""
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    return np.asarray(column, float)


def unfitted(inputs: pd.DataFrame) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The numbers, and the codes of the text (0 if missing). Each row's are its own alone."""
    numbers, codes = [np.empty((len(inputs), 0))], [np.empty((len(inputs), 0), int)]
    for _, column in inputs.items():
        if is_text(column):
            codes.append(pd.factorize(column, sort=True)[0][:, None] + 1)
            continue
        values = as_numbers(column)[:, None]
        numbers.append(values)
        if column.dtype.kind == "M":
            angles = 2 * np.pi * (values % _CYCLES) / _CYCLES
            numbers += [np.sin(angles), np.cos(angles)]
    return np.hstack(numbers), np.hstack(codes)


def in_full(column: pd.Series) -> NDArray[Any]:
    """A column's inputs with nothing fitted: an indicator for each category, and lastly gaps."""
    if is_text(column):
        return np.asarray(pd.get_dummies(column, dummy_na=column.hasnans))
    return unfitted(column.to_frame())[0]


@dataclass(frozen=True)
class Encoder:
    """Standardises numbers, and makes centred indicators of gaps and of common categories."""

    varied: NDArray[np.int64]
    centre: NDArray[np.float64]
    spread: NDArray[np.float64]
    gappy: NDArray[np.int64]
    categories: NDArray[np.int64]  # (2, indicators): the column and the code of each
    shares: NDArray[np.float64]

    @staticmethod
    def of(numbers: NDArray[Any], codes: NDArray[Any]) -> "Encoder":
        """From the training rows."""
        known, gaps = pd.DataFrame(numbers), np.isnan(numbers).mean(axis=0)
        varied, gappy = np.flatnonzero(known.max() > known.min()), np.flatnonzero(gaps % 1)
        pairs, shares = [], list(gaps[gappy])
        for place, column in enumerate(codes.T):
            counts = np.bincount(column)
            common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
            common = common[(counts[common] > 1) & (counts[common] < len(column))]
            pairs += [(place, code) for code in common]
            shares += list(counts[common] / len(column))
        unit = known[varied].abs().max()  # or squares could overflow
        scaled = known[varied] / unit
        centre, spread = (
            (part * unit).to_numpy(float) for part in (scaled.mean(), scaled.std(ddof=0))
        )
        categories = np.array(pairs, int).reshape(-1, 2).T
        return Encoder(varied, centre, spread, gappy, categories, np.array(shares))

    @property
    def width(self) -> int:
        """The number of inputs that it makes."""
        return len(self.varied) + len(self.shares)

    def __call__(self, numbers: NDArray[Any], codes: NDArray[Any], width: int) -> NDArray[Any]:
        """Filled up to `width` with zeros, so that all splits share one compilation."""
        standard = np.nan_to_num((numbers[:, self.varied] - self.centre) / self.spread)
        present = codes[:, self.categories[0]] == self.categories[1]
        indicators = np.hstack([np.isnan(numbers[:, self.gappy]), present]) - self.shares
        parts = [standard.clip(-_FARTHEST, _FARTHEST), indicators]
        return np.pad(np.hstack(parts, dtype=np.float32), [(0, 0), (0, width - self.width)])
