from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from bare_predictives import Bell, Density, Geometric, Tempered
from scipy import stats
from sklearn.metrics import mean_pinball_loss

import reliability_jax as rj

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
MEAN, Y = RNG.standard_normal((2, 2, 30))
LOGITS, LABELS = RNG.standard_normal((2, 30, 3)), RNG.integers(3, size=30)


@rj.metrics.from_rows
def pinball(predictive, y, *, level=0.9):
    miss = y - predictive.quantile(level)
    return jnp.maximum(level * miss, (level - 1) * miss)


def test_a_metric_from_rows_has_weights_axes_options_and_checks():
    stated, weights = rj.Normal(MEAN, 1), np.arange(30.0)
    ends = MEAN + stats.norm.ppf(0.7)
    each = zip(Y, ends, strict=True)
    wanted = [mean_pinball_loss(y, end, sample_weight=weights, alpha=0.7) for y, end in each]
    hidden = np.where(weights == 0, np.nan, Y)
    np.testing.assert_allclose(pinball(stated, hidden, weights=weights, level=0.7), wanted)
    np.testing.assert_allclose(pinball(stated, Y, per_row=True).mean(1), pinball(stated, Y))
    with pytest.raises(rj.InputError, match="y must be finite"):
        pinball(stated, hidden)
    with pytest.raises(rj.InputError, match="a value for each row"):
        rj.metrics.from_rows(lambda predictive, y: y.mean())(stated, Y)


def test_a_function_of_rows_never_sees_leading_axes():
    chance = rj.metrics.from_rows(lambda predictive, y: predictive.probs[jnp.arange(len(y)), y])
    stated = rj.Categorical(logits=LOGITS)
    np.testing.assert_allclose(
        chance(stated, LABELS), stated.probs[:, np.arange(30), LABELS].mean(1)
    )


def test_an_own_metric_is_resampled_and_swept():
    stated, y = Bell(MEAN[0], 1.0), Y[0]
    spread = rj.metrics.bootstrap(KEY, pinball, stated, y, draws=800).standard_error
    # The spread of 800 resamples is itself known to 1 / sqrt(1600).
    np.testing.assert_allclose(spread, pinball(stated, y, per_row=True).std() / 30**0.5, 5 / 40)
    assert rj.metrics.calibration_test(KEY, stated, y + 9, metric=pinball, draws=9).p_value == 0.1
    swept = rj.sweep.grid(
        lambda key, level: {"loss": pinball(stated, y, level=level)}, {"level": [0.5]}, key=KEY
    )
    np.testing.assert_allclose(swept["loss"].item(), abs(y - MEAN[0]).mean() / 2)


def real_metrics(predictive, y):
    m = rj.metrics
    scores = m.nll, m.rmse, m.coverage, m.interval_score, m.pit, m.quantile_calibration_error
    test = m.calibration_test(KEY, predictive, y, draws=3).value
    return [score(predictive, y) for score in scores], m.interval_width(predictive), test


def class_metrics(predictive, y):
    m = rj.metrics
    scores = m.nll, m.brier, m.accuracy, m.top_label, m.ece, partial(m.ece, form="classwise")
    return [score(predictive, y) for score in scores]


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda members: members, rj.Mixture], ids=["axes", "mixture"])
@pytest.mark.parametrize("metrics", [real_metrics, class_metrics])
def test_an_own_predictive_scores_as_its_built_in_twin(form, metrics):
    own, built_in, y = Bell(MEAN, 4.0), rj.Normal(MEAN, 2.0), Y[0]
    if metrics is class_metrics:
        own, built_in, y = Tempered(LOGITS, 2.0), rj.Categorical(logits=LOGITS / 2), LABELS
    found, wanted = (jax.jit(metrics)(form(stated), y) for stated in (own, built_in))
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, 1e-9)


def test_the_pit_of_own_counts_is_uniform():
    stated, y = Geometric(np.full(2000, 0.4)), RNG.geometric(0.6, 2000) - 1
    assert stats.kstest(rj.metrics.pit(stated, y, key=KEY), "uniform").pvalue > 1e-4


def test_what_a_predictive_lacks_is_named():
    stated = Density(MEAN, 1.0)
    for metric, name in (rj.metrics.pit, "cdf"), (rj.metrics.coverage, "quantile"):
        for predictive in stated, rj.Mixture(stated):
            with pytest.raises(rj.MissingMethod, match=f"`{name}`, which Density"):
                metric(predictive, Y[0])
    with pytest.raises(TypeError, match=r"must be an rj\.Predictive"):
        rj.metrics.interval_width(MEAN)


@pytest.mark.slow
def test_conformal_regions_are_scored():
    intervals = rj.conformal.Intervals(jnp.array([0.0, 0, 3, 0]), jnp.array([1.0, 2, 2, np.inf]))
    y, shown = [0.5, 3.0, 2.5, np.nan], np.arange(4) < 3
    assert rj.metrics.coverage(intervals, y, weights=shown) == pytest.approx(1 / 3)
    assert rj.metrics.interval_width(intervals, weights=shown) == 1
    scores = rj.metrics.interval_score(intervals, y, alpha=0.5, weights=shown, per_row=True)
    assert scores.tolist() == [1, 2 + 4, 0 + 4, 0]
    assert np.isnan(jax.jit(rj.metrics.coverage)(intervals, jnp.array(y)))

    sets = rj.conformal.stated(rj.Categorical(probs=[[0.6, 0.35, 0.05], [0, 0, 1]]), alpha=0.1)
    assert (rj.metrics.coverage(sets, [1, 1]), rj.metrics.interval_width(sets)) == (0.5, 1.5)
    resampled = rj.metrics.bootstrap(KEY, rj.metrics.coverage, sets, [1, 2], draws=20)
    assert resampled.lower == 1
    with pytest.raises(rj.InputError, match="alpha is for a predictive"):
        rj.metrics.coverage(sets, [1, 1], alpha=0.1)
    with pytest.raises(rj.InputError, match="from 0 to 2"):
        rj.metrics.coverage(sets, [1, 3])


def test_bare_probabilities_may_be_a_rounding_outside():
    near, exact = np.float32([[1.0000012, -1e-6, 0.5], [1, 0, 0.5]])
    for metric in rj.metrics.ece, lambda p, y: rj.metrics.reliability_curve(p, y).standard_error:
        np.testing.assert_array_equal(metric(near, [1, 0, 1]), metric(exact, [1, 0, 1]))
    error = rj.metrics.quantile_calibration_error
    assert error(near) == error(exact)
    assert rj.calibrate.histogram(near, [1, 0, 1], binning="mass")(near).tolist() == [1, 0, 1]
    with pytest.raises(rj.InputError, match="between 0 and 1"):
        rj.metrics.ece([1.001], [1])


@pytest.mark.slow
def test_a_metric_gets_partly_known_targets_only_if_it_asks():
    def model(y):
        normal = dist.Normal(numpyro.sample("mean", dist.Normal()) * jnp.ones(2))
        numpyro.sample("y", dist.RightCensoredDistribution(normal, jnp.array([0, 1])), obs=y)

    y = np.array([0.1, 0.5])
    joint = rj.log_joint(model, {"y": y})
    posterior = rj.Posterior.from_draws(joint, {"mean": jnp.zeros((1, 4))})
    censored = rj.predict(KEY, posterior, joint, {"y": y})
    vectors = rj.Normal(np.zeros((1, 2)), 1, event_shape=(2,))
    near = rj.metrics.from_rows(lambda p, y: (abs(y - p.mean) < 1).reshape(len(y), -1).all(1))
    loss = rj.metrics.from_rows(lambda p, y: -p.log_prob(y), incomplete=True)
    for rows, refusal, wanted in (
        ((censored, y), "only bounds", -(stats.norm.logpdf(0.1) + stats.norm.logsf(0.5)) / 2),
        ((vectors, [[0.1, np.nan]]), "finite in each component", -stats.norm.logpdf(0.1)),
    ):
        with pytest.raises(rj.InputError, match=refusal):
            near(*rows)
        np.testing.assert_allclose(loss(*rows), wanted, rtol=1e-6)
