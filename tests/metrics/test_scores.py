import jax
import numpy as np
import pytest
import scoringrules
import sklearn.metrics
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
def test_a_column_against_a_row_names_both_shapes(score, transform):
    flat, y = np.array([1.0, 2, 4]), np.array([1.0, 3, 4])
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        transform(score)(rj.Normal(flat[:, None], 1), y)
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
        transform(score)(rj.Normal(flat, 1), y[:, None])


def test_flat_predictions_and_targets_are_paired_row_by_row():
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


def test_logits_and_probabilities_are_never_guessed():
    both = rj.Categorical(logits=[[0.2, 0.8]]), rj.Categorical(probs=[[0.2, 0.8]])
    np.testing.assert_allclose([rj.metrics.nll(p, [1]) for p in both], [0.437488, 0.223144], 1e-5)


@pytest.mark.parametrize("label", [3, -1, 1.5])
@pytest.mark.parametrize(
    "score", [rj.metrics.nll, rj.metrics.brier, rj.metrics.accuracy, rj.metrics.ece]
)
def test_a_label_out_of_range_is_refused_or_nan_under_jit(score, label):
    predictive = rj.Categorical(probs=[[0.2, 0.3, 0.5]])
    with pytest.raises(ValueError, match="labels"):
        score(predictive, [label])
    assert np.isnan(jax.jit(score)(predictive, np.array([label])))


def test_scores_need_only_one_class_present_and_never_clip():
    predictive = rj.Categorical(probs=[[0.1, 0.7, 0.2], [0, 1, 0]])
    assert rj.metrics.brier(predictive, [1, 1]) == pytest.approx(0.07)
    assert rj.metrics.nll(predictive, [1, 1]) == pytest.approx(0.178337, abs=1e-6)
    assert rj.metrics.nll(rj.Categorical(logits=np.float32([[0, -200]])), [1]) == 200


def test_weighted_class_scores_against_scikit_learn():
    rng = np.random.default_rng(1)
    members, y, weights = (
        rng.dirichlet(np.ones(4), (3, 50)),
        rng.integers(4, size=50),
        rng.random(50),
    )
    mixture, probs = rj.Mixture(rj.Categorical(probs=members)), members.mean(0)
    for own, peer in [
        (rj.metrics.nll, sklearn.metrics.log_loss(y, probs, sample_weight=weights)),
        (rj.metrics.brier, sklearn.metrics.brier_score_loss(y, probs, sample_weight=weights)),
        (rj.metrics.accuracy, np.average(probs.argmax(1) == y, weights=weights)),
    ]:
        np.testing.assert_allclose(own(mixture, y, weights=weights), peer, 1e-12)
        np.testing.assert_allclose(np.average(own(mixture, y, per_row=True), 0, weights), peer)


def test_interval_scores_against_scoringrules():
    rng = np.random.default_rng(2)
    loc, y = rng.standard_normal((2, 30))
    predictive, (lower, upper) = rj.StudentT(4, loc, 0.5), stats.t(4, loc, 0.5).interval(0.8)
    found = rj.metrics.interval_score(predictive, y, alpha=0.2, per_row=True)
    np.testing.assert_allclose(found, scoringrules.interval_score(y, lower, upper, 0.2), 1e-9)
    np.testing.assert_allclose(
        rj.metrics.interval_width(predictive, alpha=0.2), upper[0] - lower[0]
    )


def test_pit_is_uniform_for_a_few_counts_only_with_a_key():
    *draws, y = np.random.default_rng(3).poisson(1.0, (5, 4000))
    counts, key, levels = rj.Samples(draws), jax.random.key(0), np.arange(1, 100) / 100
    values = rj.metrics.pit(counts, y, key=key)
    assert stats.kstest(values, "uniform").pvalue > 1e-4
    gap = np.abs((np.asarray(values)[:, None] <= levels).mean(0) - levels).mean()
    np.testing.assert_allclose(rj.metrics.quantile_calibration_error(values), gap)
    plain = np.abs((np.mean(draws <= y, axis=0)[:, None] <= levels).mean(0) - levels).mean()
    np.testing.assert_allclose(rj.metrics.quantile_calibration_error(counts, y), plain)
    assert rj.metrics.calibration_test(key, counts, y).p_value > 0.001


def test_integers_beyond_32_bits_do_not_wrap_and_text_is_refused():
    with jax.enable_x64(False):
        assert rj.metrics.rmse(rj.Normal([3e9], 1), np.array([3_000_000_000])) == 0
    with pytest.raises(ValueError, match="expected numbers"):
        rj.metrics.accuracy(rj.Categorical(probs=[[0.5, 0.5]]), ["cat"])


def test_an_invalid_scale_under_grad_is_nan():
    assert np.isnan(jax.grad(lambda s: rj.metrics.nll(rj.Normal([0.0], s), [1.0]))(-1.0))


def test_the_wrong_kind_of_predictive():
    with pytest.raises(TypeError, match="predictions of classes"):
        rj.metrics.brier(rj.Normal([0.0], 1), [0])
    with pytest.raises(TypeError, match="real numbers"):
        rj.metrics.crps(rj.Categorical(probs=[[0.5, 0.5]]), [0])
