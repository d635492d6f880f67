import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import reliability_jax as rj
from reliability_jax._numerics.convolutions import fast_convolutions

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU is rewritten")

# Shapes of the images and the kernel, their orders, the groups and the strides.
LAYERS = {
    "channels last": ((2, 6, 5, 3), (3, 2, 3, 4), ("NHWC", "HWIO", "NHWC"), 1, (1, 1)),
    "channels first": ((2, 3, 6, 5), (4, 3, 3, 2), ("NCHW", "OIHW", "NCHW"), 1, (2, 1)),
    "grouped": ((2, 4, 6, 5), (3, 2, 2, 6), ("NCHW", "HWIO", "CWNH"), 2, (1, 2)),
    "depthwise": ((2, 6, 5, 4), (3, 2, 1, 4), ("NHWC", "HWIO", "NHWC"), 4, (1, 1)),
    "pixels": ((2, 5, 8, 3), (2, 3, 3, 5), ("NHWC", "HWIO", "NHWC"), 1, (1, 1)),
    "pixels, strided": ((2, 5, 8, 1), (3, 2, 1, 5), ("NHWC", "HWIO", "NHWC"), 1, (2, 1)),
    "few outputs": ((2, 2, 16, 5), (3, 3, 5, 9), ("NHWC", "HWIO", "NHWC"), 1, (1, 1)),
    "tiny images": ((2, 2, 2, 5), (3, 3, 5, 6), ("NHWC", "HWIO", "NHWC"), 1, (1, 1)),
    "tiny results": ((2, 4, 3, 4), (3, 3, 2, 6), ("NHWC", "HWIO", "NHWC"), 2, (2, 2)),
    "one axis": ((2, 3, 12), (4, 3, 2), ("NCH", "OIH", "NCH"), 1, (1,)),
}


def assert_all_fast(fn, *args):
    text = jax.jit(fn).lower(*args).as_text()
    found = set(re.findall(r"convolution.*dim_numbers = (.*?), window", text))
    assert found
    assert found <= {"[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "[b, 0, f]x[0, i, o]->[b, 0, f]"}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_gradients_in_a_loop_keep_their_values(name):
    image, kernel, order, groups, strides = LAYERS[name]
    rng = np.random.default_rng(0)
    # Small whole numbers make every sum exact, in any order.
    x, w = (jnp.float32(rng.integers(-2, 3, (2, 3, *shape))) for shape in (image, kernel))

    @jax.checkpoint
    def loss(x, w):
        out = lax.conv_general_dilated(x, w, strides, "SAME", None, None, order, groups)
        return (out**2).sum()

    def looped(x, w):
        step = jax.vmap(jax.value_and_grad(loss, (0, 1)))
        return lax.map(lambda pair: lax.cond(pair[0].sum() > 0, step, step, *pair), (x, w))

    chex.assert_trees_all_equal(fast_convolutions(looped)(x, w), looped(x, w))
    assert_all_fast(fast_convolutions(looped), x, w)
    slopes = (jax.grad(fn, (0, 1))(x[0, 0], w[0, 0]) for fn in (fast_convolutions(loss), loss))
    chex.assert_trees_all_equal(*slopes)


def test_images_smaller_than_the_kernel_are_not_swapped_with_it():
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))

    x, w = jnp.ones((4, 2, 2, 32)), jnp.ones((3, 3, 32, 32))
    assert (
        "rhs_reversal" not in jax.jit(fast_convolutions(convolve)).lower(x, w).compile().as_text()
    )


@pytest.mark.parametrize("members", [1, 2])
def test_a_kernels_gradient_is_summed_over_a_few_rows_at_a_time(members):
    rng, shapes = np.random.default_rng(0), ((29, 32, 32, 8), (3, 3, 8, 8))
    x, w = (jnp.float32(rng.integers(-1, 2, (members, *shape))) for shape in shapes)

    @jax.vmap
    @jax.grad
    def slope(w, x):
        order = "NHWC", "HWIO", "NHWC"
        return jnp.sum(x * lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, order))

    fast = jax.jit(fast_convolutions(slope))
    np.testing.assert_array_equal(fast(w, x), jax.jit(slope)(w, x))
    assert "tensor<8x32x32x5xf32>" in fast.lower(w, x).as_text()  # the 5 rows left after 3 x 8


@pytest.mark.slow
def test_training_and_attacks_use_the_fast_order():
    key, x, y = jax.random.key(0), jnp.zeros((4, 8, 8, 3)), jnp.zeros(4, int)
    problem = rj.bnn.cnn(2), rj.bnn.Categorical(), x, y

    def trained_and_attacked(key):
        fitted, _ = rj.bnn.ensemble(key, *problem, members=2)
        return rj.attacks.pgd(key, partial(fitted.predict, key), x, y, eps=0.1)

    assert_all_fast(trained_and_attacked, key)
