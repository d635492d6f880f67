"""A user's own predictive, held to SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean
from own_parts import Coin, Counts, Gumbel
from scipy import integrate, optimize, special, stats

import reliability_jax as rj

KEY = jax.random.key(0)
LOCS, WEIGHTS = np.array([[0.0, 1.0, -2.0], [3.0, 1.5, 0.5]]), np.array([0.25, 0.75])


@pytest.fixture(autouse=True)
def _as_users_run():
    with jax.numpy_rank_promotion("allow"):
        yield


def mixture(locs=LOCS):
    return rj.Mixture(Gumbel(jnp.asarray(locs), 0.7), np.log(WEIGHTS))


def mixed_cdf(y, row):
    return WEIGHTS @ stats.gumbel_r.cdf(y, LOCS[:, row], 0.7)


def test_a_mixture_of_skewed_members_has_the_right_quantiles_and_slopes():
    levels = np.array([[0.001], [0.5], [0.99]])
    exact = [
        [
            optimize.brentq(lambda y, q=q, r=r: mixed_cdf(y, r) - q, -9, 19, xtol=1e-14)
            for r in range(3)
        ]
        for q in levels[:, 0]
    ]
    np.testing.assert_allclose(mixture().quantile(levels), exact, atol=1e-12)
    assert mixture().quantile(np.array([[0.0], [1.0]])).tolist() == [[-np.inf] * 3, [np.inf] * 3]
    assert_gradients(lambda locs: mixture(locs).quantile(0.9), LOCS)


@pytest.mark.slow
def test_its_draws_moments_rows_and_crps():
    means = stats.gumbel_r.mean(LOCS, 0.7)
    assert_mean(mixture().sample(KEY, 4000), WEIGHTS @ means)
    parts = rj.uncertainty(rj.take_rows(mixture(), [2, 0]))
    np.testing.assert_allclose(parts.aleatoric, stats.gumbel_r.var(0, 0.7))
    np.testing.assert_allclose(parts.epistemic, (WEIGHTS @ (means - WEIGHTS @ means) ** 2)[[2, 0]])
    sides = (-9, 1, 0), (1, 40, 1)
    exact = sum(
        integrate.quad(lambda y, s=s: (mixed_cdf(y, 1) - s) ** 2, a, b)[0] for a, b, s in sides
    )
    np.testing.assert_allclose(mixture().crps(np.ones(3))[1], exact, rtol=1e-3)


@pytest.mark.slow
def test_a_mixture_of_counts_has_whole_quantiles():
    rates, grid = np.array([[0.2, 3.0], [2.0, 7.0]]), np.arange(24)
    cdfs = stats.poisson.cdf(grid[:, None, None], rates).mean(axis=1)
    levels = np.array([[0.3], [0.9]])
    exact = (cdfs[:, None] < levels).sum(axis=0)
    np.testing.assert_array_equal(rj.Mixture(Counts(rates)).quantile(levels), exact)
    crps = ((stats.poisson.cdf(grid[:, None], rates[0]) - (grid[:, None] >= 2)) ** 2).sum(axis=0)
    np.testing.assert_allclose(rj.metrics.crps(Counts(rates[0]), [2, 2], per_row=True), crps, 5e-3)


def test_a_mixture_of_classes_has_their_mutual_information():
    p = special.expit(LOCS)
    information = stats.bernoulli.entropy(p.mean(axis=0)) - stats.bernoulli.entropy(p).mean(axis=0)
    coins = rj.Mixture(jax.vmap(Coin)(LOCS))
    np.testing.assert_allclose(rj.uncertainty(coins).epistemic, information)
    np.testing.assert_allclose(coins.collapse().probs[:, 1], p.mean(axis=0))


def test_a_number_beside_an_axis_of_classes_stays_a_number():
    @rj.pytree
    class Tempered(rj.Predictive):
        logits: jax.Array
        temperature: jax.Array

        @property
        def log_probs(self):
            return jax.nn.log_softmax(self.logits / self.temperature)

    taken = rj.take_rows(Tempered(jnp.asarray(LOCS), 2.0), [1])
    np.testing.assert_allclose(taken.probs, special.softmax(LOCS[1:] / 2, axis=1))


def test_stretching_keeps_the_mean_and_the_shape():
    stated, y = Gumbel(jnp.zeros(2), 0.7), np.array([3.0, -1.0])
    calibrator = rj.calibrate.variance_scaling(stated, y)
    wider, scale = calibrator(stated), 0.7 * float(calibrator.factor)
    exact = stats.gumbel_r(np.euler_gamma * (0.7 - scale), scale)
    np.testing.assert_allclose(wider.log_prob(y), exact.logpdf(y))
    np.testing.assert_allclose(wider.quantile(0.9), exact.ppf(0.9))
    assert_mean(wider.sample(KEY, 2000) ** 2, exact.moment(2))


def test_what_is_missing_or_misshapen_is_named():
    with pytest.raises(rj.MissingMethod, match="`variance`, which Counts"):
        rj.uncertainty(rj.Mixture(Counts(jnp.ones((2, 3)))))
    assert not hasattr(Counts(jnp.ones(3)), "variance")
    # vmap gives the scale an axis of members, which would pass for one of rows.
    with pytest.raises(rj.InputError, match=r"shape \(3,\). Broadcast it"):
        rj.Mixture(jax.vmap(lambda loc: Gumbel(loc, 0.7))(jnp.eye(3)))
    with pytest.raises(TypeError, match=r"@rj\.pytree"):
        rj.metrics.nll(type("Plain", (rj.Predictive,), {})(), [0.0])


@pytest.mark.parametrize("run", [lambda f: f, jax.jit])
def test_probabilities_a_rounding_above_one_are_taken(run):
    probs = np.array([[1.0000012, 0], [0.5, 0.5]], "f4")
    nll = run(lambda probs: rj.metrics.nll(rj.Categorical(probs=probs), np.array([0, 1])))(probs)
    np.testing.assert_allclose(nll, np.log(2) / 2, rtol=3e-7)


def test_rows_are_taken_from_sets_and_not_classes():
    sets = rj.conformal.Sets(jnp.triu(jnp.ones((2, 2), bool)), jnp.array([2.0, 1.0]))
    assert rj.take_rows(sets, [1]).members.tolist() == [[False, True]]


def test_slips_that_would_give_a_number_are_refused():
    @rj.pytree
    class Summed(Counts):
        def log_prob(self, y):
            return super().log_prob(y).sum()

    @rj.pytree
    class Shared(Counts):
        table: jax.Array

        def take_rows(self, rows):
            return Shared(self.mean[..., rows], self.table)

    with pytest.raises(rj.InputError, match="log_prob must give a value for each row"):
        rj.metrics.nll(Summed(jnp.ones(3)), np.ones(3))
    with pytest.raises(rj.InputError, match="each array of members"):
        rj.Mixture(Shared(jnp.ones((2, 3)), jnp.ones(5)))
