"""One writer at a time, with nothing but plain files.

A writer puts down a claim, and then lists the claims. Of two that do so at once, at least one sees
the other. While it lives it rewrites a second file, its pulse. A claim whose pulse stands still is
removed by the next writer, which times that on its own clock. A claim is never written twice, so a
writer that still finds its own knows that nobody has taken over.
"""

import json
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

from reliability_jax.sweep._files import Files
from reliability_jax.sweep._plan import FINISHED

PULSE_SECONDS, DEAD_SECONDS = 2.0, 30.0
_RELEASE_SECONDS = 5  # a claim that cannot be removed expires

_held: set[str] = set()  # by this process


class Lease:
    """The right to write, while it is entered."""

    def __init__(self, files: Files) -> None:
        self._files, self._exits = files, ExitStack()
        # Zarr warns of strange files in a group's folder, but never lists an array's.
        self._name = f"{FINISHED}/writer-{time.time_ns():020d}-{uuid.uuid4().hex}"
        self._ended, self._pulses = threading.Event(), 0

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            exits.enter_context(_file_lock(self._files))
            exits.callback(_held.discard, self._name)
            _held.add(self._name)
            owner = {"host": socket.gethostname(), "machine": _machine(), "process": os.getpid()}
            self._files.write(f"{self._name}.json", json.dumps(owner).encode())
            pulsing = threading.Thread(target=self._pulse, daemon=True)
            pulsing.start()
            exits.callback(self._release, pulsing)
            self._outlast_rivals()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def is_held(self) -> bool:
        """If so, no other writer has begun since this one did."""
        return self._files.read(f"{self._name}.json") is not None

    def lost(self) -> BlockingIOError:
        """The error of a writer that was taken for dead."""
        return BlockingIOError(
            f"another sweep has taken over {self._files}, since this one gave no sign of life for "
            f"{DEAD_SECONDS:g} seconds. When that has ended, run the same sweep again"
        )

    def _pulse(self) -> None:
        while not self._ended.wait(PULSE_SECONDS):
            self._pulses += 1
            with suppress(OSError):  # the next write of results will say so
                self._files.write(f"{self._name}.pulse", str(self._pulses).encode())

    def _release(self, pulsing: threading.Thread) -> None:
        self._ended.set()
        pulsing.join(_RELEASE_SECONDS)
        with suppress(OSError):
            self._files.remove(f"{self._name}.json", _RELEASE_SECONDS)
            if self._pulses:
                self._files.remove(f"{self._name}.pulse", _RELEASE_SECONDS)

    def _outlast_rivals(self) -> None:
        """Return when no other claim is left. Of two that live, the later gives way first."""
        watched: dict[str, _Rival] = {}
        removed: set[str] = set()
        while names := sorted(self._rivals() - removed):
            for name in names:
                rival = watched[name] = watched.get(name) or _Rival(self._files, name)
                is_alive = rival.is_alive()
                if is_alive and (name < self._name or rival.seconds() > 3 * PULSE_SECONDS):
                    raise _busy(self._files, rival.shown)
                if is_alive is False:
                    rival.remove()
                    removed.add(name)
                else:
                    time.sleep(PULSE_SECONDS / 10)

    def _rivals(self) -> set[str]:
        keys = (
            f"{FINISHED}/{n}" for n in self._files.names_in(FINISHED) if n.startswith("writer-")
        )
        names = {key.removesuffix(".json") for key in keys if key.endswith(".json")}
        if self._name not in names:
            raise _unlisted(self._files) if self.is_held() else self.lost()
        return names - {self._name}


class _Rival:
    """Another claim, watched for a sign of life."""

    def __init__(self, files: Files, name: str) -> None:
        self._files, self._name, self._announced = files, name, False
        try:
            owner = json.loads(files.read(f"{name}.json") or b"")
            self.shown = f" (process {owner['process']} on {owner['host']})"
            self._process = int(owner["process"]) if owner["machine"] == _machine() else None
        except (ValueError, KeyError, TypeError):
            self.shown, self._process = "", None
        self._first_pulse, self._since = files.read(f"{name}.pulse"), time.monotonic()

    def seconds(self) -> float:
        """How long it has been watched."""
        return time.monotonic() - self._since

    def remove(self) -> None:
        """Take its claim away."""
        self._files.remove(f"{self._name}.json")
        self._files.remove(f"{self._name}.pulse")

    def is_alive(self) -> bool | None:
        """None while it is too soon to say."""
        if self._process == os.getpid():
            return self._name in _held
        if self._process and (known := _is_alive_here(self._process)) is not None:
            return known
        still_for = self.seconds()
        if self._files.read(f"{self._name}.pulse") not in (self._first_pulse, None):
            return True
        if still_for > 2 * PULSE_SECONDS and not self._announced:
            self._announced = True
            waiting = f"Waiting up to {DEAD_SECONDS:g} seconds for a sign of the last writer"
            print(f"{waiting} of {self._files}{self.shown}.", file=sys.stderr, flush=True)
        return False if still_for > DEAD_SECONDS else None


def _is_alive_here(process: int) -> bool | None:
    """One that runs may have got a dead writer's number, so only its pulse can say."""
    if not psutil.pid_exists(process):
        return False
    with suppress(psutil.Error):
        known = {psutil.STATUS_ZOMBIE: False, psutil.STATUS_STOPPED: True}
        return known.get(psutil.Process(process).status())
    return None


def _machine() -> str:
    """The same for all that number processes alike. Containers may share a host name."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)


@contextmanager
def _file_lock(files: Files) -> Iterator[None]:
    """Release 0.1.0 knows only this lock, so it is taken too, where the file system has it."""
    with ExitStack() as exits:
        try:
            if files.folder and sys.platform != "win32":
                import fcntl

                (files.folder / FINISHED).mkdir(parents=True, exist_ok=True)
                file = exits.enter_context((files.folder / FINISHED / "lock").open("ab"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                exits.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a fork may share the file
        except BlockingIOError:
            raise _busy(files) from None
        except OSError:
            pass
        yield


def _unlisted(files: Files) -> OSError:
    return OSError(
        f"a listing of {files} lacks a file that was just written, so a sweep could see neither "
        "other writers nor finished work. Look for a doubled slash, or a mount's cache"
    )


def _busy(files: Files, who: str = "") -> BlockingIOError:
    return BlockingIOError(f"another sweep is writing to {files}{who}: wait, or stop it")
