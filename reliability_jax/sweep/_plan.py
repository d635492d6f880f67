"""The cells of a sweep: their checked axes, their order, and the key that each gets."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from reliability_jax._numerics.checks import checked_count

REPEAT = "repeat"
_RESERVED = ("key", "data", REPEAT)


@dataclass(frozen=True)
class Plan:
    """Every dimension with its labels, `repeat` last, and how each reaches the function."""

    coords: dict[str, NDArray[Any]]
    static: dict[str, list[Any]]
    traced: dict[str, NDArray[Any]]
    independent: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
        return tuple(len(labels) for labels in self.coords.values())

    @property
    def cells_per_program(self) -> int:
        """The cells that share one combination of static values."""
        return math.prod(len(v) for name, v in self.coords.items() if name not in self.static)

    def programs(self) -> Iterator[dict[str, int]]:
        """Each combination of places on the static axes."""
        for places in itertools.product(*(range(len(values)) for values in self.static.values())):
            yield dict(zip(self.static, places, strict=True))

    def places(self, program: dict[str, int], cells: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Where the numbered cells of a program lie on every dimension."""
        shape = [1 if name in program else len(labels) for name, labels in self.coords.items()]
        places = np.unravel_index(cells, shape) if shape else ()
        return {k: place + program.get(k, 0) for k, place in zip(self.coords, places, strict=True)}

    def inputs(self, program: dict[str, int], cells: NDArray[Any]) -> tuple[Any, NDArray[Any]]:
        """For each cell, its traced values and the path that `cell_key` takes."""
        places = self.places(program, cells)
        values = {name: axis[places[name]] for name, axis in self.traced.items()}
        path = [places.get(REPEAT, 0 * cells), *(places[name] for name in self.independent)]
        return values, np.stack(path, axis=1).astype(np.uint32)


def cell_key(key: jax.Array, path: jax.Array) -> jax.Array:
    """Fold in the repeat, then the place on each independent axis, in order of their names."""
    for place in path:
        key = jax.random.fold_in(key, place)
    return key


def make_plan(
    axes: Mapping[str, Any],
    *,
    has_key: bool,
    repeats: int | None,
    independent: str | Iterable[str],
    static: str | Iterable[str],
) -> Plan:
    """Check the arguments of `grid` that describe its cells."""
    if not isinstance(axes, Mapping):
        raise ValueError(f"axes must map names to values, but is a {type(axes).__name__}")
    for name in axes:
        if not isinstance(name, str) or name in _RESERVED:
            raise ValueError(f"an axis cannot be named {name!r}: use text other than {_RESERVED}")
    independent = _axis_names("independent", independent, axes)
    static = _axis_names("static", static, axes)
    if not has_key and (repeats is not None or independent):
        raise ValueError("repeats and independent need a key")

    coords, static_values, traced = {}, {}, {}
    for name, values in axes.items():
        if isinstance(values, str) or not np.iterable(values):
            raise ValueError(f"axis {name!r} must be a sequence of values, but is {values!r}")
        values = np.asarray(values) if hasattr(values, "dtype") else list(values)
        if len(values) == 0:
            raise ValueError(f"axis {name!r} is empty")
        coords[name] = _labels(values)
        if name in static:
            static_values[name] = values.tolist() if isinstance(values, np.ndarray) else values
        else:
            traced[name] = _traced_values(name, coords[name])
    if repeats is not None:
        coords[REPEAT] = np.arange(checked_count("repeats", repeats))
    return Plan(coords, static_values, traced, independent)


def _axis_names(
    argument: str, names: str | Iterable[str], axes: Mapping[str, Any]
) -> tuple[str, ...]:
    chosen = {names} if isinstance(names, str) else set(names)
    if unknown := chosen - set(axes):
        raise ValueError(f"{argument} names {sorted(unknown)}, but the axes are {list(axes)}")
    return tuple(sorted(chosen))


def _labels(values: Any) -> NDArray[Any]:
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values
    numbers = all(isinstance(v, int | float) or getattr(v, "shape", None) == () for v in values)
    if numbers or all(isinstance(value, str) for value in values):
        return np.asarray(values)
    return np.fromiter(values, object, len(values))


def _traced_values(name: str, labels: NDArray[Any]) -> NDArray[Any]:
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"axis {name!r} must hold single numbers, or be named in static")
    values = labels.astype(jax.dtypes.canonicalize_dtype(labels.dtype))
    if values.dtype.kind in "iu" and (values != labels).any():
        raise ValueError(f"axis {name!r} does not fit {values.dtype}: use floats, or enable x64")
    return values
