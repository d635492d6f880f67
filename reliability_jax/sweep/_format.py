"""The format of a store: a Zarr 3 group that xarray reads, with our record in its attributes.

Zarr lays the group out in memory, so that making, growing and mending a store are one step:
write those of its files that differ.
"""

import warnings
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore, StorePath

from reliability_jax._errors import InputError
from reliability_jax.sweep._files import Files, side_by_side
from reliability_jax.sweep._header import FORMAT_VERSION, MAKING, METADATA, RECORD, Header, Record
from reliability_jax.sweep._identity import storable
from reliability_jax.sweep._plan import FINISHED, Plan
from reliability_jax.sweep._results import Variable

LABELS_IN_A_CHUNK = 2**16
# A chunk of NaN or 0 is written too, so that a missing file always means damage.
_EVERY_CHUNK: Any = {"write_empty_chunks": True}


def this_run() -> Record:
    """The software and hardware that are about to write."""
    packages = "reliability-jax", "jax", "jaxlib", "numpy", "zarr"
    return {
        "versions": {name: version(name) for name in packages},
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
    }


def check_names(plan: Plan, found: dict[str, Variable]) -> None:
    """Each names a folder."""
    for name in [*found, *plan.coords()]:
        if name in (FINISHED, METADATA) or name.startswith(("__", ".")) or {*name} & {*"/\\ "}:
            raise InputError(f"a store cannot hold an axis or a result named {name!r}")


def check_case(files: Files, plan: Plan, found: dict[str, Variable]) -> None:
    """Most disks of macOS and Windows would keep `x` and `X` in one folder. It needs a claim."""
    names = [*found, *plan.coords(), FINISHED]
    folded = [name.casefold() for name in names]
    alike = [name for name in names if folded.count(name.casefold()) > 1]
    with suppress(FileNotFoundError):
        if alike and (root := files.folder) and (root / FINISHED).samefile(root / FINISHED.upper()):
            raise InputError(f"the disk of {files} ignores case: rename one of {sorted(alike)}")


class Layout:
    """The arrays of a sweep's store: its results, and last the marks of what is finished."""

    def __init__(self, plan: Plan, found: dict[str, Variable], tile: tuple[int, ...]) -> None:
        self.plan, self.found, self.tile_shape = plan, found, tile
        self._files: dict[str, Buffer] = {}
        self._group = zarr.create_group(MemoryStore(self._files), zarr_format=3)
        self._arrays, dims = {}, tuple(plan.sizes)
        for name, v in sorted(found.items()):
            chunks = tile + tuple(max(length, 1) for length in v.shape)
            fill = np.nan if v.dtype.kind in "fc" else 0
            shape = plan.shape + v.shape
            self._arrays[name] = self._array(name, dims + v.dims, shape, chunks, v.dtype, fill)
        dtype = np.uint32 if plan.reduced else bool
        self._arrays[FINISHED] = self._array(FINISHED, dims, plan.shape, tile, dtype, 0, True)

    def arrays(self, files: Files) -> dict[str, Any]:
        """As Zarr arrays whose chunks are in these files."""
        return {
            name: zarr.Array(zarr.AsyncArray(array.metadata, StorePath(files, name), _EVERY_CHUNK))
            for name, array in self._arrays.items()
        }

    def publish(self, files: Files, record: Record, earlier: Header | None) -> None:
        """Write all but the results. Whatever a kill leaves is a store, which this completes."""
        wanted = self._described(record, earlier.attributes if earlier else {})
        header = wanted.pop(METADATA)

        def write(key: str) -> None:
            if not earlier or files.read(key) != wanted[key]:
                files.write(key, wanted[key])

        if not earlier:
            files.write(METADATA, header)  # first, since it is what shows the files to be ours
            side_by_side(write, wanted)
        else:
            # Readers see no new label until the header has grown, and then find it there.
            side_by_side(write, [key for key in wanted if not key.endswith(METADATA)])
            if header != earlier.content:
                files.write(METADATA, header)
            side_by_side(write, [key for key in wanted if key.endswith(METADATA)])
        if files.folder:
            files.remove(MAKING)

    def _described(self, record: Record, attributes: dict[str, Any]) -> dict[str, bytes]:
        """The files that hold labels or metadata."""
        for name, (dim, labels) in self.plan.coords().items():
            labels = storable(labels)
            kind, blank = (str, "") if labels.dtype == object else (labels.dtype, 0)
            chunks = (LABELS_IN_A_CHUNK,)
            self._array(name, (dim,), labels.shape, chunks, kind, blank, True)[...] = labels
        paired = [name for name, dim in self.plan.dim_of.items() if name != dim]
        record = {"format_version": FORMAT_VERSION, **record}
        own = {"coordinates": " ".join([FINISHED, *paired]), RECORD: record}
        self._group.update_attributes(attributes | own)
        with warnings.catch_warnings():
            # xarray warns of a store without it, and Zarr of a store with it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._group.store)
        return {key: content.to_bytes() for key, content in self._files.items()}

    def _array(
        self,
        name: str,
        dims: Any,
        shape: Any,
        chunks: Any,
        dtype: Any,
        fill: Any,
        packed: bool = False,
    ) -> "zarr.Array[Any]":  # not generic in Zarr 3.1.3
        return self._group.create_array(
            name,
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            fill_value=fill,
            dimension_names=dims,
            compressors=[ZstdCodec(level=1), Crc32cCodec()] if packed else [Crc32cCodec()],
            config=_EVERY_CHUNK,
        )
