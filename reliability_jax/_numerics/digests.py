"""Short digests by which stores and checkpoints know their data again. They must never change."""

import hashlib
from collections.abc import Iterable

import jax
import numpy as np


def digest(parts: Iterable[object]) -> str:
    """Of texts, arrays and keys, in order."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            hashed.update(part.encode() + b"\0")
            continue
        if isinstance(part, jax.Array) and jax.numpy.issubdtype(part.dtype, jax.dtypes.prng_key):
            part = jax.random.key_data(part)
        array = np.asarray(part)
        hashed.update(f"{array.dtype}{array.shape}".encode())
        hashed.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hashed.hexdigest()[:16]
