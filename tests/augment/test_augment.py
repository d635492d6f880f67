from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from benchmarks._plain_corruptions import as_floats, as_picture
from oracles import assert_mean
from PIL import ImageOps
from scipy import ndimage, special
from scipy.spatial.distance import jensenshannon

import reliability_jax as rj
from reliability_jax import augment
from reliability_jax.augment import _augmix, _operations

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.integers(40, 200, (12, 8, 10, 3)) / 255, np.arange(12) % 3


def test_flips_and_crops_are_drawn_for_each_image():
    x = np.tile(np.arange(1.0, 21).reshape(1, 4, 5), (4000, 1, 1))
    flipped = augment.flip(KEY, x, None, probability=0.3)[0]
    mirrored = (flipped == x[:, :, ::-1]).all(axis=(1, 2))
    assert (mirrored | (flipped == x).all(axis=(1, 2))).all()
    assert_mean(mirrored, 0.3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], 1), (4, 5)).reshape(1, 9, 4, 5)
    matches = (np.asarray(augment.crop(KEY, x, None, padding=1)[0])[:, None] == windows).all((2, 3))
    assert matches.any(axis=1).all()
    assert_mean(matches, 1 / 9)


@pytest.mark.slow
@pytest.mark.parametrize("concentration", [0.001, 0.4, 2])
def test_mixup_weights_are_beta(concentration):  # AUG-1
    x = jnp.eye(2, dtype=np.float32)
    mix = partial(augment.mixup, x=x, y=[0, 1], classes=2, concentration=concentration)
    mixed, targets = jax.vmap(mix)(jax.random.split(KEY, 50_000))
    np.testing.assert_array_equal(mixed, targets)
    weights = mixed[:, 0, 0]
    middle = 1 - 2 * special.betainc(concentration, concentration, 0.01)
    assert_mean(np.c_[weights, abs(weights - 0.5) < 0.49], [0.5, middle])


def test_mixup_at_0_changes_nothing_and_below_is_refused():  # AUG-1
    x, y = augment.mixup(KEY, IMAGES, LABELS, classes=3, concentration=0)
    np.testing.assert_array_equal(x, IMAGES)
    np.testing.assert_array_equal(y, np.eye(3)[LABELS])
    with pytest.raises(ValueError, match="concentration"):
        augment.mixup(KEY, IMAGES, LABELS, classes=3, concentration=-1)


@pytest.mark.slow
def test_cutmix_weighs_the_pixels_that_moved():  # AUG-2
    x = np.arange(2.0)[:, None, None] * np.ones((2, 8, 10))
    mixed, y = augment.cutmix(KEY, x, [0, 1], classes=2, box=(-1, 3, 7, 11))
    assert (mixed[0].sum(), y[0, 0]) == pytest.approx((9, 0.8875))
    mixed, y = jax.vmap(lambda k: augment.cutmix(k, x, [0, 1], classes=2))(
        jax.random.split(KEY, 99)
    )
    np.testing.assert_allclose(mixed.mean(axis=(2, 3)), y[..., 1], atol=1e-12)
    assert len(np.unique(y)) > 20


@pytest.mark.slow
def test_noisy_feature_mixup_changes_one_layer_with_the_stated_noise():
    x, names = np.array([[1.0], [3.0]]), ["a", "b", "c"]

    def draw(key):
        stds = {"additive_std": 0.3, "multiplicative_std": 0.2}
        batch = augment.noisy_feature_mixup(key, x, x[:, 0], layers=names, **stds)
        return jnp.array([batch.tap(name, x)[0, 0] for name in [*names, "d"]]), batch.y[0]

    seen, mixed = map(np.asarray, jax.vmap(draw)(jax.random.split(KEY, 20_000)))
    changed = seen != 1
    assert (changed.sum(axis=1) == 1).all()
    assert_mean(changed, [1 / 3] * 3 + [0])
    assert_mean((seen[changed] - mixed) ** 2 / (0.09 + 0.04 * mixed**2), 1)


@pytest.mark.slow
def test_augmix_operations_match_pillow_and_scipy():
    image = RNG.integers(40, 200, (40, 30, 3)) / 255
    picture, level = as_picture(image), jnp.array(3.0)
    for ours, theirs, levels in [
        (_operations.autocontrast, ImageOps.autocontrast(picture), 1),  # Pillow truncates
        (_operations.equalize, ImageOps.equalize(picture), 0),
        (_operations.posterize, ImageOps.posterize(picture, 3), 0),
        (_operations.solarize, ImageOps.solarize(picture, 179), 0),
    ]:
        np.testing.assert_allclose(ours(image, level), as_floats(theirs), atol=levels / 255 + 1e-9)
    turned = ndimage.rotate(image, 9, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(_operations.warp(image, level, 0), turned, atol=1e-9)
    moved = ndimage.shift(image, (0, -3, 0), order=0)
    np.testing.assert_allclose(_operations.warp(image, level, 3), moved, atol=1e-9)


@pytest.mark.slow
def test_augmix_views_differ_stay_in_range_and_follow_a_chain():
    batch = augment.augmix(KEY, IMAGES, LABELS)
    np.testing.assert_array_equal(batch.x, IMAGES)
    assert 0 <= batch.views.min() <= batch.views.max() <= 1
    assert (batch.views[0] != batch.views[1]).any(axis=(1, 2, 3)).all()
    first, both = (
        augment.chain(augment.augmix, partial(augment.flip, probability=chance))(
            KEY, IMAGES, LABELS
        )
        for chance in (0, 1)
    )
    np.testing.assert_array_equal(both.views, first.views[:, :, :, ::-1])


def test_augmix_chains_have_one_to_depth_operations(monkeypatch):
    monkeypatch.setattr(_augmix, "_operated", lambda key, images, magnitude: images / 2)
    # Without its jit, so that no other test shares the program.
    monkeypatch.setattr(_augmix, "_mixtures", _augmix._mixtures.__wrapped__)
    mixed, _ = augment.augmix(KEY, np.ones((10_000, 2, 2)), None, depth=3, consistency=None)
    # On average half is the image itself, and half is chains that halved it once to three times.
    assert_mean(mixed[:, 0, 0], (1 + np.mean([1 / 2, 1 / 4, 1 / 8])) / 2)


def test_jensen_shannon_matches_scipy():
    logits = RNG.standard_normal((2, 5, 4))
    expected = jensenshannon(*special.softmax(logits, axis=2), axis=1) ** 2
    np.testing.assert_allclose(augment.jensen_shannon(logits), expected, 1e-10)


@pytest.mark.slow
def test_training_adds_the_tap_and_the_consistency_loss():
    network, x = rj.bnn.mlp(3, [4]), IMAGES
    params, _ = network.init(KEY, x)

    def tap(name, h):
        return 2 * h if name == "hidden_0" else h

    def transform(key, x, y, outputs_fn):
        return augment.Batch(x, y, tap, jnp.stack([1 - x, x**2]), jnp.array(12.0))

    outs = [
        network.apply(params, None, v, key=None, train=True, tap=tap)[0] for v in (x, 1 - x, x**2)
    ]
    fit = rj.metrics.nll(rj.Categorical(logits=outs[0]), LABELS)
    flat = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)])
    prior = (flat @ flat + flat.size * np.log(2 * np.pi)) / 2 / len(x)
    problem = KEY, network, rj.bnn.Categorical(), x, LABELS
    _, info = rj.bnn.single(*problem, params=params, epochs=1, transform=transform)
    expected = fit + prior + 12 * augment.jensen_shannon(jnp.stack(outs)).mean()
    np.testing.assert_allclose(info.losses[0], expected, 1e-10)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("method", [rj.bnn.single, rj.bnn.vi])
def test_a_whole_chain_trains(method):
    transform = augment.chain(
        augment.crop, augment.augmix, augment.cutmix, augment.noisy_feature_mixup
    )
    problem = KEY, rj.bnn.cnn(3, [2], [4]), rj.bnn.Categorical(), IMAGES, LABELS
    _, info = method(*problem, transform=transform, epochs=30)
    assert info.ok
    assert info.losses[-1] < info.losses[0]


@pytest.mark.parametrize("classes", [3, None])
@pytest.mark.parametrize("mix", [augment.mixup, augment.cutmix])
def test_a_column_of_labels_is_not_averaged(mix, classes):
    with pytest.raises(ValueError, match="shape"):
        mix(KEY, IMAGES, LABELS[:, None], classes=classes)


def test_training_names_a_wrong_range_or_option():
    problem = KEY, rj.bnn.mlp(3), rj.bnn.Categorical()
    with pytest.raises(ValueError, match="between 0 and 1"):
        rj.bnn.single(*problem, 255 * IMAGES, LABELS, transform=augment.augmix)
    with pytest.raises(ValueError, match="concentration"):
        rj.bnn.single(*problem, IMAGES, LABELS, transform=partial(augment.mixup, concentration=-1))
    with pytest.raises(ValueError, match="taps are"):
        rj.bnn.single(
            *problem, IMAGES, LABELS, transform=partial(augment.noisy_feature_mixup, layers="x")
        )


def test_mixup_has_a_slope_in_its_concentration():
    """For w ~ Beta(a, a), the mean of w (1 - w) is a / (4 a + 2)."""

    def spread(concentration, key):
        x = jnp.array([0.0, 1.0])
        weights = rj.augment.mixup(key, x, x, concentration=concentration)[0]
        return jnp.mean(weights * (1 - weights))

    keys = jax.random.split(jax.random.key(0), 2000)
    assert_mean(jax.jit(jax.vmap(jax.grad(spread), (None, 0)))(1.0, keys), 2 / 36)
