"""Each of the contract's checks can fail, and says which it is."""

import jax
import jax.numpy as jnp
import pytest

import reliability_jax as rj

KEY = jax.random.key(0)


def twice(key, x):
    return x + jax.random.normal(key, x.shape) - jax.random.uniform(key, x.shape)


@jax.custom_batching.custom_vmap
def misbatched(x):
    return x


misbatched.def_vmap(lambda size, batched, x: (x[::-1], True))

FAULTS = {
    "eager": twice,
    "dtype": lambda key, x: x.astype("float16"),
    "jit or vmap": lambda key, x: x if x[0] > 0 else -x,
    "vmap": lambda key, x: misbatched(x),
    "gradient": lambda key, x: x * jax.lax.stop_gradient(x),
    "precision": lambda key, x: x @ x,
}
EXAMPLES = (KEY, jnp.array([1.0, 2.0])), (KEY, jnp.array([3.0, 0.5]))


@pytest.mark.parametrize("check", FAULTS)
def test_a_fault_is_named(check):
    with pytest.raises(AssertionError, match=f"the {check} check failed in float32"):
        rj.testing.check_contract(FAULTS[check], *EXAMPLES, full_precision=True)


@pytest.mark.slow
def test_a_sound_function_passes():
    rj.testing.check_contract(lambda key, x: jax.nn.softmax(x + jax.random.normal(key)), *EXAMPLES)


def test_a_wrong_slope_is_seen_at_zero():
    with pytest.raises(AssertionError, match="the gradient check"):
        rj.testing.check_contract(lambda x: jax.lax.stop_gradient(x) + 1, (jnp.zeros(3),))


def test_classes_with_the_same_fields_have_different_structures():
    """Else `jit` now and then takes a product of kernels for a sum."""
    both = rj.gp.RBF() + rj.gp.RBF(), rj.gp.RBF() * rj.gp.RBF()
    assert jax.tree.structure(both[0]) != jax.tree.structure(both[1])
