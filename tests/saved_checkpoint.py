"""A training that can be stopped. Run this file to add the fixture of a new format's version."""

from contextlib import suppress
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import reliability_jax as rj

FOLDER = Path(__file__).parent / "io" / "checkpoints"
# Quarters, which every machine holds exactly.
X, Y = np.arange(22).reshape(11, 2) * 7 % 9 / 4 - 1, np.arange(11) % 4 / 4
EPOCHS, STEPS = 4, 3


def _init(key, x):
    return {"w": jnp.zeros(x.shape[1])}, None


def _apply(params, state, x, **_):
    return x @ params["w"], state


LINEAR = rj.bnn.Network(_init, _apply)


class Stopped(Exception):
    pass


def stop_after(epochs):
    def progress(done, total, figures):
        if done >= epochs * STEPS:
            raise Stopped

    return progress


def train(folder, seed=0, network=LINEAR, every=1, **changes):
    options = {"x": X, "y": Y, "batch_size": 4, "epochs": EPOCHS, "validation": (X, Y)} | changes
    options["checkpoint"] = rj.io.Checkpoint(folder, every=every)
    key, likelihood = jax.random.key(seed), rj.bnn.Gaussian(0.5)
    return rj.bnn.ensemble(key, network, likelihood, members=2, **options)


if __name__ == "__main__" and not (FOLDER / "1").exists():
    with jax.enable_x64(True), suppress(Stopped):
        train(FOLDER / "1", progress=stop_after(2))
