"""The rewritten products are the same products."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reliability_jax._numerics.thin_products import fast_thin_products


@pytest.mark.parametrize("outputs", [2, 3])
def test_the_gradients_of_many_narrow_layers_are_those_of_float64(outputs):
    rng = np.random.default_rng(0)
    shapes = (32, 64, 32), (32, 32, outputs), (32, 64, outputs)
    h, w, slope = (rng.uniform(size=shape).astype(np.float32) for shape in shapes)

    @fast_thin_products
    @jax.vmap
    def gradients(h, w, slope):
        return jax.vjp(jnp.matmul, h, w)[1](slope)

    program = jax.jit(gradients).lower(h, w, slope)
    assert program.as_text().count("optimization_barrier") == 3
    exact = slope.astype(float) @ w.mT, h.mT.astype(float) @ slope
    for found, wanted in zip(program.compile()(h, w, slope), exact, strict=True):
        # Sums of at most 64 positive terms.
        np.testing.assert_allclose(found, wanted, rtol=64 * np.finfo(np.float32).eps)
