import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import reliability_jax as rj
from reliability_jax import bnn

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (6, 11, 10, 3), np.uint8)
MEAN, STD = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.25])


def windows(h, side, stride, fill=0.0):
    margin = (side // 2,) * 2
    padded = np.pad(h, [(0, 0), margin, margin, (0, 0)], constant_values=fill)
    return sliding_window_view(padded, (side, side), (1, 2))[:, ::stride, ::stride]


def by_numpy(params, state, x, large, train):
    """The outputs of blocks=(1, 1), and the state after them."""
    moved = {}

    def layer(name, h, stride=1):
        own, kept = params[name], state[name]
        h = np.einsum("nhwcij,ijco->nhwo", windows(h, len(own["kernel"]), stride), own["kernel"])
        mean, variance, moved[name] = kept["mean"], kept["variance"], kept
        if train:
            moved[name] = {
                "mean": 0.9 * mean + 0.1 * h.mean((0, 1, 2)),
                "variance": 0.9 * variance + 0.1 * h.var((0, 1, 2), ddof=1),
            }
            mean, variance = h.mean((0, 1, 2)), h.var((0, 1, 2))
        return (h - mean) / np.sqrt(variance + 1e-5) * own["scale"] + own["bias"]

    def change(name, h, stride):
        return layer(f"{name}_second", layer(f"{name}_first", h, stride).clip(0))

    h = layer("stem", (x / 255 - MEAN) / STD, 1 + large).clip(0)
    h = windows(h, 3, 2, -np.inf).max((4, 5)) if large else h
    h = (h + change("stage_0_block_0", h, 1)).clip(0)
    h = (layer("stage_1_block_0_shortcut", h, 2) + change("stage_1_block_0", h, 2)).clip(0)
    return h.mean((1, 2)) @ params["output"]["kernel"] + params["output"]["bias"], moved


@pytest.mark.parametrize(("stem", "train"), [("cifar", True), ("imagenet", False)])
def test_the_outputs_and_statistics_are_those_of_numpy(stem, train):
    network = bnn.resnet(3, (1, 1), 4, stem=stem, pixel_mean=MEAN, pixel_std=STD)
    shapes = jax.eval_shape(network.init, KEY, PIXELS)
    params = jax.tree.map(lambda leaf: RNG.normal(0.1, 0.5, leaf.shape), shapes[0])
    state = jax.tree.map(lambda leaf: RNG.uniform(0.5, 1, leaf.shape), shapes[1])
    found = jax.jit(lambda *a: network.apply(*a, key=None, train=train))(params, state, PIXELS)
    wanted = by_numpy(params, state, PIXELS, stem == "imagenet", train)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-10, 1e-10), found, wanted)


def test_the_taps_have_their_names_and_shapes():
    network, shapes = bnn.resnet(3, (2, 1), 4), {}

    def tap(name, h):
        shapes[name] = h.shape[1:]
        return h

    def forward(x):
        return network.apply(*network.init(KEY, x), x, key=None, train=False, tap=tap)

    jax.eval_shape(forward, PIXELS[..., 0])
    wanted = {"input": (11, 10), "stem": (11, 10, 4), "stage_0": (11, 10, 4)}
    assert shapes == wanted | {"stage_1": (6, 5, 8), "features": (8,)}


@pytest.mark.slow
def test_uint8_reaches_a_transform_from_0_to_1_and_a_saved_fit_takes_either(tmp_path):
    def only_from_0_to_1(key, x, y, outputs_fn):
        return rj.augment.flip(key, jnp.sqrt(1.0 - x), y)

    code, y = (bnn.resnet(2, [1], 2), bnn.Categorical()), np.arange(6) % 2
    fitted, info = bnn.single(KEY, *code, PIXELS, y, epochs=1, transform=only_from_0_to_1)
    rj.io.save(tmp_path / "fit.npz", fitted)
    again = rj.io.load(tmp_path / "fit.npz", like=code)
    found, wanted = again.predict(KEY, PIXELS / 255), fitted.predict(KEY, PIXELS)
    np.testing.assert_allclose(found.probs, wanted.probs, 1e-12)
    assert info.ok


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, PIXELS.astype(int), "must be uint8, or floating point"),
        ({}, PIXELS.transpose(0, 3, 1, 2), "channels last"),
        ({}, PIXELS[:, 0, 0], "must have shape"),
        ({"pixel_mean": [0.5, 0.5]}, PIXELS, "pixel_mean has shape"),
        ({"pixel_std": 0}, PIXELS, "pixel_std"),
        ({"blocks": 18}, PIXELS, "a count for each stage"),
        ({"stem": "large"}, PIXELS, "stem"),
    ],
)
def test_bad_input_is_named(options, x, message):
    with pytest.raises(rj.InputError, match=message):
        bnn.single(KEY, bnn.resnet(2, **options), bnn.Categorical(), x, np.arange(6) % 2)


def test_trained_weights_are_refused_without_their_statistics():
    network = bnn.resnet(2, [1], 2)
    params = jax.tree.map(lambda s: np.ones(s.shape), jax.eval_shape(network.init, KEY, PIXELS)[0])
    with pytest.raises(rj.InputError, match="state="):
        bnn.laplace(KEY, network, bnn.Categorical(), PIXELS, np.arange(6) % 2, params=params)
    with pytest.raises(rj.InputError, match="state="):
        bnn.features(network, params, PIXELS)


@pytest.mark.parametrize("network", [bnn.mlp(2), bnn.resnet(2)])
def test_inputs_of_several_parts_are_refused(network):
    with pytest.raises(rj.InputError, match="takes one array"):
        bnn.single(KEY, network, bnn.Categorical(), {"image": PIXELS}, np.arange(6) % 2)
