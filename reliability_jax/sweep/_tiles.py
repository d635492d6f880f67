"""Boxes of cells that are recorded together, and the work that is left in each."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reliability_jax._numerics.maps import even_chunk
from reliability_jax.sweep._plan import REPEAT, Plan, Program
from reliability_jax.sweep._results import Variable

Tile = tuple[int, ...]

_TILE_BYTES = 2**20
_TILE_CELLS = 32, 2**16
_FEWEST_TILES = 16  # so that one damaged file loses little


def tile_shape(plan: Plan, found: dict[str, Variable]) -> tuple[int, ...]:
    """A box within one program. It owes nothing to the batches, so any hardware can resume."""
    cell_bytes = max(math.prod(v.shape) * v.dtype.itemsize for v in found.values())
    cells = np.clip(math.prod(plan.shape) // _FEWEST_TILES, *_TILE_CELLS)
    room = max(min(int(cells), _TILE_BYTES // max(cell_bytes, 1)), 1)
    shape: list[int] = []
    for size in reversed(plan.program_shape):
        shape.insert(0, even_chunk(size, room))
        room //= shape[0]
    if REPEAT in plan.sizes and math.prod(shape) < _TILE_CELLS[0]:
        shape[-1] *= min(room, _TILE_CELLS[0])  # for the repeats that may be added
    return tuple(shape)


class Piece(NamedTuple):
    """Distinct cells of a tile: their places in it, and their rows for the program."""

    tile: Tile
    places: NDArray[Any]
    rows: NDArray[Any]


@dataclass
class Backlog:
    """The tiles that are complete, and the calls done for each cell of those that are begun."""

    tile_shape: tuple[int, ...]
    complete: set[Tile] = field(default_factory=set)
    begun: dict[Tile, NDArray[Any]] = field(default_factory=dict)
    calls_done: int = 0

    def tiles(self, plan: Plan, program: Program) -> Iterator[Tile]:
        """Those of one program, in order."""
        counts = (math.ceil(a / b) for a, b in zip(plan.shape, self.tile_shape, strict=True))
        ranges = zip(plan.sizes, map(range, counts), strict=True)
        return itertools.product(*([program[dim]] if dim in program else r for dim, r in ranges))

    def region(self, plan: Plan, tile: Tile) -> tuple[slice, ...]:
        """Where a tile lies in the arrays."""
        edges = zip(tile, self.tile_shape, plan.shape, strict=True)
        return tuple(slice(at * step, min((at + 1) * step, size)) for at, step, size in edges)

    def pieces(self, plan: Plan, program: Program, span: int) -> Iterator[Piece]:
        """What is left of a program, where a row does up to `span` calls."""
        for tile in self.tiles(plan, program):
            if tile in self.complete:
                continue
            numbers = np.zeros(1, np.uint32)
            for (dim, size), side in zip(plan.sizes.items(), self.region(plan, tile), strict=True):
                if dim not in program:
                    along = np.arange(side.start, side.stop, dtype=np.uint32)
                    numbers = np.add.outer(numbers * size, along).ravel()
            done = self.begun.get(tile, np.zeros_like(numbers))
            for offset in range(0, plan.calls_per_cell - int(done.min()), span):
                first = done + offset
                places = np.flatnonzero(first < plan.calls_per_cell)
                yield Piece(tile, places, np.stack([numbers[places], first[places]], axis=1))


def batches(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """The pieces, cut and gathered into lists of `size` rows; the last may have fewer."""
    batch, room = [], size
    for tile, places, rows in pieces:
        while len(places):
            batch.append(Piece(tile, places[:room], rows[:room]))
            places, rows, room = places[room:], rows[room:], room - len(batch[-1].places)
            if not room:
                yield batch
                batch, room = [], size
    if batch:
        yield batch
