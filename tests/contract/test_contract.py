"""What holds for every public pure function, whatever it computes."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import rounded_products
from public_calls import CALLS, Data
from public_names import public_objects

EDGES = ("io.", "report.", "studies.", "sweep.")
# They take or give objects that are no arrays: text, and other libraries' modules.
ON_THE_HOST = {"infer.summary", "bnn.from_flax", "bnn.from_equinox"}
# Adaptation blows a rounding of float32 up into another chain, so there only shapes and NaN count.
CHAOTIC = {"infer.hmc", "infer.nuts", "infer.mclmc", "infer.smc", "bnn.mcmc"}
# They train, or call a network or a function of the test's own, at the default precision.
MAY_ROUND = ("bnn.", "attacks.")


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


def floats(tree):
    leaves = jax.tree.leaves(tree)
    return [leaf for leaf in leaves if jnp.issubdtype(jnp.asarray(leaf).dtype, jnp.floating)]


def assert_same(result, expected, dtype, name):
    """Fusion reorders sums, and an optimum is only known to the root of the rounding."""
    tolerance = 10 * np.finfo(dtype).eps ** 0.5
    if dtype == np.float32 and name in CHAOTIC:
        tolerance = np.finfo(dtype).max ** 0.25
    for got, wanted in zip(*map(jax.tree.leaves, (result, expected)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def cases():
    """CI takes one precision of each function: the default, unless it compares no values."""
    for name in CALLS:
        first, second = (np.float64, np.float32) if name in CHAOTIC else (np.float32, np.float64)
        yield name, first
        yield pytest.param(name, second, marks=pytest.mark.exhaustive)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), list(cases()))
def test_eager_jit_vmap_and_grad(name, dtype):
    call, has_gradient = CALLS[name]

    def total(key, data):
        result = call(key, data)
        return sum(jnp.sum(leaf, where=jnp.isfinite(leaf)) for leaf in floats(result)), result

    def with_gradient(key, data):
        if has_gradient:
            return jax.grad(total, argnums=1, has_aux=True)(key, data)
        return None, call(key, data)

    with jax.enable_x64(dtype == np.float64):
        inputs = [Data.drawn(seed, dtype) for seed in (0, 1)]
        eager = [call(jax.random.key(seed), data) for seed, data in enumerate(inputs)]
        assert jax.tree.leaves(eager[0])
        assert {leaf.dtype for leaf in floats(eager)} <= {np.dtype(dtype)}
        assert not any(np.isnan(leaf).all() for leaf in floats(eager))

        gradient, jitted = jax.jit(with_gradient)(jax.random.key(0), inputs[0])
        assert_same(jitted, eager[0], dtype, name)
        assert all(np.isfinite(leaf).all() for leaf in floats(gradient))

        keys = jax.vmap(jax.random.key)(jnp.arange(2))
        both = jax.tree.map(lambda *both: np.stack(both), *inputs)
        traced = jax.jit(jax.vmap(call)).trace(keys, both)
        assert name.startswith(MAY_ROUND) or not rounded_products(traced.jaxpr.jaxpr)
        mapped = traced.lower().compile()(keys, both)
        assert_same(mapped, jax.tree.map(lambda *both: np.stack(both), *eager), dtype, name)
