"""A model's arguments as a pytree: arrays and floats are leaves, and all else is static."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import programs
from reliability_jax._numerics.checks import DType, Shape, as_array
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree

# The library keeps values of its own among the arguments, under names that no argument can have.
FREE_PARAMS = "unconstrained params"
FIXED_PARAMS = "fixed params"
PICKED_ROWS = "picked rows"
RESERVED = FREE_PARAMS, FIXED_PARAMS, PICKED_ROWS


class _Constant(NamedTuple):
    # With the type, 1 and True do not share a compilation.
    kind: type
    value: Any


class _Blank(NamedTuple):
    """What is left of an array whose values nothing reads."""

    shape: tuple[int, ...]
    dtype: DType


@pytree
class Arguments:
    """For each name, its arrays, and a skeleton with `None` in their places."""

    arrays: dict[str, list[jax.Array]]
    skeletons: tuple[tuple[str, Any, tuple[_Constant | _Blank | None, ...]], ...] = static()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Arguments":
        """Lists of numbers and pandas columns become arrays; other containers keep their form."""
        arrays, skeletons = {}, []
        for name in sorted(values):
            leaves, structure = jax.tree.flatten(values[name], is_leaf=_is_list_of_numbers)
            leaves = [_leaf(name, leaf) for leaf in leaves]
            arrays[name] = [leaf for leaf in leaves if not isinstance(leaf, _Constant)]
            slots = tuple(leaf if isinstance(leaf, _Constant) else None for leaf in leaves)
            skeletons.append((name, structure, slots))
        return cls(arrays, tuple(skeletons))

    def values(self) -> dict[str, Any]:
        """The keyword arguments."""
        values = {}
        for name, structure, slots in self.skeletons:
            arrays = iter(self.arrays[name])
            values[name] = structure.unflatten(
                next(arrays) if slot is None else _filled(slot) for slot in slots
            )
        return values

    def given(self) -> dict[str, Any]:
        """Those that the user gave."""
        return {name: value for name, value in self.values().items() if name not in RESERVED}

    def only(self, name: str) -> PyTree:
        """One of them, or None."""
        own = tuple(skeleton for skeleton in self.skeletons if skeleton[0] == name)
        return replace(self, skeletons=own).values().get(name)

    def with_leaves(self, name: str, like: PyTree) -> "Arguments":
        """With the arrays of one argument taken from a pytree of its form."""
        return replace(self, arrays=self.arrays | {name: jax.tree.leaves(like)})

    def updated(self, values: Mapping[str, Any]) -> "Arguments":
        """With some arguments replaced."""
        return Arguments.of(self.values() | dict(values))

    def map(self, fn: Callable[[jax.Array], Any], names: Collection[str]) -> "Arguments":
        """With `fn` applied to the arrays of the named arguments."""
        changed = {name: [fn(array) for array in self.arrays[name]] for name in names}
        return replace(self, arrays=self.arrays | changed)

    def sources(
        self, fn: Callable[["Arguments"], PyTree], visit: programs.Visit[Any] = programs.joined
    ) -> PyTree:
        """For each result of `fn`, the names of the arguments whose values may reach it."""
        program, results = jax.make_jaxpr(fn, return_shape=True)(self)
        names = [frozenset([name]) for name in sorted(self.arrays) for _ in self.arrays[name]]
        return jax.tree.unflatten(jax.tree.structure(results), programs.walk(program, names, visit))

    def needed_by(self, fn: Callable[["Arguments"], PyTree]) -> "Arguments":
        """Without the arrays that `fn` does not read, so that results do not carry the data."""
        needed = frozenset().union(*jax.tree.leaves(self.sources(fn)))
        return self.keeping({k: v for k, v in self.arrays.items() if k in needed or k in RESERVED})

    def keeping(self, arrays: Mapping[str, list[jax.Array]]) -> "Arguments":
        """With these arrays, and only the shapes of the other arguments'."""
        skeletons = []
        for name, structure, slots in self.skeletons:
            if name not in arrays:
                blanks = (_Blank(array.shape, array.dtype) for array in self.arrays[name])
                slots = tuple(next(blanks) if slot is None else slot for slot in slots)
            skeletons.append((name, structure, slots))
        return Arguments({name: arrays.get(name, []) for name in self.arrays}, tuple(skeletons))

    def shapes(self, leading_axes: int) -> dict[str, list[tuple[Shape, str]]]:
        """Each array's shape after those axes and its dtype, whether or not its values are kept."""
        shapes = {}
        for name, _, slots in self.skeletons:
            kept = [(x.shape[leading_axes:], str(x.dtype)) for x in self.arrays[name]]
            shapes[name] = kept or [(x.shape, str(x.dtype)) for x in slots if isinstance(x, _Blank)]
        return {name: own for name, own in shapes.items() if own}

    def filled(
        self,
        shapes: Mapping[str, list[tuple[Shape, str]]],
        fill: Callable[[str, Shape, str], jax.Array],
    ) -> "Arguments":
        """With `fill(name, shape, dtype)` in the place of every array."""
        arrays = {name: [fill(name, *own) for own in shapes.get(name, ())] for name in self.arrays}
        skeletons = tuple(
            (
                name,
                structure,
                tuple(slot if isinstance(slot, _Constant) else None for slot in slots),
            )
            for name, structure, slots in self.skeletons
        )
        return Arguments(arrays, skeletons)


def _is_list_of_numbers(value: Any) -> bool:
    """A list of pytrees with no leaves, such as a network's layers without weights, is not one."""

    def is_plain(item: object) -> bool:
        if isinstance(item, list | tuple):
            return all(map(is_plain, item))
        return item is None or isinstance(item, Number | np.bool_)

    if not isinstance(value, list) or not is_plain(value):
        return False
    return bool(jax.tree.leaves(value)) or None not in value


def _leaf(name: str, value: Any) -> jax.Array | _Constant:
    try:
        if isinstance(value, np.integer | np.bool_ | np.str_):
            value = value.item()
        if isinstance(value, jax.Array | float):
            return jnp.asarray(value)
        if isinstance(value, list) or hasattr(value, "__array__"):
            return as_array(value)
        hash(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"argument {name!r} must be numeric or hashable: {error}") from None
    return _Constant(type(value), value)


def _filled(slot: _Constant | _Blank) -> PyTree:
    return slot.value if isinstance(slot, _Constant) else jnp.zeros(slot.shape, slot.dtype)
