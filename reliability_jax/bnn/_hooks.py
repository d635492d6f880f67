"""What long training asks of the outside world. `rj.io` supplies both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from numpy.typing import NDArray

# The steps that are done, all the steps, and the latest epoch's figures by name.
Progress: TypeAlias = Callable[[int, int, dict[str, float]], None]
Stored: TypeAlias = dict[str, NDArray[Any]]


@runtime_checkable
class Store(Protocol):
    """Keeps the latest state of each phase of a training, and what that training was."""

    @property
    def every(self) -> int:
        """The epochs from one writing to the next."""

    def _read(self, phase: int, problem: dict[str, str]) -> Stored | None:
        """What was last written, if anything. It raises if that was for another problem."""

    def _write(self, phase: int, problem: dict[str, str], arrays: Stored) -> None:
        """Whole, or not at all."""


@dataclass(frozen=True, eq=False)
class Hooks:
    """Those that a method was given."""

    checkpoint: Store | None
    progress: Progress | None
