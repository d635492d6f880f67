import jax
import numpy as np
import pytest
from oracles import assert_mean
from scipy import optimize, stats

import reliability_jax as rj
from reliability_jax import calibrate

RNG = np.random.default_rng(0)
LOC, SCALE = RNG.standard_normal(4000), RNG.uniform(0.5, 2, 4000)
NOISE = stats.skewnorm(4, 0.5, 4)
Y = LOC + SCALE * NOISE.rvs(4000, random_state=RNG)
KINDS = {
    "normal": lambda loc, scale: rj.Normal(loc, scale, epistemic_variance=scale**2 / 4),
    "mixture": lambda loc, scale: rj.Mixture(
        rj.Normal(loc + np.outer([-1, 1], scale) / 2, scale[None])
    ),
}


def test_variance_scaling_minimises_the_nll():
    best = optimize.fminbound(
        lambda s: -stats.norm.logpdf(Y, LOC, s * SCALE).sum(), 1, 9, xtol=1e-9
    )
    np.testing.assert_allclose(
        calibrate.variance_scaling(rj.Normal(LOC, SCALE), Y).factor, best, 1e-6
    )
    assert not calibrate.variance_scaling(rj.Normal(LOC, SCALE), LOC).ok
    assert not calibrate.variance_scaling(rj.StudentT(2, LOC, SCALE), Y).ok


@pytest.mark.parametrize(
    "kind", [*KINDS.values(), lambda loc, s: rj.Samples(loc + np.outer([-1, 1], s))]
)
def test_variance_scaling_keeps_the_mean_and_the_split(kind):
    stated = kind(LOC, SCALE)
    fit = calibrate.variance_scaling(stated, Y)
    np.testing.assert_allclose(fit(stated).mean, LOC, atol=1e-12)
    np.testing.assert_allclose(np.mean((Y - LOC) ** 2 / fit(stated).variance), 1)
    parts = [rj.uncertainty(p).epistemic for p in (fit(stated), stated)]
    np.testing.assert_allclose(parts[0], fit.factor**2 * parts[1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_quantile_recalibration_finds_the_true_distribution(kind):
    fit = calibrate.quantile(KINDS[kind](LOC, SCALE), Y)
    warped = fit(KINDS[kind](np.array([1.0]), np.array([2.0])))
    grid = np.linspace(-30, 70, 100_001)[:, None]
    cdf, density = warped.cdf(grid)[:, 0], np.exp(warped.log_prob(grid))[:, 0]
    assert abs(cdf[::500] - NOISE.cdf((grid[::500, 0] - 1) / 2)).max() < 2.5 / len(Y) ** 0.5
    np.testing.assert_allclose(np.cumsum(density) * 1e-3, cdf, atol=2e-4)
    levels = np.array([[1e-6], [0.3], [0.999999]])
    np.testing.assert_allclose(warped.cdf(warped.quantile(levels)), levels, 1e-8)
    mean = density @ grid[:, 0] * 1e-3
    variance = density @ (grid[:, 0] - mean) ** 2 * 1e-3
    np.testing.assert_allclose([warped.mean[0], warped.variance[0]], [mean, variance], 1e-3)
    assert_mean(warped.sample(jax.random.key(0), 4000), mean)
    crps = np.sum((cdf - (grid[:, 0] >= 5)) ** 2) * 1e-3
    np.testing.assert_allclose(rj.metrics.crps(warped, [5.0]), crps, 1e-3)


@pytest.mark.slow
def test_quantile_maps_in_a_batch_with_padding_and_ties():
    y = np.stack([Y[:50], np.where(np.arange(50) < 20, Y[:50], np.nan), 0 * Y[:50]])
    stated = rj.Normal(np.zeros(50, np.float32), 1)
    fits = jax.jit(jax.vmap(lambda y: calibrate.quantile(stated, y, weights=y == y)))(np.float32(y))
    np.testing.assert_array_equal(fits.ok, [True, True, False])
    short = calibrate.quantile(rj.Normal(np.zeros(20), 1), Y[:20])(stated)
    found = fits(stated).quantile(0.8)
    np.testing.assert_allclose(found[1:, 0], [short.quantile(0.8)[0], stats.norm.ppf(0.8)], 1e-4)


def test_rows_of_weight_zero_move_no_knot_of_a_quantile_map():
    rows, y = 20, np.random.default_rng(0).standard_exponential(256)
    fit = calibrate.quantile(rj.Normal(0 * y, 1.0), y, weights=np.arange(len(y)) < rows)
    grid, levels = np.linspace(-1, 1, 16), np.arange(1, rows + 1) / (rows + 1)
    knots = np.interp(stats.norm.cdf(stats.norm.ppf(levels[-1]) * grid), levels, np.sort(y[:rows]))
    np.testing.assert_allclose(fit.before, knots + 1e-4 * np.ptp(knots) * grid, atol=1e-12)


@pytest.mark.slow
def test_a_recalibrated_mixture_has_the_right_gradient():
    @jax.jit
    @jax.value_and_grad
    def loss(scale):
        stated = rj.Mixture(rj.Normal(LOC[:30] + np.array([[0], [2]]), scale))
        return rj.metrics.nll(calibrate.quantile(stated, Y[:30], knots=4)(stated), Y[:30])

    slope = (loss(3 + 1e-5)[0] - loss(3 - 1e-5)[0]) / 2e-5
    np.testing.assert_allclose(loss(3.0)[1], slope, rtol=1e-5)
