"""Harm a sweep that runs in real processes, resume it, and check what comes out."""

import atexit
import itertools
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import reliability_jax as rj

Store = Path | str  # a folder, or an address in the bucket on loopback

CELLS = 406
PATIENCE = 180  # seconds, after which a process counts as hung
SLOW = {"batch_size": 8, "pause": 0.04}
_numbers = itertools.count()


class Worker:
    """One process of the sweep in `_worker.py`."""

    def __init__(self, folder: Path, **options: Any) -> None:
        name = folder / f"worker{next(_numbers)}"
        self._out, self._log = name.with_suffix(".npz"), name.with_suffix(".log")
        self._log.touch()
        text = json.dumps({"out": self._out, "log": self._log} | options, default=str)
        command = [sys.executable, str(Path(__file__).with_name("_worker.py")), text]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8")
        self.messages = ""

    @property
    def computed(self) -> set[int]:
        """The cells that it has computed so far. A kill may cut the last line."""
        return set(map(int, self._log.read_text().split("\n")[:-1]))

    def wait_for(self, cells: int) -> None:
        """Until it has computed that many."""
        deadline = time.monotonic() + PATIENCE
        while len(self.computed) < cells:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise AssertionError(f"ended early with {self.end()}: {self.messages}")
            time.sleep(0.002)

    def end(self) -> int:
        """Its exit status."""
        try:
            self.messages = self.process.communicate(timeout=PATIENCE)[1]
        finally:
            self.process.kill()
        return self.process.returncode

    def result(self) -> dict[str, Any]:
        """Its arrays, once it has ended well."""
        assert self.end() == 0, self.messages
        with np.load(self._out) as arrays:
            return dict(arrays)


def pair(folder: Path, **options: Any) -> list[Worker]:
    """Two processes that meet on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [Worker(folder, port=port, process=process, **options) for process in range(2)]


def assert_same(result: dict[str, Any], reference: dict[str, Any]) -> None:
    """Keys and cell numbers are equal, and means of 50 float32 numbers equal to rounding."""
    assert result.keys() == reference.keys()
    for name, values in reference.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(result[name], values, rtol=0, atol=50 * 2.0**-23)
        else:
            np.testing.assert_array_equal(result[name], values)


def recorded(store: Store) -> set[int]:
    """The cells that a store marks as finished."""
    try:
        return set(np.flatnonzero(rj.sweep.load(store)["finished"]).tolist())
    except FileNotFoundError:
        return set()


def _folder(store: Store) -> Path:
    """For the logs of a store's workers."""
    if isinstance(store, Path):
        return store.parent
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return Path(folder)


def resume(store: Store, reference: dict[str, Any], kept: set[int], **options: Any) -> int:
    """Finish a store, computing all but the kept cells and no others. Returns their number."""
    worker = Worker(_folder(store), store=store, **options)
    assert_same(worker.result(), reference)
    assert worker.computed == set(range(CELLS)) - kept
    return len(kept)


def killed(store: Store, reference: dict[str, Any], rng: np.random.Generator) -> int:
    """SIGKILL at a random moment, and resume with another batch size on other devices."""
    worker = Worker(_folder(store), store=store, **SLOW)
    worker.wait_for(rng.integers(1, CELLS - 50).item())
    time.sleep(rng.uniform(0, SLOW["pause"]))
    worker.process.kill()
    assert worker.end() == -signal.SIGKILL
    devices, size = rng.choice([1, 3, 8]).item(), rng.integers(8, 60).item()
    return resume(store, reference, recorded(store), devices=devices, batch_size=size)


def signalled(store: Store, reference: dict[str, Any], number: int) -> int:
    """SIGINT or SIGTERM loses no cell that was computed, and says how to resume."""
    worker = Worker(_folder(store), store=store, **SLOW)
    worker.wait_for(60)
    worker.process.send_signal(number)
    assert worker.end() in (128 + number, -number)
    assert "run the same sweep again to resume" in worker.messages
    assert recorded(store) == worker.computed
    return resume(store, reference, worker.computed)


def peer_killed(store: Store, reference: dict[str, Any], victim: int) -> int:
    """One of two processes is killed. The other ends by itself, with a message."""
    workers = pair(_folder(store), store=store, **SLOW)
    workers[victim].wait_for(60)
    workers[victim].process.kill()
    assert 0 not in [worker.end() for worker in workers]
    said = workers[1 - victim].messages
    # When the coordinator itself dies, JAX may end the others before the sweep can speak.
    assert "another process of this sweep was lost" in said or (
        victim == 0 and "JAX distributed service detected fatal errors" in said
    ), said
    return resume(store, reference, recorded(store))


def out_of_space(store: Store, reference: dict[str, Any]) -> int:
    """Half way, the system refuses to let any file grow past 100 bytes."""
    worker = Worker(_folder(store), store=store, log=None, fill_disk_at=CELLS // 2, **SLOW)
    assert worker.end() == 1
    assert "could not write" in worker.messages
    return resume(store, reference, recorded(store))


def cut_off(
    store: Store, reference: dict[str, Any], harm: Callable[[], None], mend: Callable[[], None]
) -> int:
    """Once a store holds something, its server stops taking writes. The sweep ends, and says so."""
    # On a busy machine, the sweep could otherwise end before the harm is done.
    with tempfile.NamedTemporaryFile() as hold:
        worker = Worker(_folder(store), store=store, hold=hold.name, **SLOW)
        worker.wait_for(1)
        while not recorded(store):
            assert worker.process.poll() is None, worker.end()
        harm()
    try:
        assert worker.end() == 1
    finally:
        mend()
    assert re.search(r"OSError: .*could not .* s3://.*again to resume", worker.messages)
    return resume(store, reference, recorded(store))


def truncated(store: Path, reference: dict[str, Any]) -> int:
    """Half of a chunk is lost. Its cells, all the repeats of one setting, are computed again."""
    Worker(_folder(store), store=store).result()
    chunk = store / "mean/c/1/3/0/0"
    chunk.write_bytes(chunk.read_bytes()[: chunk.stat().st_size // 2])
    return resume(store, reference, set(range(CELLS)) - set(range(10 * 29, 11 * 29)))
