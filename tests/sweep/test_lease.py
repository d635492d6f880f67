"""One writer at a time, whatever becomes of it."""

import fcntl
import itertools
import json
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
import xarray as xr
import zarr

import reliability_jax as rj
from reliability_jax.sweep import _lease
from reliability_jax.sweep._files import Files
from reliability_jax.sweep._lease import Lease


def draw(key):
    return {"x": jax.random.uniform(key), "n": jax.random.randint(key, (), 1, 9)}


def run(store=None, **options):
    return rj.sweep.grid(draw, {}, key=jax.random.key(0), store=store, **{"repeats": 8} | options)


@pytest.fixture
def store(tmp_path):
    return f"memory://{tmp_path}"


@pytest.fixture
def files(store):
    return Files.at(store).with_read_only(False)


@pytest.fixture
def other_hosts(monkeypatch):
    """Each writer seems to be on a machine of its own, whose clock runs backwards."""
    numbers = itertools.count(10**19, -1)
    monkeypatch.setattr(_lease, "_machine", lambda: str(next(numbers)))
    monkeypatch.setattr(_lease.time, "time_ns", lambda: next(numbers))
    monkeypatch.setattr(_lease, "PULSE_SECONDS", 0.05)


def claims(files):
    return [name for name in files.names_in("finished") if name.startswith("writer-")]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_writer_that_lives_keeps_others_out(store, files, request, elsewhere):
    if elsewhere:
        request.getfixturevalue("other_hosts")
    with Lease(files) as lease:
        with pytest.raises(BlockingIOError, match=r"another sweep is writing.*process \d+ on"):
            run(store)
        assert lease.is_held()
    assert not claims(files)


@pytest.mark.usefixtures("other_hosts")
def test_of_writers_that_start_together_at_most_one_gets_in(files):
    start, end = threading.Barrier(4), threading.Barrier(4)

    def gets_in(_):
        start.wait(60)
        try:
            with Lease(files):
                end.wait(60)
                return True
        except BlockingIOError:
            end.wait(60)
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(gets_in, range(4))) <= 1


@pytest.mark.parametrize("where", ["here", "elsewhere", "unknown"])
def test_a_dead_writer_is_waited_for_only_if_it_was_elsewhere(
    store, files, monkeypatch, capsys, where
):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as dead:
        pass
    owner = {
        "host": "h",
        "machine": _lease._machine() if where == "here" else "",
        "process": dead.pid,
    }
    files.write("finished/writer-0.json", b"" if where == "unknown" else json.dumps(owner).encode())
    files.write("finished/writer-0.pulse", b"7")
    monkeypatch.setattr(_lease, "PULSE_SECONDS", 0.05)
    monkeypatch.setattr(_lease, "DEAD_SECONDS", 0.2)
    xr.testing.assert_identical(run(store), run())
    assert ("Waiting up to" in capsys.readouterr().err) == (where != "here")
    assert not claims(files)


@pytest.mark.slow
@pytest.mark.parametrize("reduce", [False, True])
@pytest.mark.parametrize("stalls_at", ["x", "finished"])
def test_a_writer_that_wakes_after_a_takeover_leaves_no_wrong_number(
    store, files, monkeypatch, reduce, stalls_at
):
    run(store, reduce=reduce, repeats=2)
    expected, write = run(reduce=reduce, repeats=20), zarr.Array.__setitem__

    def stalling(self, *arguments):
        if self.basename == stalls_at:
            monkeypatch.undo()
            _lease._held.clear()  # so that it is taken for dead
            with jax.enable_x64(True):  # this is another thread
                xr.testing.assert_allclose(run(store, reduce=reduce, repeats=20), expected, 1e-6)
        write(self, *arguments)

    monkeypatch.setattr(zarr.Array, "__setitem__", stalling)
    with pytest.raises(BlockingIOError, match="has taken over"):
        run(store, reduce=reduce)
    with pytest.raises(OSError, match="is missing: run the sweep again"):
        rj.sweep.load(store).load()
    with warnings.catch_warnings(action="ignore"):
        xr.testing.assert_allclose(run(store, reduce=reduce, repeats=20), expected, 1e-6)


def test_the_file_lock_of_release_0_1_0_is_respected_and_held(tmp_path):
    run(tmp_path)
    with (tmp_path / "finished/lock").open() as lock:
        with Lease(Files.at(tmp_path).with_read_only(False)), pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(BlockingIOError, match="another sweep is writing"):
            run(tmp_path)
