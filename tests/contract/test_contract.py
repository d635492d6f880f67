"""What holds for every public pure function, whatever it computes."""

import inspect

import jax
import numpy as np
import pytest
from public_calls import CALLS, MAY_ROUND, Data
from public_names import public_objects

import reliability_jax as rj

EDGES = ("io.", "report.", "studies.", "sweep.", "testing.")
# They take or give objects that are no arrays: text, and other libraries' modules.
ON_THE_HOST = {"pytree", "static", "infer.summary", "bnn.from_flax", "bnn.from_equinox"}
# Adaptation blows a rounding of float32 up into another chain, so there only shapes and NaN count.
CHAOTIC = {"infer.hmc", "infer.nuts", "infer.mclmc", "infer.smc", "bnn.mcmc"}
# The longest to compile. CI still lowers them, and holds them to independent answers.
LONGEST = {"infer.mclmc", "bnn.mcmc", "bnn.swag", "bnn.sgmcmc", "risk.logistic", "infer.sghmc"}
LONGEST |= {"infer.information_projection", "infer.moment_projection", "infer.pathfinder"}


@pytest.fixture(autouse=True)
def _strict():
    with jax.debug_key_reuse(True), jax.numpy_rank_promotion("raise"):
        yield


def test_no_public_function_is_left_out():
    functions = {
        name
        for name, value in public_objects().items()
        if callable(value) and not inspect.isclass(value) and not name.startswith(EDGES)
    }
    assert functions - ON_THE_HOST - set(CALLS) == set()


def cases():
    """CI takes one precision of each function: the default, unless it compares no values."""
    for name in CALLS:
        first, second = (np.float64, np.float32) if name in CHAOTIC else (np.float32, np.float64)
        yield pytest.param(name, first, marks=[pytest.mark.exhaustive] * (name in LONGEST))
        yield pytest.param(name, second, marks=pytest.mark.exhaustive)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), list(cases()))
def test_eager_jit_vmap_and_grad(name, dtype):
    call, has_gradient = CALLS[name]

    with jax.enable_x64(dtype == np.float64):
        rj.testing.check_contract(
            call,
            *((jax.random.key(seed), Data.drawn(seed, dtype)) for seed in (0, 1)),
            dtypes=[dtype],
            gradient="finite" if has_gradient else None,
            tolerance=np.finfo(dtype).max ** 0.25
            if dtype == np.float32 and name in CHAOTIC
            else None,
            full_precision=name not in MAY_ROUND,
        )
