"""Rows that stay on the host until a batch of them is needed: a stream, or a memory map."""

import operator
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.digests import digest
from reliability_jax._numerics.memory import working_bytes
from reliability_jax._numerics.typed import map_leaves
from reliability_jax.bnn._inputs import Inputs, as_inputs, row_count, row_of, take

T = TypeVar("T")

_BLOCKS_IN_MEMORY = 16


class Block(NamedTuple):
    """Rows in NumPy's arrays, and which of them count. The others are copies of sound ones."""

    x: Inputs
    y: NDArray[Any]
    shown: NDArray[np.bool_]

    def padded(self, size: int, filler: "Block | None" = None) -> "Block":
        """A copy with hidden rows added, which repeat the filler's or else its own."""
        rows = len(self.y)
        spare = take(filler or self, np.arange(rows, size) % len((filler or self).y))
        spare = spare._replace(shown=np.zeros(size - rows, bool))
        return map_leaves(lambda own, more: np.concatenate([own, more]), self, spare)


class Stream:
    """A re-iterable of `(x, y)` batches. Every pass must be like the first."""

    def __init__(self, name: str, batches: Any) -> None:
        if isinstance(batches, Iterator):
            raise InputError(
                f"{name} is a {type(batches).__name__}, which can be read only once: give a list, "
                "a loader, or an object whose __iter__ starts again"
            )
        is_inputs = hasattr(batches, "shape") or isinstance(batches, Mapping)
        if is_inputs or not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__")):
            raise InputError(f"{name} has no targets: give y, or a re-iterable of (x, y) batches")
        self._name, self._batches = name, batches
        self._form: object = None
        # The first pass finds these.
        self.count = self.steps = self.largest = 0

    def blocks(self, epoch: int = 0) -> Iterator[Block]:
        """One pass."""
        if hasattr(self._batches, "set_epoch"):
            self._batches.set_epoch(epoch)
        count = steps = largest = 0
        for batch in self._batches:
            block = self._block(f"batch {steps} of {self._name}", batch)
            count, steps, largest = count + len(block.y), steps + 1, max(largest, len(block.y))
            if self.steps and (steps > self.steps or largest > self.largest):
                raise self._changed("more batches, or a larger one")
            yield block
        if self.steps and (count, steps) != (self.count, self.steps):
            raise self._changed(f"{count} rows in {steps}")
        if not steps:
            raise InputError(f"{self._name} gives no batch")
        self.count, self.steps, self.largest = count, steps, self.largest or largest

    def digest(self) -> str:
        """Of the rows in any order, unless they change from pass to pass, as augmented ones do."""
        first, second = (sum(map(_checksum, self.blocks(epoch))) for epoch in (0, 1))
        return f"in {self.steps} batches, {first if first == second else 'which vary'}"

    def repeats(self) -> bool:
        """Whether the second epoch has the batches of the first, in their order."""
        first = list(map(_checksum, self.blocks(0)))
        return all(map(operator.eq, first, map(_checksum, self.blocks(1))))

    def _block(self, name: str, batch: Any) -> Block:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise InputError(
                f"with no y, {name} must be a pair (x, y), but is a {type(batch).__name__}: "
                "give y, or map each batch to a pair"
            )
        x, y = as_inputs(f"x in {name}", batch[0], np.asarray, False), np.asarray(batch[1])
        if y.shape[:1] != (row_count(x),):
            raise InputError(f"in {name}, x has {row_count(x)} rows, and y has shape {y.shape}")
        form = row_of(x), row_of(y)
        self._form = self._form or form
        if form != self._form:
            raise InputError(
                f"the rows (x, y) of {name} are {form}, but the first were {self._form}: pad or "
                "cast them to one shape and dtype"
            )
        return Block(x, y, np.ones(len(y), bool))

    def _changed(self, found: str) -> InputError:
        return InputError(
            f"{self._name} first gave {self.count} rows in {self.steps} batches of at most "
            f"{self.largest}, and then {found}: each pass must start again, and give as many"
        )


class Mapped:
    """Arrays of which some are memory maps. Any rows can be read, so they train as arrays do."""

    def __init__(self, x: Inputs, y: NDArray[Any], mask: NDArray[np.bool_] | None) -> None:
        self.x, self.y, self.mask, self.count = x, y, mask, len(y)
        self._sound = None if mask is None else np.flatnonzero(mask)
        if mask is not None and not mask.any():
            raise InputError("mask hides every row")
        row_bytes = sum(array[:1].nbytes for array in jax.tree.leaves((x, y)))
        fitting = working_bytes() // _BLOCKS_IN_MEMORY // row_bytes
        self.largest = min(max(fitting, 1), self.count)

    def at(self, picks: NDArray[Any]) -> Block:
        """A copy of these rows, with the axes of `picks`."""
        shown = np.ones(picks.shape, bool) if self.mask is None else self.mask[picks]
        if self._sound is not None:
            picks = np.where(shown, picks, self._sound[picks % len(self._sound)])
        return Block(*take((self.x, self.y), picks), shown)

    def blocks(self) -> Iterator[Block]:
        """All rows in order, a bounded number at a time."""
        for first in range(0, self.count, self.largest):
            yield self.at(np.arange(first, min(first + self.largest, self.count)))

    def digest(self) -> str:
        """Of the rows in order, whatever the size of the blocks."""
        totals = [0] * len(jax.tree.leaves((self.x, self.y, 0)))
        for block in self.blocks():
            totals = list(map(zlib.crc32, map(_bytes, jax.tree.leaves(block)), totals))
        return digest(map(str, totals))


def is_mapped(*values: object) -> bool:
    """Whether they hold a memory map, and nothing traced."""
    # A long list of numbers is slow to search, and is no part of a pytree of inputs.
    leaves = jax.tree.leaves(values, is_leaf=lambda node: type(node) is list and len(node) > 64)
    return any(isinstance(leaf, np.memmap) for leaf in leaves) and not checks.is_traced(values)


def is_pair(validation: Any) -> bool:
    """Whether it is `(x, y)`. In a list of two batches, the second item is a pair too."""
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        return False
    last = validation[1]
    if not isinstance(last, tuple | list) or len(last) != 2:
        return True
    return not getattr(last[1], "ndim", 0)


def on_device(block: T) -> T:
    """In its own dtypes, so that uint8 images travel as bytes."""
    return map_leaves(checks.as_array, block)


def _bytes(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _checksum(block: Block) -> int:
    """A sum over the rows."""
    totals = [0] * len(block.y)
    for array in jax.tree.leaves((block.x, block.y)):
        totals = list(map(zlib.crc32, map(_bytes, array), totals))
    return sum(totals)
