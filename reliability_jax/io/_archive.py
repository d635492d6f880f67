"""Our stored formats: NumPy's `.npz`, with one more member that describes its arrays in JSON."""

import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from reliability_jax._errors import InputError
from reliability_jax.io._npy import read_array
from reliability_jax.io._npz import DAMAGE
from reliability_jax.io._output import replacing_files


@dataclass(frozen=True)
class Format:
    """One of them. `called` and `writer` are for messages."""

    name: str
    called: str
    version: int
    writer: str

    @property
    def _header(self) -> dict[str, object]:
        return {"format": f"reliability_jax {self.name}", "version": self.version}

    def write(self, path: Path, document: dict[str, object], arrays: Sequence[np.ndarray]) -> None:
        """An earlier file is replaced whole, or not at all."""
        header = self._header | {"written_by": metadata.version("reliability-jax")}
        with replacing_files(path.parent, path.name) as (scratch,), scratch.open("w+b") as file:
            np.savez(file, *arrays)
            with zipfile.ZipFile(file, "a") as archive:
                archive.writestr(f"{self.name}.json", json.dumps(header | document))
            file.flush()
            os.fsync(file.fileno())

    def read(self, path: Path) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        """The document, and the arrays under the names that `np.savez` gave them."""
        own = f"{self.name}.json"
        with path.open("rb") as file:
            try:
                archive = zipfile.ZipFile(file)
                if member := archive.testzip():
                    raise zipfile.BadZipFile(f"{member} fails its checksum")
                document = json.loads(archive.read(own)) if own in archive.namelist() else {}
                self._check_header(document)
                members = (member for member in archive.infolist() if member.filename != own)
                return document, dict(_named_array(archive, member) for member in members)
            except InputError:
                raise
            except DAMAGE as error:
                raise InputError(f"it is damaged, or is no {self.called} ({error})") from None

    def _check_header(self, document: object) -> None:
        if not isinstance(document, dict) or document.get("format") != self._header["format"]:
            raise InputError(f"it is damaged, or is no {self.called}: {self.writer} writes those")
        if document.get("version") != self.version:
            raise InputError(
                f"it has format version {document.get('version')!r}, and this release reads up to "
                f"{self.version}: upgrade reliability_jax"
            )


def _named_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[str, np.ndarray]:
    name = member.filename.removesuffix(".npy")
    with archive.open(member) as file:
        try:
            return name, read_array(file, name, member.file_size, limited=False)
        except InputError as error:
            raise InputError(f"it is damaged: {error}") from None
