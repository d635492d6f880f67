from functools import partial

import jax
import numpy as np
import pytest
from mapie.metrics.calibration import expected_calibration_error
from oracles import assert_gradients, assert_mean
from scipy import optimize, stats
from sklearn.calibration import calibration_curve

import reliability_jax as rj

RNG = np.random.default_rng(0)
PROBS = RNG.dirichlet(np.ones(3), 200)
LABELS = RNG.integers(3, size=200)
P, OUTCOMES = PROBS[:, 0], (LABELS == 0).astype(int)


def two_classes(p, dtype=float):
    return rj.Categorical(probs=np.stack([p, 1 - np.array(p)], -1).astype(dtype))


def test_bins_are_closed_on_the_right():
    predictive, y = two_classes([1, 0.875, 0.75, 0.625]), [1, 0, 0, 0]
    assert rj.metrics.ece(predictive, y, bins=4) == 0.375
    assert rj.metrics.max_calibration_error(predictive, y, bins=4) == 0.4375


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edges_are_rounded_to_the_dtype(dtype):
    assert rj.metrics.ece(dtype([0, 0.125, 0.25]), [1, 0, 0], bins=4) == pytest.approx(0.625 / 3)
    assert rj.metrics.ece(dtype([0.55, 0.56]), [0, 1], bins=25) == pytest.approx(0.055, 1e-5)
    for bins in (7, 25, 100):
        edges = (np.arange(1, bins) / bins).astype(dtype)
        stated = np.r_[edges, np.nextafter(edges, dtype(1))]
        counts = rj.metrics.reliability_curve(stated, 0 * stated, bins=bins).weight
        np.testing.assert_array_equal(counts, [1, *[2] * (bins - 2), 1])


def test_equal_mass_never_splits_ties():
    labels = RNG.permuted(np.tile([0, 0, 0, 1, 1, 1], (20, 1)), axis=1)
    found = rj.metrics.ece(two_classes([0.8] * 6), labels, bins=2, binning="mass")
    np.testing.assert_allclose(found, np.full(20, 0.3))


def test_sums_over_five_million_rows_keep_their_digits_in_float32():
    rows = 5_000_000
    with jax.enable_x64(False):
        predictive = rj.Categorical(probs=np.tile(np.float32([0.9, 0.1]), (rows, 1)))
        assert rj.metrics.ece(predictive, np.arange(rows) % 10 == 0) < 1e-6


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
def test_curves_against_scikit_learn(binning, strategy):
    curve = rj.metrics.reliability_curve(P, OUTCOMES, bins=5, binning=binning)
    peer = calibration_curve(OUTCOMES, P, n_bins=5, strategy=strategy)
    np.testing.assert_allclose([curve.frequency, curve.confidence], peer)


def test_forms_against_plain_sums_and_mapie():
    def plain(p, outcomes):
        return np.abs(np.bincount(np.ceil(p * 15).astype(int), outcomes - p)).sum() / len(p)

    predictive = rj.Categorical(probs=PROBS)
    top = PROBS.max(1), (PROBS.argmax(1) == LABELS).astype(int)
    np.testing.assert_allclose(rj.metrics.top_label(predictive, LABELS), top)
    np.testing.assert_allclose(rj.metrics.ece(predictive, LABELS), plain(*top))
    each = [plain(PROBS[:, k], k == LABELS) for k in range(3)]
    np.testing.assert_allclose(rj.metrics.ece(predictive, LABELS, form="classwise"), np.mean(each))
    np.testing.assert_allclose(rj.metrics.ece(two_classes(1 - P), OUTCOMES, form="binary"), each[0])
    order = np.argsort(P)  # the peer splits the rows as they come
    peer = expected_calibration_error(
        OUTCOMES[order], P[order], num_bins=8, split_strategy="array split"
    )
    np.testing.assert_allclose(rj.metrics.ece(P, OUTCOMES, bins=8, binning="mass"), peer)


def test_the_debiased_square_is_unbiased():
    stated = np.repeat([0.25, 0.75], 10)
    outcomes = RNG.random((4000, 20)) < stated + np.repeat([0.0, -0.2], 10)
    stated = np.broadcast_to(stated, outcomes.shape)
    weights = np.tile([1.0, 3.0], 10)
    assert_mean(rj.metrics.debiased_ece(stated, outcomes, squared=True, weights=weights), 0.02)
    assert np.mean(rj.metrics.ece(stated, outcomes) ** 2) > 0.025


@pytest.mark.slow
def test_smooth_ece_against_the_integral():
    stated = np.r_[P[:-2], 0, 1]
    t, images = np.linspace(0, 1, 4001), np.r_[stated, -stated, 2 - stated, stated + 2, stated - 2]

    def integral(width):
        gaps = stats.norm.pdf(t[:, None], images, width) @ np.tile(OUTCOMES - stated, 5)
        return np.trapezoid(abs(gaps), t) / len(stated)

    # Sharing a row between two nodes errs by (cell / width)^2 / 8 at most.
    found = rj.metrics.smooth_ece(stated, OUTCOMES, bandwidth=0.02)
    np.testing.assert_allclose(found, integral(0.02), 1e-4)
    fixed_point = optimize.brentq(lambda width: integral(width) - width, 0.01, 0.5)
    np.testing.assert_allclose(rj.metrics.smooth_ece(stated, OUTCOMES), fixed_point, 1e-4)
    assert rj.metrics.smooth_ece([0.0, 1.0, 0.5, 0.5], [0, 1, 0, 1]) < 1e-12


def test_gradients_in_the_logits():
    def errors(logits):
        predictive = rj.Categorical(logits=logits)
        return rj.metrics.ece(predictive, LABELS), rj.metrics.debiased_ece(predictive, LABELS)

    assert_gradients(errors, 2 * np.log(PROBS))
    smooth = jax.jit(lambda scale: rj.metrics.smooth_ece(scale * P, OUTCOMES))
    # The grid makes it piecewise smooth, so differences agree only to about cell / width.
    np.testing.assert_allclose(jax.grad(smooth)(0.9), (smooth(0.901) - smooth(0.899)) / 0.002, 0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(rj.metrics.ece, PROBS, LABELS), r"rj\.Categorical"),
        (partial(rj.metrics.ece, P, LABELS), "outcomes must be 0 or 1"),
        (partial(rj.metrics.ece, 100 * P, OUTCOMES), "confidences must be between 0 and 1"),
        (partial(rj.metrics.ece, P, OUTCOMES, bins=0), "bins must be"),
        (partial(rj.metrics.ece, P, OUTCOMES, weights=-P), "weights must be"),
        (partial(rj.metrics.ece, P, OUTCOMES, weights=0 * P), "not all be 0"),
        (partial(rj.metrics.ece, P, OUTCOMES, weights=P[:, None]), "weights has shape"),
        (partial(rj.metrics.ece, P, OUTCOMES, form="classwise"), "all the probabilities"),
        (partial(rj.metrics.ece, [], []), "one entry for each row"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_many_classes_break_ties_to_the_first_and_show_bad_rows():
    counts = RNG.integers(4, size=(5000, 40))
    probs = (counts / counts.sum(1, keepdims=True)).astype(np.float32)
    probs[:100, -1] = np.nextafter(probs[:100].max(1), np.float32(1))
    probs[:100] /= probs[:100].sum(1, keepdims=True)
    y = np.where(np.arange(5000) % 2, probs.argmax(1), RNG.integers(40, size=5000))
    wanted = np.array([probs.max(1), probs.argmax(1) == y])
    probs[-3:, 7], wanted[:, -3:] = [np.nan, -1e-3, 0.9], np.nan
    found = jax.jit(lambda p: rj.metrics.top_label(rj.Categorical(probs=p), y))(probs)
    np.testing.assert_array_equal(found, wanted)
