"""Rows that are vectors: the interface, and the scores."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scoringrules
from oracles import assert_gradients, assert_mean
from scipy import special, stats

import reliability_jax as rj

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
# As many components as rows and as members, so that a wrong axis would still broadcast.
LOC, Y, STD = RNG.standard_normal((3, 3, 3)), RNG.standard_normal((3, 3)), np.array([1, 2, 0.5])
SHARES = np.array([0.2, 0.3, 0.5])


@rj.pytree
class Ball(rj.Predictive):
    mean: jax.Array
    scale: jax.Array

    @property
    def event_shape(self):
        return self.mean.shape[-1:]

    @property
    def variance(self):
        return jnp.broadcast_to(self.scale[..., None] ** 2, self.mean.shape)

    def log_prob(self, y):
        y, mean, variance = jnp.broadcast_arrays(y, self.mean, self.variance)
        return jax.scipy.stats.norm.logpdf(y, mean, variance**0.5).sum(axis=-1)

    def sample(self, key, draws):
        noise = jax.random.normal(key, (draws, *self.mean.shape))
        return jnp.moveaxis(self.mean[None] + self.variance[None] ** 0.5 * noise, 0, -3)


def independent(loc, std=STD):
    return rj.Normal(loc, std, event_shape=loc.shape[-1:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "std"),
    [(lambda: independent(LOC), STD), (lambda: Ball(jnp.array(LOC), jnp.full((3, 3), 2.0)), 2)],
    ids=["normal", "own"],
)
def test_a_mixture_mixes_whole_rows(members, std):
    mixture = rj.Mixture(members(), np.log(SHARES))
    assert (mixture.row_shape, mixture.event_shape) == ((3,), (3,))
    logs = special.logsumexp(stats.norm(LOC, std).logpdf(Y).sum(-1), 0, SHARES[:, None])
    mean = np.average(LOC, 0, SHARES)
    np.testing.assert_allclose(rj.metrics.nll(mixture, Y, per_row=True), -logs, 1e-12)
    np.testing.assert_allclose(rj.metrics.rmse(mixture, Y), np.mean((Y - mean) ** 2) ** 0.5, 1e-12)
    np.testing.assert_allclose(rj.take_rows(mixture, [2, 0]).log_prob(Y[[2, 0]]), logs[[2, 0]])
    collapsed = mixture.collapse()
    assert collapsed.event_shape == (3,)
    np.testing.assert_allclose(
        collapsed.variance, std**2 + np.average((LOC - mean) ** 2, 0, SHARES)
    )
    assert_mean(np.reshape(mixture.sample(KEY, 4000), (4000, 9)), mean.ravel())


def test_quantiles_are_those_of_each_component():
    levels = np.array([0.1, 0.8])[:, None, None]
    found = rj.Mixture(independent(LOC), np.log(SHARES)).quantile(levels)
    reached = np.average(stats.norm(LOC, STD).cdf(np.array(found)[:, None]), 1, SHARES)
    np.testing.assert_allclose(reached, np.broadcast_to(levels, (2, 3, 3)), 1e-12)
    draws = rj.Samples(LOC, event_shape=(3,))
    np.testing.assert_array_equal(draws.quantile(0.5), np.median(LOC, 0))
    np.testing.assert_allclose(draws.cdf(Y), np.mean(LOC <= Y, 0))


@pytest.mark.parametrize(("count", "fair"), [(7, False), (8, True)])
def test_the_energy_score_against_scoringrules(count, fair):
    values = RNG.standard_normal((2, count, 3, 3))

    def score(values, y=Y, **options):
        draws = rj.Samples(values, event_shape=(3,))
        return rj.metrics.energy_score(draws, y, fair=fair, **options)

    def oracle(y, values):
        return scoringrules.es_ensemble(y, values, m_axis=0, estimator="fair" if fair else "nrg")

    wanted = [[oracle(Y[row], own[:, row]) for row in range(3)] for own in values]
    np.testing.assert_allclose(score(values, per_row=True), wanted, 1e-12)
    gappy = np.where([False, True, False], np.nan, Y)
    rest = np.mean([oracle(Y[row, ::2], values[0, :, row, ::2]) for row in range(3)])
    np.testing.assert_allclose(score(values[0], gappy), rest, 1e-12)
    assert_gradients(lambda values: score(values, gappy), values[0])


def test_the_energy_score_of_a_predictive_that_holds_no_draws_is_unbiased():
    # |X| is chi-distributed, and X - X' is sqrt(2) X.
    ball = Ball(jnp.zeros((40, 3)), jnp.ones(40))
    scores = rj.metrics.energy_score(ball, np.zeros((40, 3)), per_row=True)
    assert_mean(scores, stats.chi(3).mean() * (1 - 0.5**0.5))
    numbers = rj.Normal(LOC[0, 0], 1.0)
    assert rj.metrics.energy_score(numbers, Y[0]) == rj.metrics.crps(numbers, Y[0])


def test_gaps_and_hidden_rows():
    y, logs = Y.copy(), stats.norm(LOC[0], STD).logpdf(Y)
    y[0, 1], y[2] = np.nan, np.nan
    normal, weights = independent(LOC[0]), [1, 1, 0]
    wanted = -np.array([logs[0, ::2].sum(), logs[1].sum(), 0])
    np.testing.assert_allclose(rj.metrics.nll(normal, y, weights=weights, per_row=True), wanted)
    squares = np.nanmean((y - LOC[0])[:2] ** 2, axis=1).mean()
    np.testing.assert_allclose(rj.metrics.rmse(normal, y, weights=weights), squares**0.5)
    assert_gradients(lambda loc: rj.metrics.nll(independent(loc), y, weights=weights), LOC[0])
    with pytest.raises(rj.InputError, match=r"y must be finite.*\[2, 0\]"):
        rj.metrics.nll(normal, y)
    assert np.isnan(jax.jit(rj.metrics.nll)(normal, y))
    ball = Ball(jnp.array(LOC[0]), jnp.ones(3))
    for metric, predictive in ((rj.metrics.nll, ball), (rj.metrics.coverage, normal)):
        with pytest.raises(rj.InputError, match="give a row with a missing one the weight 0"):
            metric(predictive, y, weights=weights)


def test_components_are_never_taken_for_rows():
    normal, metrics = independent(LOC[0]), rj.metrics
    for call in (
        metrics.crps,
        metrics.pit,
        metrics.interval_score,
        metrics.quantile_calibration_error,
        metrics.ece,
        metrics.brier,
        rj.calibrate.variance_scaling,
        rj.calibrate.quantile,
        rj.report.pit_histogram,
        lambda p, y: p.crps(y),
        lambda p, y: metrics.calibration_test(KEY, p, y, metric=metrics.nll),
        lambda p, y: rj.calibrate.VarianceScaling(True, 2.0)(p),
    ):
        with pytest.raises(rj.InputError, match="one number in each row"):
            call(normal, Y)
    for y in (Y[0], Y[:2], Y[:, :2]):
        with pytest.raises(rj.InputError, match="y has shape"):
            metrics.nll(normal, y)
    with pytest.raises(rj.InputError, match="a value for each row"):
        metrics.from_rows(lambda p, y: abs(y - p.mean))(normal, Y)


def test_the_bootstrap_draws_whole_rows():
    normal = independent(LOC[0])
    found = rj.metrics.bootstrap(KEY, rj.metrics.nll, normal, Y, draws=20)
    wanted = rj.metrics.bootstrap(KEY, jnp.mean, -normal.log_prob(Y), draws=20)
    np.testing.assert_allclose(found.replicates, wanted.replicates, 1e-12)
