import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax.studies._threads import background


def test_a_job_computes_what_its_caller_would():
    def program():
        draws = jax.random.normal(jax.random.key(0), (3,))
        return draws, str(jax.make_jaxpr(jnp.dot)(draws, draws))

    with (
        jax.threefry_partitionable(False),
        jax.default_matmul_precision("highest"),
        background(1) as start,
    ):
        (draws, product), (own_draws, own_product) = start(program).result(), program()
    np.testing.assert_array_equal(draws, own_draws, strict=True)
    assert product == own_product
