"""NumPy archives, without pickles."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax.io._npy import check_bytes, plain, read_array, read_header

# What zipfile and json raise on bytes that have been cut off or changed. A RuntimeError is a
# password, or a compression that Python lacks.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)

Members = dict[str, zipfile.ZipInfo]


def read_npz(path: Path, choose: Callable[[list[str]], Iterable[str]]) -> dict[str, NDArray[Any]]:
    """The arrays that `choose` picks from the names. The others are not read."""
    with _opened(path) as (archive, members):
        arrays = _arrays(archive, {name: members[name] for name in choose(list(members))})
    return {name: plain(name, values) for name, values in arrays.items()}


def read_vectors(
    path: Path, rows: int, choose: Callable[[list[str]], Iterable[str]]
) -> dict[str, NDArray[Any]]:
    """As `read_npz`, of the arrays that have a number, a date or text for each row, as they are."""
    with _opened(path) as (archive, members):
        vectors = {}
        for name, member in members.items():
            with archive.open(member) as file, suppress(InputError):
                shape, dtype = read_header(file, name)
                if shape in ((rows,), (rows, 1)) and dtype.kind in "biufcmMSU":
                    vectors[name] = member
        arrays = _arrays(archive, {name: vectors[name] for name in choose(list(vectors))})
    return {name: values.ravel() for name, values in arrays.items()}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, Members]]:
    if path.exists() and not path.is_file():
        raise InputError("it is a folder or a stream, not a file")
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive, {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        except InputError:
            raise
        except DAMAGE as error:
            raise InputError(
                f"it is not a whole .npz file ({error}). Write it with numpy.savez"
            ) from None


def _arrays(archive: zipfile.ZipFile, members: Members) -> dict[str, NDArray[Any]]:
    check_bytes(sum(member.file_size for member in members.values()))
    arrays = {}
    for name, member in members.items():
        with archive.open(member) as file:
            arrays[name] = read_array(file, name, member.file_size)
    return arrays
