"""The sets of rows that are scored apart, and how rows are dealt into folds and blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

ID = "ID"
LEAST_ROWS, LEAST_SHIFTED_ROWS = 50, 10


class Domain(NamedTuple):
    """`kind` is "id", "shift", "unlabelled", "noise" or "all". A group's rows are related.

    Attributes:
        rows: Places in the arrays of row scores, in a random order.
        groups, blocks: Each of those rows' group, and that group's block of the jackknife.
    """

    name: str
    kind: str
    rows: NDArray[np.int64]
    groups: NDArray[np.int64]
    blocks: NDArray[np.int64]

    @property
    def is_labelled(self) -> bool:
        """If not, its rows hold stand-in targets, which no figure may read."""
        return self.kind != "unlabelled"

    @property
    def is_shifted(self) -> bool:
        """Whether its rows really come from elsewhere, with labels or without."""
        return self.kind in ("shift", "unlabelled")

    def is_judged_under(self, treatment: str, corrections: Sequence[str]) -> bool:
        """Some of all the rows fitted the treatments; and `corrections` are for a shift alone."""
        if self.kind == "all":
            return treatment == "raw"
        return self.is_shifted or treatment not in corrections

    def part(self, chosen: NDArray[Any] | slice) -> "Domain":
        """The rows that a mask, a slice or some places pick."""
        return Domain(
            self.name, self.kind, self.rows[chosen], self.groups[chosen], self.blocks[chosen]
        )

    def distinct(self) -> NDArray[np.int64]:
        """One row of each group."""
        return self.rows[np.sort(np.unique(self.groups, return_index=True)[1])]


def generator(key: jax.Array) -> np.random.Generator:
    """For shuffles on the host, where a new size costs no compilation."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def deal(
    random: np.random.Generator, groups: NDArray[Any], strata: NDArray[Any], hands: int
) -> NDArray[np.int64]:
    """A hand for each row. A group stays whole, and each stratum's groups are spread evenly."""
    _, first, index = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((random.permutation(len(first)), strata[first]))
    return np.argsort(order)[index] % hands
