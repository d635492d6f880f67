"""The grid of a risk study: its checked axes, and the slices that a figure or a table shows."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._numerics.risk_settings import SETTINGS, Range

MOST_SLICES_DRAWN = 4


def checked_axes(
    ranges: Mapping[str, Range], spell: Callable[[str], str] = str, /, **axes: object
) -> dict[str, NDArray[Any]]:
    """Each axis's distinct values in rising order. Sizes are integers; `spell` is for messages."""
    checked = {}
    for name, values in axes.items():
        array, allowed = np.asarray(values, float), ranges[name]
        if array.ndim > 1 or array.size == 0:
            raise InputError(
                f"{spell(name)} must be a number or a list of them, but has shape {array.shape}"
            )
        if (outside := array[~allowed.contains(array)]).size:
            raise InputError(f"{spell(name)} must be {allowed.description}, but is {outside[0]:g}")
        checked[name] = np.unique(array).astype(int if SETTINGS[name].whole else float)
    return checked


class Slice(NamedTuple):
    """A part of the grid in which only `along` varies, and the axis that gets the `curves`."""

    along: str
    fixed: dict[str, Any]
    curves: str = "ridge"

    @classmethod
    def all_of(cls, axes: Mapping[Hashable, Any], curves: str = "ridge") -> list[Self]:
        """Of a dataset's `indexes`, along the first of d, n, ridge, ... with several numbers.

        A user's own axes come after the sizes.
        """
        known = [name for name in dict.fromkeys(["d", *SETTINGS]) if name in axes]
        own = [str(name) for name in axes if name not in SETTINGS]
        names = known + own
        ranked = sorted(names, key=lambda name: name not in ("d", "n", *own))
        numeric = [name for name in ranked if axes[name].dtype.kind in "iuf"]
        if not numeric:
            raise InputError(
                f"a figure needs an axis of numbers to draw along, such as d, but has {names}"
            )
        along = next((name for name in numeric if len(axes[name]) > 1), numeric[0])
        held = [name for name in names if name not in (along, curves)]
        combinations = itertools.product(*(axes[name] for name in held))
        return [cls(along, dict(zip(held, values, strict=True)), curves) for values in combinations]

    @property
    def description(self) -> str:
        """What is fixed, in words."""
        words = {name: each.label for name, each in SETTINGS.items() if not each.whole}
        return ", ".join(
            f"{words.get(name, name)} = {value:{'g' if isinstance(value, Real) else ''}}"
            for name, value in self.fixed.items()
        )

    @property
    def peak(self) -> float:
        """Where d = n on the swept axis, or NaN unless ridge fits sweep one size alone."""
        if self.curves != "ridge":
            return np.nan
        return float(self.fixed.get({"d": "n", "n": "d"}.get(self.along, ""), np.nan))


def spread(values: NDArray[Any], count: int) -> NDArray[Any]:
    """At most `count` of the values, evenly placed, with both ends."""
    places: NDArray[np.int64] = np.linspace(0, len(values) - 1, count).round().astype(int)
    return values[np.unique(places)]
