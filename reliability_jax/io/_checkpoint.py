"""A network's training, kept in a folder so that it can resume."""

import os
import shutil
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._numerics.allowed import checked_count
from reliability_jax.io._archive import Format
from reliability_jax.io._output import replacing_files

_FORMAT = Format("checkpoint", "checkpoint", 1, "rj.io.Checkpoint")


class Checkpoint:
    """For `checkpoint=` in any method of `rj.bnn`. The same call then resumes, to the same weights.

    Each writing replaces the last whole, so a kill loses only the epochs since. The checkpoint of
    other data, options or code is refused, and left as it is.

    Args:
        folder: For one training alone. It is made if need be.
        every: The epochs from one writing to the next. The last epoch is always written.

    Example:
        >>> rj.io.Checkpoint(scratch / "run", every=10).every
        10
    """

    def __init__(self, folder: str | os.PathLike[str], *, every: int = 1) -> None:
        self._folder = Path(folder)
        self.every = checked_count("every", every)

    def _path(self, phase: int) -> Path:
        return self._folder / f"phase-{phase}.npz"

    def _read(self, phase: int, problem: dict[str, str]) -> dict[str, NDArray[Any]] | None:
        path = self._path(phase)
        # A kill while writing leaves one of these, as large as the checkpoint.
        for unfinished in list(self._folder.glob(f".partial-*/{path.name}")):
            shutil.rmtree(unfinished.parent, ignore_errors=True)
        if not path.exists():
            # A folder that cannot be written fails now, and not after the first epoch.
            with replacing_files(self._folder):
                return None
        try:
            document, arrays = _FORMAT.read(path)
            was, names = document.get("problem"), document.get("arrays")
            if (
                not isinstance(was, dict)
                or not isinstance(names, list)
                or set(arrays) != {f"arr_{place}" for place in range(len(names))}
            ):
                raise InputError("it is damaged: it does not describe its arrays")
            for name in was:
                if was[name] != problem.get(name):
                    raise InputError(
                        f"it is of another training, in which {name} was {was[name]}, and not "
                        f"{problem.get(name)}. Repeat that call, or give another folder"
                    )
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return {name: arrays[f"arr_{place}"] for place, name in enumerate(names)}

    def _write(self, phase: int, problem: dict[str, str], arrays: dict[str, NDArray[Any]]) -> None:
        # NumPy's files know no bfloat16, which float32 holds exactly.
        plain = [a.astype("f") if a.dtype.isbuiltin == 2 else a for a in arrays.values()]
        _FORMAT.write(self._path(phase), {"problem": problem, "arrays": list(arrays)}, plain)
