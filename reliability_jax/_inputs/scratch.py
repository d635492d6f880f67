"""Scratch folders that do not outlast their run, however it ends. Nothing heavy is imported."""

import os
import platform
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

_PREFIX, _LOCK = ".partial-", ".partial-lock"
_ABANDONED_AFTER = 7 * 24 * 3600  # in seconds, where no lock can tell
_REMOVALS = 3
_in_use: set[Path] = set()
# Held while files move into place, so that a run is never stopped with half of them replaced.
uninterrupted = threading.RLock()


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A new folder inside this one. Those that killed runs left there are removed first."""
    for other in folder.glob(_PREFIX + "[a-z0-9_]" * 8):
        with suppress(OSError):
            if other.absolute() not in _in_use and _is_abandoned(other):
                shutil.rmtree(other)
    with uninterrupted:
        scratch = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder)).absolute()
        _in_use.add(scratch)
    try:
        with (scratch / _LOCK).open("wb", buffering=0) as lock:
            # The system lets go of a lock when its process dies. The name comes after it, so that
            # a folder with a name and no lock is a dead run's.
            if _took(lock):
                lock.write(_host())
            yield scratch
    finally:
        with uninterrupted:
            shutil.rmtree(scratch, ignore_errors=True)
            _in_use.discard(scratch)


def stop_process(status: int) -> None:
    """End at once, from any thread, and leave no scratch folder."""
    with uninterrupted:
        for scratch in [*_in_use] * _REMOVALS:  # another thread may still be writing into it
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(status)


def _is_abandoned(scratch: Path) -> bool:
    """Another host's lock may not show on a shared disk, and earlier releases took none."""
    is_old = time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER
    if not (scratch / _LOCK).exists():
        return is_old
    with (scratch / _LOCK).open("r+b") as lock:
        return (is_old or lock.read() == _host()) and _took(lock)


def _took(lock: IO[bytes]) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _host() -> bytes:
    return os.fsencode(platform.node()) + b"\n"
