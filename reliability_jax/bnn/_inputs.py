"""A network's inputs: one array, or any pytree of arrays that share a first axis of rows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Shape
from reliability_jax._numerics.pytree import path_name
from reliability_jax._numerics.typed import PyTree, map_leaves

T = TypeVar("T")
Inputs: TypeAlias = PyTree


def row_count(x: Inputs) -> int:
    """The length of the first axis."""
    return len(jax.tree.leaves(x)[0])


def take(x: T, index: object) -> T:
    """`array[index]` of each array."""
    return map_leaves(lambda array: array[index], x)


def as_inputs(name: str, x: Any, convert: Callable[[Any], object], stacked: bool) -> Inputs:
    """`x` with each of its arrays converted. With `stacked`, a list or tuple is one array."""

    def walk(node: Any, stacked: bool = False) -> PyTree:
        if isinstance(node, Mapping):
            return {key: walk(part) for key, part in node.items()}
        if type(node) in (list, tuple):
            are_parts = not stacked and node and all(map(_is_part, node))
            return tuple(map(walk, node)) if are_parts else convert(node)
        if jax.tree_util.all_leaves([node]):
            return convert(node)
        return jax.tree.map(walk, node, is_leaf=lambda part: part is not node)

    x = walk(x, stacked)
    shapes = {own: array.shape for own, array in named_arrays(name, x).items()}
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or lengths <= {(), (0,)}:
        found = ", ".join(f"{own} has shape {shape}" for own, shape in shapes.items())
        raise InputError(f"{name} must have a first axis of rows, but {found or 'holds no array'}")
    return x


def _is_part(item: object) -> bool:
    """Whether an item of a list or tuple has rows of its own. A list of numbers is only a row."""
    if type(item) in (list, tuple):
        return isinstance(item, Sequence) and len(item) > 0 and all(map(_is_part, item))
    return bool(getattr(item, "shape", ())) or not jax.tree_util.all_leaves([item])


def named_arrays(name: str, x: Inputs) -> dict[str, Any]:
    """By the names that messages give them, such as "x" or "x.image"."""
    leaves = jax.tree.leaves_with_path(x)
    return {f"{name}.{path_name(path)}" if path else name: array for path, array in leaves}


def require_finite(name: str, x: Inputs) -> None:
    """Of those arrays that are concrete."""
    for own, array in named_arrays(name, x).items():
        if not checks.is_traced(array) and jnp.issubdtype(array.dtype, jnp.inexact):
            checks.require(own, array, checks.FINITE)


@dataclass(frozen=True)
class _Part:
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class _Parts:
    """One row of a pytree."""

    structure: Any
    parts: tuple[_Part, ...]

    def _without_code(self) -> "_SavedParts":
        return _SavedParts(self.structure.unflatten(self.parts))


@dataclass(frozen=True)
class _SavedParts:
    tree: PyTree

    def _with_code(self, like: Sequence[object]) -> _Parts:
        parts, structure = jax.tree.flatten(self.tree)
        return _Parts(structure, tuple(parts))


# For one array, the shape of a row and the name of its dtype.
Row: TypeAlias = tuple[Shape, str] | _Parts


def row_of(x: Inputs) -> Row:
    """What a fit remembers of its inputs."""
    if jax.tree_util.all_leaves([x]):
        return x.shape[1:], x.dtype.name
    arrays, structure = jax.tree.flatten(x)
    return _Parts(structure, tuple(_Part(array.shape[1:], array.dtype.name) for array in arrays))


def made_up(row: Row) -> Inputs:
    """A few fixed inputs: numbers of both signs, or for tokens 0 and 1."""
    if isinstance(row, _Parts):
        return row.structure.unflatten(made_up((part.shape, part.dtype)) for part in row.parts)
    shape, dtype = (4, *row[0]), jax.dtypes.canonicalize_dtype(row[1])
    waves = 2 * np.sin(1 + np.arange(math.prod(shape))).reshape(shape)
    return jnp.asarray(waves if jnp.issubdtype(dtype, jnp.floating) else waves > 0, dtype)


def checked_inputs(name: str, x: Inputs, like: Row) -> Inputs:
    """Finite, with the parts of `like`, in their own dtypes. Integers stay so, as tokens need."""
    with jax.ensure_compile_time_eval():
        x = as_inputs(name, x, checks.as_array, stacked=not isinstance(like, _Parts))
    wanted = like.structure if isinstance(like, _Parts) else jax.tree.structure(0)
    if (found := jax.tree.structure(x)) != wanted:
        raise InputError(f"{name} must have the form of the training inputs, {wanted}, not {found}")
    require_finite(name, x)
    return x


@contextmanager
def naming_shapes(name: str, x: Inputs, like: Row) -> Iterator[None]:
    """Some networks take rows of any size. If one fails on another size, say that this is why."""

    def shapes(row: Row) -> list[Shape]:
        return [part.shape for part in row.parts] if isinstance(row, _Parts) else [row[0]]

    try:
        yield
    except TypeError as error:
        found, wanted = (", ".join(map(str, shapes(row))) for row in (row_of(x), like))
        if found == wanted:
            raise
        raise InputError(
            f"the rows of {name} have the shape {found}, but those of the training had {wanted}"
        ) from error
