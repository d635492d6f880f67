import jax
import jax.numpy as jnp
import numpy as np
import pytest
from benchmarks._plain_corruptions import PLAIN, swapped
from oracles import STANDARD_ERRORS
from scipy import stats
from sklearn.datasets import load_sample_images

from reliability_jax import corrupt
from reliability_jax._numerics.random import poisson_quantile
from reliability_jax.corrupt import _blur

KEY = jax.random.key(0)
DRAWS = 200
# In grey levels. Pillow rounds after each of two passes; for JPEG it bounds the mean error.
DETERMINISTIC = {"pixelate": 1.0, "jpeg_compression": 1.5} | dict.fromkeys(
    ["defocus_blur", "zoom_blur", "brightness", "contrast"], 255 * 100 * np.finfo(np.float32).eps
)
RANDOM = [name for name in corrupt.NAMES if name not in DETERMINISTIC]


def photographs(height, width, channels):
    """Two real ones, at 256 levels."""
    cut = [photo[100::8, 200::8][:height, :width] for photo in load_sample_images().images]
    return np.float32(np.array(cut)[..., :channels] / 255)


def plain(name, images, severity):
    rng = np.random.default_rng(severity)
    return np.clip([PLAIN[name](rng, np.float64(image), severity - 1) for image in images], 0, 1)


@pytest.mark.parametrize("shape", [(32, 32, 3), (19, 45, 3), (28, 21, 1)], ids=str)
@pytest.mark.parametrize("name", DETERMINISTIC)
def test_deterministic_corruptions_match_scipy_and_pillow(name, shape):
    x, sizes = photographs(*shape), []
    for severity in range(1, 6):
        ours = corrupt.apply(KEY, x, name, severity)
        gaps = 255 * abs(ours - plain(name, x, severity))
        assert ours.dtype == np.float32
        gap = gaps.mean() if name == "jpeg_compression" else gaps.max()
        assert gap <= DETERMINISTIC[name] + 1e-4
        sizes.append(np.mean((ours - x) ** 2))
    # Whole numbers of cells make pixelation uneven at some sizes.
    assert np.all(np.diff(sizes) > 0) or (name == "pixelate" and sizes[4] > sizes[2] > sizes[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", RANDOM)
def test_random_corruptions_have_the_plain_versions_distribution(name):
    x, sizes = np.repeat(photographs(20, 26, 3)[:1], DRAWS, axis=0), []

    def features(images):
        change = np.asarray(images) - x
        corner = change[:, :7, :9]
        parts = (
            change,
            change**2,
            corner,
            corner**2,
            *(np.diff(change, axis=a) ** 2 for a in (1, 2)),
        )
        return np.array([part.mean(axis=(1, 2, 3)) for part in parts])

    for severity in range(1, 6):
        ours = corrupt.apply(KEY, x, name, severity)
        assert 0 <= ours.min() <= ours.max() <= 1
        own, other = features(ours), features(plain(name, x, severity))
        error = np.sqrt((own.var(axis=1) + other.var(axis=1)) / DRAWS)
        gap = abs(own.mean(axis=1) - other.mean(axis=1))
        np.testing.assert_array_less(gap, STANDARD_ERRORS * error + 1e-7)
        sizes.append(own[1].mean())
    if name not in ("glass_blur", "elastic_transform", "snow", "frost", "motion_blur"):
        assert np.all(np.diff(sizes) > 0)
    elif name == "glass_blur":  # a second pass, at the same blur
        assert min(sizes[3] - sizes[1], sizes[4] - sizes[2]) > 0
    elif name != "elastic_transform":  # their constants do not all rise at every step
        assert sizes[4] > sizes[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", RANDOM)
def test_grey_images_of_an_odd_size_keep_shape_range_and_their_own_keys(name):
    x = photographs(7, 13, 1)[[0, 0, 1], ..., 0]
    whole = corrupt.apply(KEY, x, name, 5)
    assert whole.shape == x.shape
    assert 0 <= whole.min() <= whole.max() <= 1
    assert (whole[0] != whole[1]).any()
    keys = jax.vmap(jax.random.fold_in, (None, 0))(KEY, jnp.array([1, 0, 2]))
    np.testing.assert_allclose(
        corrupt.apply(keys, x, name, 5), whole[np.array([1, 0, 2])], atol=1e-6
    )


def test_glass_swaps_equal_the_sequential_loop():
    choices = np.random.default_rng(0).integers(0, 4, (11, 14))
    values = np.arange(choices.size).reshape(choices.shape)
    np.testing.assert_array_equal(_blur.swapped(values, choices), swapped(values, choices))


@pytest.mark.slow
def test_poisson_counts_have_the_right_distribution():
    size = 200_000
    levels = np.float32((np.arange(size) + 0.5) / size)
    for rate in (0, 0.2, 3, 5.99, 6, 9, 50, 500):
        counts = np.sort(poisson_quantile(levels, np.full(size, rate, np.float32)))
        values = np.arange(counts[-1] + 1)
        found = np.searchsorted(counts, values, "right") / size
        # Below 6 the series is exact. From there the expansion drops a term of rate^-1.5 counts,
        # each of mass about rate^-0.5, so the documented 2e-4 falls as the square of the rate.
        atol = 1 / size + (2e-4 * (6 / rate) ** 2 if rate >= 6 else 0)
        np.testing.assert_allclose(found, stats.poisson.cdf(values, rate), rtol=0, atol=atol)


def test_severity_is_traced_and_0_changes_nothing():  # AUG-3
    x = photographs(8, 8, 3)
    each = jax.vmap(lambda s: corrupt.contrast(KEY, x, s))(jnp.array([0, 2, 6, -1, 1.5]))
    np.testing.assert_array_equal(each[0], x)
    np.testing.assert_allclose(each[1], corrupt.contrast(KEY, x, 2), atol=1e-6)
    assert np.isnan(each[2:]).all()
    with pytest.raises(ValueError, match="severity"):
        corrupt.contrast(KEY, x, 6)


@pytest.mark.slow
def test_a_traced_place_picks_each_corruption_and_all_have_finite_slopes():
    x = photographs(8, 8, 3).copy()
    x[0] = 0

    @jax.jit
    def run(place):
        out, back = jax.vjp(lambda x: corrupt.apply(KEY, x, place, 3), x)
        return out, back(out)[0]

    results = [run(place) for place in range(len(corrupt.NAMES))]
    assert all(np.isfinite(result).all() for result in results)
    assert len({out.tobytes() for out, _ in results}) == len(corrupt.NAMES)
    np.testing.assert_allclose(results[11][0], corrupt.contrast(KEY, x, 3), atol=1e-6)
    assert np.isnan(run(15)[0]).all()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.full((2, 8, 8), 250, np.uint8), "not uint8"),  # AUG-3
        (np.full((2, 8, 8), 250.0), "between 0 and 1"),
        (np.full((2, 8, 8), -0.5), "standardise"),
        (np.zeros((2, 3, 8, 8)), "transpose"),
        (np.zeros((8, 8, 3)), r"x\[None\]"),
        (np.zeros((2, 8, 8, 4)), "1 or 3 channels"),
        (np.zeros((8, 8)), "rows, height, width"),
    ],
)
def test_wrong_images_are_named(x, message):
    with pytest.raises(ValueError, match=message):
        corrupt.brightness(KEY, x, 1)
