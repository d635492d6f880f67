"""An earlier commit's package beside this one, so that both can be timed in turns."""

import importlib
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path
from types import ModuleType

_PACKAGE = "reliability_jax"


def subpackage_at(commit: str, name: str) -> ModuleType:
    """`reliability_jax.<name>` as it was then. It needs the git history."""
    root = Path(__file__).parents[2]
    archive = subprocess.check_output(["git", "archive", commit, _PACKAGE], cwd=root)
    current = _unload()
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        sys.path.insert(0, folder)
        try:
            return importlib.import_module(f"{_PACKAGE}.{name}")
        finally:
            sys.path.remove(folder)
            _unload()
            sys.modules.update(current)


def _unload() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]
    return {name: sys.modules.pop(name) for name in names}
