"""Every call of the contract in float32, lowered for CUDA and for a TPU, and read."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from public_calls import CALLS, MAY_ROUND, Data

import reliability_jax as rj
from reliability_jax._numerics import lapack, programs

FAULTS = {
    "a rounded product": r"stablehlo\.(dot_general|dot|convolution)\b(?!.*HIGHEST.*HIGHEST)",
    "float64": r"[<x]f64>",
}
LAPACK = {"cholesky", "triangular_solve", "lu", "qr", "svd", "eigh", "eig", "schur"}


def faults(fn, *arguments):
    traced = jax.jit(fn).trace(*arguments)
    try:
        text = "\n".join(traced.lower(lowering_platforms=(p,)).as_text() for p in ("cuda", "tpu"))
    except ValueError as error:
        # Only a callback needs the platform's own back end to be lowered.
        if "different from the lowering platform" not in str(error):
            raise
        return {"a call to the host"}
    found = {name for name, pattern in FAULTS.items() if re.search(pattern, text)}
    used = {equation.primitive.name for equation in programs.equations(traced.jaxpr)}
    return found | ({"LAPACK that can hang"} if lapack.CAN_HANG and used & LAPACK else set())


def with_gradient(call):
    def total(data, key):
        result = call(key, data)
        floats = [x for x in jax.tree.leaves(result) if jnp.result_type(x) == jnp.float32]
        return sum((x.sum() for x in floats), jnp.zeros(())), result

    return lambda key, data: jax.grad(total, has_aux=True)(data, key)


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_call_suits_an_accelerator(name):
    call, has_gradient = CALLS[name]
    with jax.enable_x64(False):
        data = jax.tree.map(lambda x: np.stack([x, x]), Data.drawn(0, np.float32))
        keys = jax.random.split(jax.random.key(0))
        found = faults(jax.vmap(with_gradient(call) if has_gradient else call), keys, data)
    assert found == ({"a rounded product"} if name in MAY_ROUND else set())


@pytest.mark.parametrize(
    ("fault", "fn"),
    [
        ("a rounded product", lambda x: x @ x),
        ("a rounded product", lambda x: jnp.convolve(x[0], x[1], precision="high")),
        ("float64", lambda x: x.astype(jnp.float64)),
        ("a call to the host", lambda x: jax.pure_callback(np.sin, x, x)),
        ("LAPACK that can hang", jnp.linalg.cholesky),
    ],
)
def test_the_scan_finds_each_fault(fault, fn):
    if "LAPACK" in fault and not lapack.CAN_HANG:
        pytest.skip("this jaxlib runs a batch in turn")
    assert faults(fn, np.eye(2, dtype=np.float32)) == {fault}


@pytest.mark.slow
def test_the_derivatives_of_a_users_factorisations_are_not_rounded():
    def log_prior(z):
        parts = jnp.linalg.qr(z)[1], jnp.linalg.svdvals(z), jnp.linalg.slogdet(z)[1]
        return sum(part.sum() for part in parts)

    with jax.enable_x64(False):
        z = jnp.array([[2.0, 1.0], [0.5, 3.0]])
        joint = rj.LogJoint.from_functions(log_prior, None, z)
        assert "a rounded product" in faults(jax.grad(log_prior), z)
        assert not faults(jax.hessian(joint.log_density), z)
        both = (jax.jit(jax.hessian(fn))(z) for fn in (joint.log_density, log_prior))
        np.testing.assert_allclose(*both, atol=100 * np.finfo(np.float32).eps)
