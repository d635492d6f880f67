"""Regions that hold a whole vector row."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_mean
from scipy import stats

import reliability_jax as rj

RNG = np.random.default_rng(0)
STD = np.array([1.0, 3.0])


def centred(rows):
    return rj.Normal(np.zeros((rows, 2)), STD, event_shape=(2,))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"score": "absolute"},
        {"score": "normalised"},
        {"score": "quantile"},
        {"groups": np.zeros(9, int)},
    ],
)
def test_coverage_of_whole_rows_is_exact_for_a_wrong_model(options):
    y = RNG.standard_t(3, (4000, 10, 2)) @ np.array([[1, 1], [0, 2.0]]) + 1
    fits = rj.conformal.split(centred(9), y[:, :9], alpha=0.2, **options)
    boxes = fits(centred(1), groups=[0] if "groups" in options else None)
    held = np.all((boxes.lower <= y[:, 9:]) & (y[:, 9:] <= boxes.upper), axis=-1)
    np.testing.assert_array_equal(boxes.contains(y[:, 9:]), held)
    np.testing.assert_array_equal(rj.metrics.coverage(boxes, y[:, 9:]), held[:, 0])
    assert_mean(1.0 * held[:, 0], 0.8)


@pytest.mark.slow
def test_boxes_against_order_statistics():
    y = RNG.standard_normal((20, 2))
    y[19], shown = np.nan, np.arange(20) < 19
    fit = rj.conformal.split(centred(20), y, alpha=0.2, score="normalised", weights=shown)
    reach = np.sort(abs(y / STD).max(axis=1))[15]
    boxes = rj.take_rows(fit(centred(5)), [0, 3, 4])
    np.testing.assert_allclose(boxes.upper, np.tile(reach * STD, (3, 1)))
    np.testing.assert_allclose(rj.metrics.interval_width(boxes), np.prod(2 * reach * STD))
    assert rj.metrics.coverage(boxes, [[0, 0], [0, 99], [np.nan, 0]], weights=[1, 1, 0]) == 0.5
    kept = rj.conformal.at_threshold(centred(3), fit.threshold, alpha=0.2, score="normalised")
    np.testing.assert_allclose(kept.lower, boxes.lower)

    apart = rj.conformal.split(centred(19), y[:19], alpha=0.2, symmetric=False)(centred(1))
    np.testing.assert_allclose(apart.upper, [[np.sort(y[:19].max(axis=1))[17]] * 2])
    np.testing.assert_allclose(apart.lower, [[np.sort(y[:19].min(axis=1))[1]] * 2])
    stream = rj.conformal.adaptive(centred(19), y[:19], alpha=0.2, score="normalised")
    np.testing.assert_allclose(stream.update(centred(2), y[:2])[1].upper[0], reach * STD)

    assert rj.conformal.split(centred(2), y[:2], alpha=0.2)(centred(1)).size == np.inf
    assert rj.conformal.Boxes(jnp.array([[-np.inf, 1]]), jnp.array([[np.inf, 0]])).size == 0
    with pytest.raises(rj.InputError, match=r"calibrated on rows of shape \(2,\)"):
        fit(rj.Normal([0.0, 0.0], 1.0))
    with pytest.raises(rj.InputError, match="is for intervals"):
        rj.metrics.interval_score(boxes, y[:3])


@pytest.mark.slow
def test_a_stated_box_has_its_probability():
    # Of m draws, a box's probability is within a step of 2 components / m above 1 - alpha.
    rows, correlation = 200, [[1, 0.9], [0.9, 1]]
    values = RNG.multivariate_normal([0, 0], correlation, (500, rows))
    for predictive, covariance, step in (
        (rj.Samples(np.exp(values), event_shape=(2,)), correlation, 4 / 500),
        (centred(rows), np.diag(STD**2), 4 / 1000),
    ):
        boxes = rj.conformal.stated(predictive, alpha=0.1)
        ends = np.array([boxes.lower, boxes.upper])
        lower, upper = np.log(ends) if isinstance(predictive, rj.Samples) else ends
        masses = stats.multivariate_normal(cov=covariance).cdf(upper, lower_limit=lower)
        assert abs(masses.mean() - 0.9 - step / 2) < step / 2 + 5 * masses.std() / rows**0.5
    y = 2 * RNG.standard_normal((rows, 2))
    np.testing.assert_array_equal(
        rj.metrics.coverage(predictive, y, per_row=True), boxes.contains(y)
    )

    few = rj.Samples(values[:20], event_shape=(2,))
    with pytest.raises(rj.InputError, match="needs 40 draws or more, not 20"):
        rj.metrics.coverage(few, y)
    assert np.isnan(jax.jit(lambda alpha: rj.metrics.coverage(few, y, alpha=alpha))(0.01))


@rj.pytree
class Known(rj.conformal.Score):
    factor: jax.Array

    def ellipsoid(self, predictive):
        return predictive.mean, jnp.broadcast_to(self.factor, (*predictive.row_shape, 2, 2))


@pytest.mark.slow
def test_ellipsoids_against_their_formulas():
    factor, y = np.array([[2, 0], [1, 0.5]]), RNG.standard_normal((19, 2))
    distances = np.linalg.norm(np.linalg.solve(factor, y.T), axis=0)
    radius = np.sort(distances)[15]
    found = rj.conformal.split(centred(19), y, alpha=0.2, score=Known(factor))(centred(19))
    np.testing.assert_array_equal(found.contains(y), distances <= radius)
    np.testing.assert_allclose(rj.metrics.coverage(found, y), 16 / 19)
    one = rj.take_rows(found, [4])
    np.testing.assert_allclose(one.size, np.pi * radius**2 * np.linalg.det(factor))
    np.testing.assert_allclose(one.upper[0], radius * np.diag(factor @ factor.T) ** 0.5)
    whole = rj.conformal.split(centred(2), y[:2], alpha=0.2, score=Known(factor))(centred(19))
    assert whole.contains(y).all()
    assert (whole.size == np.inf).all()


@pytest.mark.slow
def test_ellipsoids_cover_rows_that_lie_in_a_plane():
    values, y = RNG.dirichlet([1, 2, 3], (1000, 30, 10)), RNG.dirichlet([1, 1, 1], (1000, 10))
    draws, first, last = rj.Samples(values, event_shape=(3,)), slice(9), slice(9, None)
    fit = rj.conformal.split(
        rj.take_rows(draws, first), y[:, first], alpha=0.2, score="mahalanobis"
    )
    found = fit(rj.take_rows(draws, last))
    assert_mean(rj.metrics.coverage(found, y[:, last]), 0.8)
    covariance = np.cov(values[0, :, 9].T, bias=True)
    wanted = covariance + np.diag(np.diag(covariance)) * 3 / 30
    np.testing.assert_allclose(found.factor[0, 0], np.linalg.cholesky(wanted), 1e-10)


def test_the_fewest_draws_that_are_accepted_make_a_box():
    values = np.stack([np.arange(14.0), np.roll(np.arange(14.0), 5)], axis=1)[:, None]
    assert np.isfinite(rj.conformal.stated(rj.Samples(values, event_shape=(2,)), alpha=0.3).size)
    with pytest.raises(rj.InputError, match="needs 14 draws or more, not 13"):
        rj.conformal.stated(rj.Samples(values[1:], event_shape=(2,)), alpha=0.3)
