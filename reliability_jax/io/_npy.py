"""NumPy's format for one array, without pickles."""

import math
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import clean

MOST_BYTES = 2**30
# What NumPy's parser raises on a header that has been changed.
_DAMAGE = (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError)
_LAST_CHARACTER = 0x10FFFF


def read_npy(path: Path) -> NDArray[Any]:
    """The array in a file, whose name the messages give."""
    if not path.is_file():
        raise InputError(f"{path.name!r} is a folder or a stream, not a file")
    with path.open("rb") as file:
        return plain(path.name, read_array(file, path.name, path.stat().st_size))


def check_bytes(size: int) -> None:
    """Refuse arrays past the limit."""
    if size > MOST_BYTES:
        raise InputError(f"its arrays have {size // 2**20:,} MiB; the limit is 1,024 MiB")


def read_header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and the dtype."""
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    except _DAMAGE as error:
        raise InputError(f"{name!r} is not a whole array ({str(error)[:200]})") from None
    return shape, dtype


def read_array(file: IO[bytes], name: str, size: int, *, limited: bool = True) -> NDArray[Any]:
    """From a file of `size` bytes. Its header is not believed so far as to take memory for it."""
    shape, dtype = read_header(file, name)
    if dtype.hasobject:
        raise InputError(
            f"{name!r} holds pickled objects, which could run code and are never read. Save it "
            "with .astype(float) or .astype(str)"
        )
    if limited:
        # An axis of length 0 would hide the others, which still cost time.
        check_bytes(math.prod(abs(axis) or 1 for axis in shape) * (dtype.itemsize or 1))
    if math.prod(shape) * dtype.itemsize > size - file.tell():
        raise InputError(f"{name!r} is not a whole array (it is cut short of the shape {shape})")
    file.seek(0)
    try:
        values = np.lib.format.read_array(file, allow_pickle=False)
    except _DAMAGE as error:
        raise InputError(f"{name!r} is not a whole array ({error})") from None
    if dtype.kind == "U" and dtype.itemsize:
        codes = values.ravel().view(f"{dtype.byteorder}u4")
        if ((codes > _LAST_CHARACTER) | (codes >> 11 == 0xD800 >> 11)).any():
            raise InputError(f"{name!r} is not a whole array (its text is not Unicode)")
    return values


def plain(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """Clean text, or numbers in a form that JAX and pandas take."""
    if values.dtype.kind in "SU":
        distinct, places = np.unique(values, return_inverse=True)
        texts = np.array([clean(str(text)) for text in decoded(distinct)], str)
        return texts[places.ravel()].reshape(values.shape)
    if values.dtype.kind not in "biufM":
        raise InputError(f"{name!r} must hold real numbers or text, not {values.dtype}")
    native = values.dtype.newbyteorder("=")
    return values.astype(float if values.itemsize > 8 else native, copy=False)


def decoded(texts: NDArray[Any]) -> NDArray[Any]:
    """Bytes as UTF-8."""
    return np.char.decode(texts, "utf-8", "backslashreplace") if texts.dtype.kind == "S" else texts
