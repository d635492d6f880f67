import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_mean
from scipy import stats

import reliability_jax as rj

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


def test_the_bootstrap_of_a_mean_with_hidden_rows():
    y, mask, draws = RNG.standard_normal(300), np.arange(300) % 3 > 0, 4000
    predictive = rj.Mixture(rj.Normal(RNG.standard_normal((2, 300)), 1.0))
    losses = np.asarray(rj.metrics.nll(predictive, y, per_row=True))[mask]
    found = rj.metrics.bootstrap(
        KEY, rj.metrics.nll, predictive, np.where(mask, y, np.nan), weights=mask, draws=draws
    )
    error = losses.std() / len(losses) ** 0.5
    np.testing.assert_allclose(found.value, losses.mean())
    np.testing.assert_allclose(found.standard_error, error, 5 / (2 * draws) ** 0.5)
    peer = stats.bootstrap(
        [losses], np.mean, method="percentile", random_state=0
    ).confidence_interval
    # The 2.5% quantile of 4,000 normal draws has a standard error of 0.042.
    np.testing.assert_allclose([found.lower, found.upper], peer, atol=5 * 0.05 * error)


def test_the_squared_standard_error_is_unbiased_even_from_two_draws():
    y = np.random.default_rng(1).standard_normal(20)

    def error(key):
        return rj.metrics.bootstrap(key, jnp.mean, y, draws=2).standard_error

    assert_mean(jax.vmap(error)(jax.random.split(KEY, 2000)) ** 2, y.var() / len(y))


def test_a_difference_is_paired():
    def gain(first, second, y):
        return rj.metrics.brier(first, y) - rj.metrics.brier(second, y)

    same = rj.Categorical(probs=RNG.dirichlet(np.ones(3), 50))
    found = rj.metrics.bootstrap(KEY, gain, same, same, RNG.integers(3, size=50))
    assert found.lower == found.upper == 0
    with pytest.raises(ValueError, match="share its last axis"):
        rj.metrics.bootstrap(KEY, gain, same, same, np.zeros(49))


@pytest.mark.slow
@pytest.mark.parametrize("metric", [None, rj.metrics.nll], ids=["default", "given"])
@pytest.mark.parametrize("kind", ["classes", "real"])
def test_the_calibration_test_keeps_its_level_and_has_power(kind, metric):
    scores = RNG.standard_normal((100, 3))

    def stated(sharpness):
        if kind == "classes":
            return rj.Categorical(logits=sharpness * scores)
        return rj.Normal(scores[:, 0], 1 / sharpness)

    y = stated(1).sample(jax.random.key(1), 400)
    honest, sure = (
        rj.metrics.calibration_test(KEY, stated(s), y, metric=metric, draws=99) for s in (1, 4)
    )
    counts = np.bincount(np.ceil(honest.p_value * 5 - 1e-9).astype(int))[1:]
    assert stats.chisquare(counts).pvalue > 1e-4
    assert np.mean(sure.p_value <= 0.05) > 0.9
