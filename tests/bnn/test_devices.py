"""Training on 8 CPU devices gives the weights of one. Each case runs this file as a process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax.bnn._devices import Spread

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((40, 2)), RNG.standard_normal(40)
# The rows that one device works on, and the devices that hold them, in each step that is compiled.
PLACED = set()


def _init(key, x):
    return jax.random.normal(key, x.shape[1:]), jnp.zeros(x.shape[1:])


def _apply(params, state, x, *, key, train, tap=None):
    """With a statistic of the whole batch, which a split must not change."""
    mean = x.mean(axis=0) if train else state
    return (x - mean[None]) @ params, (state + mean) / 2


def noting(key, x, y, _):
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.manual_axes:
        PLACED.add(("members", mesh.size))
    else:

        def note(sharding):
            shape = sharding.shard_shape((1, *x.shape))
            PLACED.add(("rows", len(x) // shape[1]))

        jax.debug.inspect_array_sharding(x, callback=note)
    return x, y


CENTRED = rj.bnn.Network(_init, _apply), rj.bnn.Gaussian()


def compare(method, *problem, placed=None, **options):
    def fit(**more):
        fitted, info = method(jax.random.key(0), *problem, epochs=2, **options, **more)
        return fitted.params, fitted.state, info.losses, info.validation_losses

    with jax.default_device(jax.devices()[0]):
        alone = fit()
    PLACED.clear()
    spread = fit(transform=noting) if placed else fit()
    assert not placed or {placed} == PLACED, PLACED
    for own, other in zip(*map(jax.tree.leaves, (spread, alone)), strict=True):
        assert not own.committed
        # Sums in another order differ by float64's rounding, which a few steps of Adam magnify.
        np.testing.assert_allclose(own, other, rtol=1e-8, atol=1e-8)


def arrays():
    compare(rj.bnn.single, *CENTRED, X, Y, batch_size=16, placed=("rows", 8))
    compare(rj.bnn.ensemble, *CENTRED, X, Y, batch_size=16, members=8, placed=("members", 8))


def from_the_host():
    batches = [(X[at : at + 16], Y[at : at + 16]) for at in (0, 16, 32)]
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), X)
        mapped = np.load(Path(folder, "x.npy"), mmap_mode="r")
        for members in 3, 8:
            options = {"members": members, "validation": batches, "patience": 1}
            compare(rj.bnn.ensemble, *CENTRED, batches, **options)
            compare(rj.bnn.ensemble, *CENTRED, mapped, Y, batch_size=16, **options)
        # The second fit, on 8 devices, reads what the first wrote on one.
        compare(rj.bnn.vi, *CENTRED, X, Y, checkpoint=rj.io.Checkpoint(folder))


def convolutions():
    images, labels = RNG.standard_normal((16, 4, 4, 3)), np.arange(16) % 2
    problem = rj.bnn.cnn(2, [4], []), rj.bnn.Categorical(), images, labels
    compare(rj.bnn.ensemble, *problem, members=16)
    compare(rj.bnn.laplace, *problem)


DRILL = [pytest.mark.exhaustive]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    ["arrays", *(pytest.param(name, marks=DRILL) for name in ("from_the_host", "convolutions"))],
)
def test_eight_devices_give_the_weights_of_one(case):
    settings = {"JAX_NUM_CPU_DEVICES": "8", "JAX_ENABLE_X64": "1"}
    # A program from the cache is not partitioned again, and so cannot say how it was.
    settings["JAX_ENABLE_COMPILATION_CACHE"] = str(case != "arrays")
    subprocess.run([sys.executable, __file__, case], env=os.environ | settings, check=True)


@pytest.mark.parametrize(
    ("members", "batch_size", "expected"),
    [(8, 128, (8, True)), (5, 128, (8, False)), (5, 7 * 11, (7, False)), (10, 100, (5, True))],
)
def test_the_even_split_with_the_most_devices_is_taken(members, batch_size, expected, monkeypatch):
    monkeypatch.setattr("reliability_jax.bnn._devices.Mesh", lambda devices, _: len(devices))
    assert Spread.over(range(8), members, batch_size) == Spread(*expected)
    assert Spread.over(range(8), 1, 11) == Spread()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
