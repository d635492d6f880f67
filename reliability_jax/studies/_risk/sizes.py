"""The sizes of a study with a spectrum: their defaults, and which of them share a program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.risk_grid import checked_axes
from reliability_jax._numerics.risk_settings import GAUSSIAN_AXES, MAX_GAUSSIAN_SIZE
from reliability_jax._text import named

_ROWS = 100
_BEYOND = 4  # sizes between the last ratio and the end of a long spectrum
_GROWTH = 4


class Sizes(NamedTuple):
    """The values of both axes, and a note if a spectrum's length chose them."""

    n: NDArray[Any]
    d: NDArray[Any]
    notes: list[str]


def chosen_sizes(
    n: Numbers | None, d: Numbers | None, length: int | None, ratios: Sequence[float]
) -> Sizes:
    """By default d is these `ratios` of n, and ends at the `length` of a spectrum that has one."""

    def multiples(size: int, most: int) -> NDArray[Any]:
        return np.multiply(ratios, size).round().clip(1, most)

    def checked(name: str, values: object) -> NDArray[Any]:
        return checked_axes(GAUSSIAN_AXES, **{name: values})[name]

    if n is None and d is None and length and length <= _ROWS:
        rows = checked("n", multiples(length, MAX_GAUSSIAN_SIZE).clip(min(length, 2)))
        note = f"So few features cannot pass n = {_ROWS}, so d is all {length}, and n runs from "
        note += f"{rows[0]} to {rows[-1]}. Give {named('n')} or {named('d')} for other sizes."
        return Sizes(rows, checked("d", length), [note])
    rows = checked("n", _ROWS if n is None else n)
    if d is not None:
        return Sizes(rows, checked("d", d), [])
    most = length or MAX_GAUSSIAN_SIZE
    features = np.r_[multiples(rows[-1], most), rows.clip(1, most)]
    if length and length > features.max():
        features = np.r_[features, np.geomspace(features.max(), length, 1 + _BEYOND).round()]
    elif length and length < rows[-1]:
        features = np.r_[features, np.linspace(1, length, len(ratios) // 2).round()]
    return Sizes(rows, checked("d", features), [])


def size_class(sizes: NDArray[Any], smallest: int) -> NDArray[Any]:
    """Sizes of one class are padded to their largest: all up to `smallest`, then by fours."""
    return np.searchsorted(smallest * _GROWTH ** np.arange(12), sizes)


def padded_widths(d: NDArray[Any]) -> list[int]:
    """For each d, the length of the vectors in a formula, whose program is dear to compile."""
    classes = (size_class(d, 1024) + 1) // 2  # by sixteens
    return [int(d[classes == own].max()) for own in classes]
