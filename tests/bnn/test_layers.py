"""The layers that a traced program shows, against the Jacobian of the network itself."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reliability_jax import bnn
from reliability_jax._numerics.pytree import path_name
from reliability_jax.bnn._layers import find_layers
from reliability_jax.bnn._network import of_row

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((5, 6, 2))


@pytest.fixture(autouse=True)
def _as_users_run_them():
    with jax.numpy_rank_promotion("allow"):
        yield


def filled(shapes):
    return jax.tree.map(lambda like: RNG.standard_normal(like.shape) / 2, shapes)


def named_layers(apply, params, state, row):
    """After checking that features' slopes, put back as weights, is each layer's gradient."""
    names = [path_name(path) for path, _ in jax.tree.leaves_with_path(params)]
    places = []

    @jax.jit
    def pairs(params):
        layers = find_layers(apply, params, state, row)
        places.extend(layer.places for layer in layers.found)
        out, pull, read = jax.vjp(lambda v: layers.run(v, row), layers.start(), has_aux=True)
        (slopes,), count = pull(out), len(layers.found)
        found = dict(zip(layers.rest, slopes[count:], strict=True))
        for layer, own, slope in zip(layers.found, read, slopes, strict=False):
            matrix = layer.features(own).T @ layer.by_position(slope)
            found.update(zip(layer.places, layer.as_weights(matrix), strict=True))
        wanted = jax.grad(lambda p: jnp.sum(of_row(apply, p, state, row) ** 2) / 2)(params)
        return [(found[place], own) for place, own in enumerate(jax.tree.leaves(wanted))]

    for found, wanted in pairs(params):
        np.testing.assert_allclose(np.ravel(found), np.ravel(wanted), 1e-9, 1e-11)
    return {tuple(names[place] for place in own) for own in places}


def test_convolutions_of_any_layout_and_products_of_any_order():
    shapes = {"a": (3, 2, 2, 3), "a_bias": (3,), "b": (2, 2, 4, 3), "c": (2, 4, 3), "c_bias": (6,)}
    shapes |= {"d": (3, 2, 3), "d_bias": (3, 1)}

    def apply(w, state, x, **_):
        order = ("NHWC", "OIHW", "NCHW")
        h = lax.conv_general_dilated(x, w["a"], (2, 1), [(2, 1), (-1, 2)], (1, 2), (2, 1), order)
        h = jnp.tanh(h + w["a_bias"][:, None, None]).transpose(0, 2, 3, 1)
        h = lax.conv_transpose(h, w["b"], (2, 1), "VALID", transpose_kernel=True)
        h = jax.jit(jnp.einsum, static_argnums=0)("icj,nhwc->nhwij", w["c"], jnp.tanh(h))
        h = jnp.tanh(h + w["c_bias"].reshape(2, 3)).mean((1, 2))
        product = jax.checkpoint(lambda d, h: jnp.einsum("jik,nij->kn", d, h))
        return (product(w["d"], h) + w["d_bias"]).T, state

    params = {name: RNG.standard_normal(shape) / 2 for name, shape in shapes.items()}
    wanted = {("a", "a_bias"), ("b",), ("c", "c_bias"), ("d", "d_bias")}
    assert named_layers(apply, params, None, IMAGE) == wanted


def test_what_is_no_layer_keeps_its_own_slopes():
    shapes = dict.fromkeys(["table", "tied", "low", "high", "own", "head"], (3, 3))
    shapes |= {"stack": (2, 3, 3), "by_position": (3, 1), "twice": (3,), "depthwise": (2, 1, 3)}
    dense = jax.jit(lambda h, w: jnp.tanh(h @ w))

    def apply(w, state, x, **_):
        h = dense(dense(w["table"][x["tokens"]], w["tied"]), w["tied"])
        h = lax.scan(lambda h, own: (dense(h, own), None), h, w["stack"])[0]
        order = ("NWC", "WIO", "NWC")
        h = lax.conv_general_dilated(h, w["depthwise"], (1,), "SAME", None, None, order, 3)
        h = dense(h, w["low"] @ w["high"]) @ w["own"] + w["by_position"]
        return (h.mean(1) * w["twice"]) @ w["head"] + w["twice"], state

    params = {name: RNG.standard_normal(shape) for name, shape in shapes.items()}
    row = {"tokens": np.array([2, 0, 2])}
    assert named_layers(apply, params, None, row) == {("own",), ("head",)}


def linen_network():
    nn = pytest.importorskip("flax.linen", exc_type=ImportError)

    class Linen(nn.Module):
        @nn.compact
        def __call__(self, x):
            h = nn.LayerNorm()(nn.Conv(3, (2, 2), strides=2)(x)).reshape(len(x), -1, 3)
            return nn.DenseGeneral((2, 2))(h).mean(1).reshape(len(x), 4)

    return bnn.from_flax(Linen())[0], ("Conv_0", "DenseGeneral_0"), "{0}.kernel {0}.bias"


def nnx_network():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def parts(rngs):
        convolution, norm = nnx.Conv(2, 3, (2, 2), rngs=rngs), nnx.BatchNorm(3, rngs=rngs)
        return convolution, norm, lambda h: jnp.tanh(h).mean((1, 2)), nnx.Linear(3, 3, rngs=rngs)

    module = nnx.Sequential(*parts(nnx.Rngs(0)))
    return bnn.from_flax(module)[0], ("layers.0", "layers.3"), "{0}.kernel.value {0}.bias.value"


def equinox_network():
    def module(key):
        between = eqx.nn.Lambda(lambda h: jnp.tanh(h).mean((1, 2)))
        parts = eqx.nn.Conv2d(5, 3, 2, key=key), between, eqx.nn.Linear(3, 3, key=key)
        return eqx.nn.Sequential(parts)

    return bnn.from_equinox(module(KEY))[0], ("layers.0", "layers.2"), "{0}.weight {0}.bias"


@pytest.mark.parametrize("case", [linen_network, nnx_network, equinox_network])
def test_the_libraries_layers_are_found_with_their_biases(case):
    network, layers, form = case()
    params, state = jax.eval_shape(network.init, KEY, IMAGE[None])
    state = jax.tree.map(lambda like: np.ones(like.shape), state)
    found = named_layers(network.apply, filled(params), state, IMAGE)
    assert found == {tuple(form.format(layer).split()) for layer in layers}
