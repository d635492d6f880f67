"""Training resumes to the same weights, and only from its own checkpoint."""

import json
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from saved_checkpoint import EPOCHS, FOLDER, LINEAR, STEPS, Stopped, X, Y, stop_after, train

import reliability_jax as rj


def assert_same(first, second, within=0):
    for own, other in zip(outcome(*first), outcome(*second), strict=True):
        np.testing.assert_allclose(own, other, rtol=within, atol=within)


def outcome(fitted, info):
    return fitted.params["w"], info.losses, info.validation_losses, info.epochs


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(Stopped):
        train(tmp_path / "run", progress=stop_after(2))
    return tmp_path / "run"


def test_it_resumes_to_the_same_weights_without_repeating_an_epoch(stopped, tmp_path):
    reports = []
    resumed = train(stopped, progress=lambda *report: reports.append(report))
    assert [report[:2] for report in reports] == [(n * STEPS, EPOCHS * STEPS) for n in (2, 3, 4)]
    assert reports[-1][2]["loss"] == pytest.approx(float(resumed[1].losses[:, -1].mean()))
    assert_same(resumed, train(tmp_path / "whole", every=3))
    assert_same(resumed, train(tmp_path / "whole"))


@pytest.mark.parametrize("version", sorted(path.name for path in FOLDER.iterdir()))
def test_the_checkpoint_of_every_version_resumes(version, tmp_path):
    shutil.copytree(FOLDER / version, tmp_path / "run")
    # Another machine rounds float64 otherwise, in each of a dozen steps.
    assert_same(train(tmp_path / "run"), train(tmp_path / "whole"), within=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "key was"),
        ({"y": Y[::-1]}, "the data was"),
        ({"validation": (X, -Y)}, "validation was"),
        ({"learning_rate": 0.02}, "learning_rate was 0.01, and not 0.02"),
        ({"prior_std": 2}, "prior_std was"),
    ],
)
def test_other_numbers_are_refused_and_nothing_is_lost(stopped, change, message):
    before = (stopped / "phase-0.npz").read_bytes()
    with pytest.raises(rj.InputError, match=message):
        train(stopped, **change)
    assert (stopped / "phase-0.npz").read_bytes() == before


def _bent(params, state, x, **_):
    return jnp.tanh(x) @ params["w"], state


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 5}, "epochs was 4, and not 5"),
        ({"network": rj.bnn.Network(LINEAR.init, _bent)}, "take other steps"),
        ({"optimizer": optax.adam(optax.cosine_decay_schedule(0.01, 99))}, "take other steps"),
        ({"optimizer": optax.sgd(0.01)}, "optimizer_state.* is absent"),
        ({"transform": lambda key, x, y, _: (-x, y)}, "transform was None"),
    ],
)
def test_other_code_is_refused(stopped, change, message):
    with pytest.raises(rj.InputError, match=message):
        train(stopped, **change)


def test_a_damaged_or_newer_file_is_named(stopped):
    path = stopped / "phase-0.npz"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(rj.InputError, match=r"phase-0\.npz: it is damaged"):
        train(stopped)
    with zipfile.ZipFile(path, "w") as archive:
        header = {"format": "reliability_jax checkpoint", "version": 2}
        archive.writestr("checkpoint.json", json.dumps(header))
    with pytest.raises(rj.InputError, match="version 2"):
        train(stopped)


class Shuffled:
    def __init__(self, y=Y):
        self._y = y

    def set_epoch(self, epoch):
        self._order = np.random.default_rng(epoch).permutation(len(Y))

    def __iter__(self):
        return ((X[rows], self._y[rows]) for rows in np.split(self._order, [4, 8]))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_stream_resumes_from_the_middle_of_an_epoch(tmp_path):
    own = {"y": None, "batch_size": None, "transform": lambda key, x, y, _: (x, y)}
    own |= {"params": None, "network": rj.bnn.Network(_drawn, LINEAR.apply), "patience": 2}
    with pytest.raises(Stopped):
        train(tmp_path / "run", x=Shuffled(), progress=stop_after(1.5), **own)
    with pytest.raises(rj.InputError, match="the data was"):
        train(tmp_path / "run", x=Shuffled(-Y), **own)
    assert_same(*(train(tmp_path / name, x=Shuffled(), **own) for name in ("run", "whole")))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_method_that_trains_twice_resumes_in_its_second_phase(tmp_path):
    def fit(name, stop=None):
        calls = []

        def progress(*_):
            calls.append(None)
            if len(calls) == stop:
                raise Stopped

        problem = jax.random.key(0), LINEAR, rj.bnn.Gaussian(), X, Y
        hooks = {"checkpoint": rj.io.Checkpoint(tmp_path / name), "progress": progress}
        return rj.bnn.swag(*problem, epochs=2, batch_size=4, snapshots=3, draws=2, **hooks)[0]

    with pytest.raises(Stopped):
        fit("run", stop=5)
    assert (tmp_path / "run" / "phase-1.npz").exists()
    np.testing.assert_array_equal(fit("run").params["w"], fit("whole").params["w"])


def _drawn(key, x):
    return {"w": jax.random.normal(key, x.shape[1:])}, None


_KILLED_WHILE_WRITING = """
import os, signal, sys, jax, saved_checkpoint
jax.config.update("jax_enable_x64", True)
writings = iter([os.fsync, os.fsync, lambda _: os.kill(os.getpid(), signal.SIGKILL)])
os.fsync = lambda file: next(writings)(file)
saved_checkpoint.train(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_kill_loses_nothing_that_was_written(tmp_path):
    command = [sys.executable, "-c", _KILLED_WHILE_WRITING, tmp_path / "run"]
    killed = subprocess.run(command, cwd=Path(__file__).parents[1], timeout=300)
    assert killed.returncode == -signal.SIGKILL
    reports = []
    resumed = train(tmp_path / "run", progress=lambda done, *_: reports.append(done))
    assert reports[0] == 2 * STEPS
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["phase-0.npz"]
    assert_same(resumed, train(tmp_path / "whole"))


def test_progress_ends_with_a_line_in_a_log(tmp_path, capsys):
    train(tmp_path, progress=rj.io.progress_bar())
    assert capsys.readouterr().err.startswith("12/12 steps (100%), loss ")


@pytest.mark.parametrize("option", ["checkpoint", "progress"])
def test_a_hook_of_the_wrong_kind_is_refused(option):
    with pytest.raises(rj.InputError, match=f"{option} must be .*rj.io"):
        rj.bnn.single(None, LINEAR, rj.bnn.Gaussian(), X, Y, **{option: "folder"})
