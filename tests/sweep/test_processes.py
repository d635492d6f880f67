"""Real processes, on loopback. `scripts/sweeps/survival.py` runs more of these drills."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from sweeps import _drills as drills

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    result = drills.Worker(tmp_path_factory.mktemp("reference")).result()
    assert result["number"].ravel().tolist() == list(range(drills.CELLS))
    assert 0.2 < np.isnan(result["often_nan"]).mean() < 0.8
    return result


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "batch_size"), [(3, 20), (8, None)])
def test_any_number_of_devices(tmp_path, reference, devices, batch_size):
    worker = drills.Worker(tmp_path, devices=devices, batch_size=batch_size)
    drills.assert_same(worker.result(), reference)


@pytest.mark.slow
def test_two_processes_split_the_cells_and_both_get_the_result(tmp_path, reference):
    first, second = drills.pair(tmp_path, devices=2)
    for worker in (first, second):
        drills.assert_same(worker.result(), reference)
        assert abs(len(worker.computed) - drills.CELLS / 2) < 5
    assert not first.computed & second.computed


@pytest.mark.slow
@pytest.mark.exhaustive
def test_reducing_over_two_processes_of_three_devices(tmp_path, reference):
    workers = drills.pair(tmp_path, devices=3, reduce=True, batch_size=60, store=tmp_path / "s")
    draws = reference["mean"].astype(float)
    expected = np.stack([draws.mean(2), draws.std(2, ddof=1) / 29**0.5], axis=-1)
    for worker in workers:
        np.testing.assert_allclose(worker.result()["mean"][..., :2], expected, atol=1e-6)


@pytest.mark.slow
def test_sigkill(tmp_path, reference):
    assert drills.killed(tmp_path / "s", reference, np.random.default_rng(1)) > 0


@pytest.mark.slow
@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.exhaustive)])
def test_sigkill_in_a_bucket(bucket, reference, kills):
    rng = np.random.default_rng(1)
    assert sum(drills.killed(bucket.address(f"s{n}"), reference, rng) for n in range(kills)) > 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_bucket_that_goes_away(bucket, reference):
    assert (
        0 < drills.cut_off(bucket.address("s"), reference, bucket.stop, bucket.start) < drills.CELLS
    )


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_processes_pass_large_batches_to_a_bucket_in_slices(tmp_path, bucket):
    # Each sends 12 MiB or 11, and a slice has 8.
    workers = drills.pair(tmp_path, megabytes=23, batch_size=24, store=bucket.address("s"))
    assert [worker.result()["wrong"] for worker in workers] == [0, 0]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_processes_hold_no_more_for_a_result_past_4_gib(tmp_path):
    peaks = []
    for size in 512, 4608:
        workers = drills.pair(tmp_path, megabytes=size, store=tmp_path / "s")
        results = [worker.result() for worker in workers]
        shutil.rmtree(tmp_path / "s")
        assert [result["wrong"] for result in results] == [0, 0]
        peaks.append(np.array([result["peak"] for result in results]))
    print("peak MB of each process:", *peaks)
    assert (peaks[1] < peaks[0] + 4096 / 16).all()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_cleanly(tmp_path, reference, number):
    assert 60 <= drills.signalled(tmp_path / "s", reference, number) < drills.CELLS


@pytest.mark.slow
def test_a_signal_to_one_process_stops_both(tmp_path):
    workers = drills.pair(tmp_path, store=tmp_path / "s", **drills.SLOW)
    workers[1].wait_for(20)
    workers[1].process.terminate()
    assert [worker.end() for worker in workers] == [143, 143]
    assert len(drills.recorded(tmp_path / "s")) >= 40


@pytest.mark.slow
@pytest.mark.exhaustive
def test_one_of_two_processes_is_killed(tmp_path, reference):
    assert drills.peer_killed(tmp_path / "s", reference, victim=1) > 0


@pytest.mark.slow
def test_a_second_writer_is_refused(tmp_path, reference):
    first = drills.Worker(tmp_path, store=tmp_path / "s", **drills.SLOW)
    first.wait_for(1)
    first.process.send_signal(signal.SIGSTOP)
    second = drills.pair(tmp_path, store=tmp_path / "s")
    statuses = [worker.end() for worker in second]
    first.process.send_signal(signal.SIGCONT)
    drills.assert_same(first.result(), reference)
    assert statuses == [1, 1]
    assert all("another sweep is writing" in worker.messages for worker in second)


OUT_OF_MEMORY = """
import resource, jax, jax.numpy as jnp, psutil, reliability_jax as rj

def run(width, **options):
    ramp = lambda a: jax.lax.fori_loop(0, 2, lambda _, x: x[::-1] + 1, jnp.full(width, a)).max()
    return rj.sweep.grid(ramp, {"a": jnp.arange(32.0)}, **options)["value"].values

run(10)
limit = psutil.Process().memory_info().vms + 700 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
assert run(2**23, batch_size=32).tolist() == list(range(2, 34))
run(2**28)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_batch_that_runs_out_of_memory_is_halved_down_to_one_cell():
    command = [
        "env",
        "JAX_PLATFORMS=cpu",
        "MALLOC_ARENA_MAX=1",
        sys.executable,
        "-c",
        OUT_OF_MEMORY,
    ]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert "line 12" in run.stderr
    assert run.stderr.splitlines()[-1].startswith("MemoryError: a single cell does not fit")


MORE_REPEATS = """
import sys, jax, reliability_jax as rj
devices = int(sys.argv[2])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", devices)
def cell(a, key, data):
    return jax.grad(lambda x: jax.nn.logsumexp(a * x * data))(jax.random.normal(key, (3,)))
options = {"key": jax.random.key(0), "data": jax.numpy.ones(3), "store": sys.argv[1]}
rj.sweep.grid(cell, {"a": [1.0, 2.0]}, repeats=devices, **options)
"""


@pytest.mark.slow
def test_the_fingerprint_does_not_depend_on_the_devices(tmp_path):
    # JAX adds steps to a gradient's trace when its inputs lie on a mesh.
    for devices in "12":
        subprocess.run([sys.executable, "-c", MORE_REPEATS, tmp_path / "s", devices], check=True)
