"""A store's files, in a folder or a bucket alike, through Zarr's own back ends.

All else is built on reading, replacing, removing and listing whole files, which any bucket can do.
"""

import builtins
import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import LocalStore, WrapperStore

from reliability_jax.sweep import _back_ends
from reliability_jax.sweep._address import Address, shown_address

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 8


class Files(WrapperStore[Store]):
    """A Zarr store whose failures are OSErrors that name the place and the remedy."""

    _supports_sync_io = False  # later versions of Zarr could otherwise go round `get`

    def __init__(self, store: Store, address: Address) -> None:
        super().__init__(store)
        self.address = address
        self.folder = address if isinstance(address, Path) else None

    @classmethod
    def at(cls, address: Address) -> "Files":
        """For reading only. Nothing is made."""
        if isinstance(address, Path):
            return cls(LocalStore(address, read_only=True), address)
        return cls(_back_ends.store_at(address), address)

    def _with_store(self, store: Store) -> Self:
        other = copy.copy(self)
        other._store = store
        return other

    def with_read_only(self, read_only: bool = False) -> Self:
        """The same files. Zarr 3.1.3 gives its wrappers no such method."""
        return self._with_store(self._store.with_read_only(read_only))

    def __str__(self) -> str:
        return shown_address(self.address)

    __repr__ = __str__

    def shown(self, key: str) -> str:
        """A file's name, for a message."""
        return f"{str(self).rstrip('/')}/{key}"

    async def get(self, key: str, *args: Any, **options: Any) -> Buffer | None:
        """Zarr's way to read."""
        with self.explaining("read"):
            try:
                return await self._store.get(key, *args, **options)
            except FileNotFoundError:  # the folder itself
                return None

    def read(self, key: str) -> bytes | None:
        """A file's bytes, or None if it is not there."""
        content = sync(self.get(key, default_buffer_prototype()))
        return None if content is None else content.to_bytes()

    def write(self, key: str, content: bytes) -> None:
        """Make or replace a file, at one stroke."""
        with self.explaining("write to"):
            sync(self.set(key, default_buffer_prototype().buffer.from_bytes(content)))

    def remove(self, key: str, seconds: float | None = None) -> None:
        """Remove a file, if it is there."""
        with self.explaining("write to"):
            sync(self.delete(key), timeout=seconds)

    def names_in(self, folder: str) -> builtins.list[str]:
        """The files and folders directly within a folder."""
        with self.explaining("read"):
            return [*collect_aiterator(self.list_dir(folder))]

    def keys_under(self, folder: str) -> frozenset[str]:
        """The files at any depth within a folder."""
        with self.explaining("read"):
            return frozenset(collect_aiterator(self.list_prefix(f"{folder}/")))

    @contextmanager
    def explaining(self, verb: str) -> Iterator[None]:
        """Any error within becomes an OSError that says what could not be done."""
        try:
            yield
        except Exception as error:  # each back end has errors of its own
            _back_ends.raise_explained(error, verb, self.address)


def side_by_side(step: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """A step for each item, since a request mostly waits. None is still running after an error."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(step, items))
