from itertools import pairwise

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import reliability_jax as rj

LEVELS = np.array([0.05, 0.3, 0.5, 0.51, 0.95])
# Skewed with a steep piece; inflated at 0; tied inside; tied at the top; all tied.
VALUES = np.array(
    [[-1, 0, 0.5, 2, 7], [0, 0, 0, 1, 3], [-2, 1, 1, 1, 4], [0, 1, 2, 5, 5], [2, 2, 2, 2, 2.0]]
)
Y = np.array([0.7, 0.0, 1.0, 6.0, 2.0])


def line(values, z):
    """The quantile function, with a far knot on each tail."""
    scores = stats.norm.ppf(LEVELS)
    low, high = (np.diff(values) / np.diff(scores))[[0, -1]]
    ends = values[0] - 50 * low, values[-1] + 50 * high
    knots = np.r_[scores[0] - 50, scores, scores[-1] + 50]
    return np.interp(z, knots, np.r_[ends[0], values, ends[1]])


def expectation(fn, values, y=0.0):
    """Of fn(value, level), by quadrature between the kinks."""
    grid = np.r_[-12, stats.norm.ppf(LEVELS), 12]
    kinks = np.sort(np.r_[grid, np.interp(y, line(values, grid), grid)])

    def part(z):
        return fn(line(values, z), stats.norm.cdf(z)) * stats.norm.pdf(z)

    return sum(integrate.fixed_quad(part, a, b, n=60)[0] for a, b in pairwise(kinks))


@jax.jit
def described(stated, y):
    crps = rj.metrics.crps(stated, y, per_row=True)
    return stated.mean, stated.variance, crps, rj.metrics.pit(stated, y), stated.log_prob(y)


@pytest.mark.slow
def test_the_quantiles_of_a_normal_give_that_normal():
    loc, scale = np.random.default_rng(0).uniform(0.5, 2, (2, 2, 5))
    values = loc[..., None] + scale[..., None] * stats.norm.ppf(LEVELS)
    y, q = np.linspace(-9, 9, 5), np.array([0, 1e-9, 0.3, 0.7, 1])[:, None, None]

    @jax.jit
    def everything(stated):
        mirror = stated.stretched(-2.0, stated.mean + 1)
        draws = stated.sample(jax.random.key(0), 3)
        return described(stated, y), stated.quantile(q), draws, mirror.cdf(y)

    crossed = rj.Quantiles(values[..., [1, 0, 2, 4, 3]], LEVELS)
    both = (jax.tree.leaves(everything(each)) for each in (crossed, rj.Normal(loc, scale)))
    for found, expected in zip(*both, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_moments_and_crps_against_quadrature(dtype):
    stated = rj.Quantiles(VALUES.astype(dtype), LEVELS)
    # The steepest slope, 120, magnifies the rounding.
    close = {"rtol": 0, "atol": 1000 * np.finfo(dtype).eps}
    for targets in (Y, Y - 3):
        mean, variance, crps, *_ = described(stated, targets.astype(dtype))
        assert mean.dtype == variance.dtype == crps.dtype == dtype
        for row, (values, y) in enumerate(zip(VALUES, targets, strict=True)):
            centre = expectation(lambda x, _: x, values)
            spread = expectation(lambda x, _, centre=centre: (x - centre) ** 2, values)
            pinball = expectation(lambda x, q, y=y: ((x > y) - q) * (x - y), values, y)
            found = mean[row], variance[row], crps[row]
            np.testing.assert_allclose(found, (centre, spread, 2 * pinball), **close)


def test_tied_values_are_point_masses():
    stated = rj.Quantiles(VALUES, LEVELS)
    mean, variance, _, pit, logs = described(stated, Y)
    assert (mean[-1], variance[-1]) == (2, 0)
    np.testing.assert_allclose(pit[1:], [0.5, 0.51, 1, 1])
    np.testing.assert_allclose(np.exp(logs[1:]), [0.5, 0.21, 0, 1])
    assert np.isfinite(described(stated, Y - 3)).all()
    slopes = jax.jit(jax.grad(lambda v: sum(described(rj.Quantiles(v, LEVELS), Y)).sum()))(VALUES)
    assert np.isfinite(slopes).all()


def test_stated_intervals_end_exactly_on_the_values():
    values = VALUES.astype(np.float32)
    intervals = rj.conformal.stated(rj.Quantiles(values, LEVELS), alpha=0.1)
    np.testing.assert_array_equal([intervals.lower, intervals.upper], values.T[[0, -1]])


@pytest.mark.slow
def test_calibrators_and_conformal_take_it_with_numpy_leaves_and_ties():
    rows = np.arange(4000) % 5
    stated = rj.take_rows(jax.device_get(rj.Quantiles(VALUES, LEVELS)), rows)
    assert isinstance(stated.values, np.ndarray)
    z = np.random.default_rng(0).standard_normal(4000)
    y = np.choose(rows, [line(values, z) for values in VALUES])

    @jax.jit
    def used(stated):
        fits = rj.calibrate.variance_scaling(stated, y), rj.calibrate.quantile(stated, y)
        scores = "quantile", "normalised"
        regions = [rj.conformal.split(stated, y, alpha=0.1, score=s)(stated) for s in scores]
        few = rj.take_rows(stated, slice(5))
        mended = [(rj.uncertainty(fit(few)), fit(few).log_prob(y[:5])) for fit in fits]
        pit = rj.metrics.pit(stated, y, key=jax.random.key(0))
        return fits, [each.contains(y).mean() for each in regions], mended, pit

    fits, coverage, mended, pit = used(stated)
    assert all(fit.ok for fit in fits)
    assert abs(fits[0].factor - 1) < 5 / 3200**0.5
    # Of the ten tails, the four that are point masses cannot be missed.
    np.testing.assert_allclose(coverage, [0.94, 0.9], atol=5 * (0.09 / 4000) ** 0.5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(mended))
    assert stats.kstest(pit, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("sign", [1, -1])
def test_quantile_recalibration_corrects_a_point_mass(sign):
    # The forecasts put 0.6 on no rain, which has the chance 0.7.
    levels, rows = np.linspace(0.1, 0.9, 9), 4000
    values = sign * np.maximum(stats.norm.ppf(levels) - stats.norm.ppf(0.6), 0)
    y = sign * np.maximum(np.random.default_rng(0).standard_normal(rows) - stats.norm.ppf(0.7), 0)
    fit = rj.calibrate.quantile(rj.Quantiles(np.tile(values, (rows, 1)), levels), y)
    mended = fit(rj.Quantiles(values[None], levels))
    jump = mended.cdf(0.0) - mended.cdf(-1e-6)
    assert fit.ok
    np.testing.assert_allclose(np.exp(mended.log_prob([0.0])), jump, atol=1e-4)
    np.testing.assert_allclose(jump, 0.7, atol=5 * (0.21 / rows) ** 0.5)


@pytest.mark.parametrize(
    ("values", "levels", "message"),
    [
        ([[0.0]], [0.5], "two or more"),
        ([[0.0, 1]], [0.5, 0.5], "must rise"),
        ([[0.0, 1]], [0.5, 1], "strictly between"),
        ([0.0, 1], [0.1, 0.9], "values must have shape"),
        ([[0.0, np.inf]], [0.1, 0.9], "values must be finite"),
    ],
)
def test_bad_input_is_refused(values, levels, message):
    with pytest.raises(rj.InputError, match=message):
        rj.Quantiles(values, levels)


def test_bad_traced_input_gives_nan():
    build, values = jax.jit(rj.Quantiles), VALUES.copy()
    values[1, 4] = np.inf
    assert (np.isnan(described(build(values, LEVELS), Y)) == (np.arange(5) == 1)).all()
    assert np.isnan(described(build(VALUES, LEVELS[::-1]), Y)).all()
