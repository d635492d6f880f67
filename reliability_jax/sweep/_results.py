"""Name what a cell returns, and gather it into a dataset."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from reliability_jax.sweep._plan import Plan

Dims = Mapping[str, str | Sequence[str]]


def named_arrays(result: Any, name: str = "") -> dict[str, jax.Array]:
    """Flatten nested dicts, dataclasses and tuples; nested names are joined by a dot."""
    if dataclasses.is_dataclass(result):
        fields = (f for f in dataclasses.fields(result) if not f.metadata.get("static"))
        result = {f.name: getattr(result, f.name) for f in fields if not f.name.startswith("_")}
    elif isinstance(result, tuple):
        result = dict(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    if result is None:
        return {}
    if not isinstance(result, Mapping):
        try:
            return {name or "value": jnp.asarray(result)}
        except TypeError:
            raise ValueError(f"fn must return arrays, but {name or 'it'} is {result!r}") from None
    arrays: dict[str, jax.Array] = {}
    for field, value in result.items():
        inner = named_arrays(value, f"{name}.{field}" if name else str(field))
        if twice := arrays.keys() & inner.keys():
            raise ValueError(f"fn returns {sorted(twice)} twice")
        arrays |= inner
    return arrays


class Results:
    """The arrays of a whole sweep, on the host."""

    def __init__(self, plan: Plan, cell: dict[str, jax.ShapeDtypeStruct], dims: Dims) -> None:
        if not cell:
            raise ValueError("fn returned no arrays")
        if unknown := dims.keys() - cell.keys():
            raise ValueError(f"dims names {sorted(unknown)}, but fn returns {list(cell)}")
        self._plan, self._shapes = plan, _shapes(cell)
        self._dims = {k: _own_dims(k, shape, dims.get(k)) for k, shape in self._shapes.items()}
        self._check_names()
        self._arrays = {k: np.empty(plan.shape + v.shape, v.dtype) for k, v in cell.items()}

    def admit(self, cell: dict[str, jax.ShapeDtypeStruct], static_values: dict[str, Any]) -> None:
        """Check another program's results against the first, and widen the dtypes if need be."""
        if _shapes(cell) != self._shapes:
            raise ValueError(
                f"fn must return the same names and shapes in every cell, but gives "
                f"{_shapes(cell)} at {static_values} after {self._shapes}"
            )
        for name, array in self._arrays.items():
            self._arrays[name] = array.astype(np.result_type(array, cell[name].dtype), copy=False)

    def write(self, program: dict[str, int], cells: NDArray[Any], batch: dict[str, Any]) -> None:
        """Store a batch, less the padding at its end."""
        places = (0 * cells, *self._plan.places(program, cells).values())
        for name, values in batch.items():
            self._arrays[name][None][places] = np.asarray(values)[: len(cells)]

    def dataset(self) -> xr.Dataset:
        """The labelled results."""
        coords = self._plan.coords
        variables = {k: ((*coords, *self._dims[k]), array) for k, array in self._arrays.items()}
        return xr.Dataset(variables, coords)

    def _check_names(self) -> None:
        lengths: dict[str, int] = {}
        for name, dims in self._dims.items():
            for dim, length in zip(dims, self._shapes[name], strict=True):
                if lengths.setdefault(dim, length) != length:
                    raise ValueError(f"dimension {dim!r} has lengths {lengths[dim]} and {length}")
        names = [*self._plan.coords, *self._dims, *lengths]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"axes, results and dims need distinct names: {sorted(twice)} recurs")


def _shapes(cell: dict[str, jax.ShapeDtypeStruct]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in cell.items()}


def _own_dims(name: str, shape: tuple[int, ...], given: str | Sequence[str] | None) -> list[str]:
    if given is None:
        return [f"{name}_dim_{axis}" for axis in range(len(shape))]
    dims = [given] if isinstance(given, str) else list(given)
    if len(dims) != len(shape) or len(set(dims)) != len(dims):
        raise ValueError(f"dims names the axes of {name!r} {dims}, but its shape is {shape}")
    return dims
