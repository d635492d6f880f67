import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean
from scipy import stats

import reliability_jax as rj

RNG = np.random.default_rng(0)
LOC, SCALE = 3 * RNG.standard_normal((2, 4, 3)), RNG.uniform(0.1, 2, (2, 4, 3))
WEIGHTS = RNG.dirichlet(np.ones(4), 2)


def test_far_tails_keep_their_density():
    mixture = rj.Mixture(rj.Normal([[0.0], [1.0]], 1.0))
    assert mixture.log_prob([50.0]) == pytest.approx(-1202.1121, abs=1e-4)


def test_entropies_allow_probabilities_of_zero():
    mixture = rj.Mixture(rj.Categorical(probs=[[[1.0, 0, 0]], [[0.5, 0.5, 0]]]))
    for predictive in (mixture, mixture.collapse()):
        parts = jax.tree.leaves(rj.uncertainty(predictive))
        np.testing.assert_allclose(np.ravel(parts), [0.562335, 0.346574, 0.215762], atol=1e-6)
        np.testing.assert_allclose(predictive.probs, [[0.75, 0.25, 0]])
        np.testing.assert_allclose(predictive.log_prob([1]), np.log([0.25]))
    assert not hasattr(mixture, "mean")


def test_variance_about_a_large_mean_keeps_its_digits():
    mixture = rj.Mixture(rj.Normal(np.float32([[10000], [10001], [10002]]), 0.5))
    assert mixture.variance == pytest.approx(0.916667, rel=1e-6)
    assert rj.uncertainty(mixture.collapse()).aleatoric == pytest.approx(0.25, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("df", [None, 3.0])
def test_weighted_batches_against_scipy(df):
    members = rj.StudentT(df, LOC, SCALE) if df else rj.Normal(LOC, SCALE)
    peer = stats.t(df, LOC, SCALE) if df else stats.norm(LOC, SCALE)
    mixture, y = rj.Mixture(members, np.log(WEIGHTS) + 5), np.array([0.0, 1.0, -2.0])

    def average(values):
        return np.einsum("bk,...bkr->...br", WEIGHTS, values)

    np.testing.assert_allclose(mixture.log_prob(y), np.log(average(peer.pdf(y))), 1e-12)
    np.testing.assert_allclose(mixture.cdf(y), average(peer.cdf(y)), 1e-12)
    np.testing.assert_allclose(mixture.variance, average(peer.var() + LOC**2) - average(LOC) ** 2)
    levels = np.array([1e-9, 0.3, 0.5, 0.95])[:, None, None]
    quantiles = np.asarray(mixture.quantile(levels))
    reached = average(peer.cdf(quantiles[:, :, None]))
    np.testing.assert_allclose(reached, levels * np.ones((2, 3)), 1e-11)
    np.testing.assert_array_equal(mixture.quantile([0, 1, 1]), [[-np.inf, np.inf, np.inf]] * 2)
    draws = mixture.sample(jax.random.key(0), 3000).swapaxes(0, 1)
    assert_mean(draws <= quantiles[1][None], 0.3)


def test_quantiles_cross_an_empty_stretch_in_float32():
    mixture = rj.Mixture(rj.Normal(np.float32([[-1e4], [1e4]]), 1.0))
    np.testing.assert_allclose(mixture.quantile([[0.25], [0.75]]), [[-1e4], [1e4]], 1e-6)


def test_gradients():
    def results(loc, scale, log_weights, q):
        mixture = rj.Mixture(rj.Normal(loc, scale), log_weights)
        return mixture.quantile(q), mixture.log_prob(jnp.ones(3)), mixture.collapse()

    assert_gradients(results, LOC[0], SCALE[0], np.log(WEIGHTS[0]), [0.1, 0.5, 0.8])


def test_mixtures_of_mixtures_flatten_and_keep_the_split():
    inner = jax.vmap(rj.Mixture)(rj.Normal(LOC, SCALE), np.log(WEIGHTS))
    outer = np.array([0.25, 0.75])
    nested = rj.Mixture(inner, np.log(outer))
    np.testing.assert_allclose(np.exp(nested.log_weights), (outer[:, None] * WEIGHTS).ravel())
    by_stages = rj.uncertainty(rj.Mixture(inner.collapse(), np.log(outer)))
    chex.assert_trees_all_close(rj.uncertainty(nested), by_stages, rtol=1e-7)


def test_a_member_without_weight_counts_for_nothing():
    mixture = rj.Mixture(rj.Normal([[0.0], [9.0]], [[2.0], [np.inf]]), [0.0, -np.inf])
    assert mixture.variance == 4
    assert mixture.quantile(0.9) == pytest.approx(stats.norm.ppf(0.9, 0, 2))


def test_shapes_are_checked():
    with pytest.raises(ValueError, match=r"draws, rows\), not \(2,\)"):
        rj.Mixture(rj.Normal([0.0, 1.0], 1.0))
    with pytest.raises(ValueError, match="log_weights"):
        rj.Mixture(rj.Normal(LOC[0], 1.0), WEIGHTS)
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
        rj.Mixture(rj.Normal(LOC[0], 1.0)).log_prob(np.zeros((3, 1)))


@pytest.mark.slow
def test_samples_and_their_mixtures_against_numpy():
    values, levels = RNG.standard_normal((4, 5, 3)), np.array([0, 0.15, 0.35, 0.5, 0.77, 1])
    pooled = values.reshape(20, 3)
    expected = np.quantile(pooled, levels, axis=0, method="inverted_cdf")
    for predictive in (rj.Samples(pooled), rj.Mixture(rj.Samples(values))):
        np.testing.assert_array_equal(predictive.quantile(levels[:, None]), expected)
        np.testing.assert_allclose(predictive.cdf(expected[2]), 0.35)
        np.testing.assert_allclose(predictive.variance, pooled.var(axis=0))
        assert np.isin(predictive.sample(jax.random.key(0), 7), pooled).all()
        with pytest.raises(TypeError, match="no density"):
            predictive.log_prob(expected[0])
    last_only = rj.Mixture(rj.Samples(values), [-np.inf] * 3 + [0])
    np.testing.assert_array_equal(last_only.quantile(0), values[3].min(axis=0))


def test_a_large_failed_fit_scores_nan():
    @jax.jit
    def scores(probs):
        failed = rj.Mixture(rj.Categorical(probs=probs))
        known = rj.Categorical(logits=np.eye(10))
        estimate = rj.metrics.estimated_error(known, np.arange(10), failed.collapse())
        return rj.metrics.nll(failed, np.zeros(500, int)), estimate, failed.probs

    for result in scores(np.full((100, 500, 10), np.nan, np.float32)):
        assert np.isnan(result).all()
