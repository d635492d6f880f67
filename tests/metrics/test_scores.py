import jax
import numpy as np
import pytest
from scipy import stats

import reliability_jax as rj

SCORES = [rj.metrics.nll, rj.metrics.rmse, rj.metrics.coverage]


def test_scores_for_a_batch_of_predictions():
    rng = np.random.default_rng(0)
    loc, y = rng.standard_normal((2, 50)), rng.standard_normal(50)
    predictive, peer = rj.Normal(loc, 1.3), stats.norm(loc, 1.3)
    lower, upper = peer.interval(0.8)
    np.testing.assert_allclose(rj.metrics.nll(predictive, y), -peer.logpdf(y).mean(1))
    np.testing.assert_allclose(
        rj.metrics.rmse(predictive, y), np.linalg.norm(loc - y, axis=1) / 50**0.5
    )
    inside = (lower <= y) & (y <= upper)
    np.testing.assert_allclose(rj.metrics.coverage(predictive, y, alpha=0.2), inside.mean(1))


@pytest.mark.parametrize("score", [*SCORES, rj.Normal.log_prob, rj.Normal.cdf])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_in_3_a_column_against_a_row_names_both_shapes(score, transform):
    flat, y = np.array([1.0, 2, 4]), np.array([1.0, 3, 4])
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        transform(score)(rj.Normal(flat[:, None], 1), y)
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
        transform(score)(rj.Normal(flat, 1), y[:, None])


def test_in_3_flat_inputs():
    assert rj.metrics.rmse(rj.Normal([1, 2, 4], 1), [1, 3, 4]) ** 2 == pytest.approx(1 / 3)


@pytest.mark.parametrize("score", SCORES)
def test_a_missing_target_is_never_scored(score):
    predictive, y = rj.Normal([0, 0], 1), np.array([0, np.nan])
    with pytest.raises(ValueError, match="y must be finite"):
        score(predictive, y)
    assert np.isnan(jax.jit(score)(predictive, y))


def test_bad_arguments():
    with pytest.raises(ValueError, match="alpha must be"):
        rj.metrics.coverage(rj.Normal([0], 1), [0], alpha=90)
    with pytest.raises(TypeError, match=r"rj\.Normal"):
        rj.metrics.nll(np.zeros(2), np.zeros(2))


def test_rmse_has_a_gradient_at_a_perfect_fit():
    assert jax.grad(lambda loc: rj.metrics.rmse(rj.Normal(loc, 1), [2.0]))(2.0) == 0
