from functools import partial

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from oracles import assert_mean
from scipy import stats

import reliability_jax as rj
from reliability_jax.studies._ranks import _uniformity

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = np.c_[np.ones(30), 2 + RNG.standard_normal(30)]
Y = X @ [0.5, 1.0] + RNG.standard_normal(30)


def regression(y=Y, **options):
    """The joint, its exact posterior as a Gaussian, and the exact fit."""
    joint = rj.log_joint(rj.models.linear, {"x": X, "y": y}, rows=("x", "y"), **options)
    shown = options.get("mask", ...)
    exact = rj.exact.linear(X[shown], y[shown], prior_std=1, noise_std=1)
    return (
        joint,
        rj.GaussianPosterior(joint, exact.mean, np.linalg.cholesky(exact.covariance)),
        exact,
    )


@pytest.mark.slow
def test_loo_against_refitting_with_masked_rows():
    mask = np.arange(30) < 25
    joint, q, _ = regression(mask=mask)
    inverse = np.linalg.inv(X[mask] @ X[mask].T + np.eye(25))
    spread = np.diag(inverse) ** -0.5
    refitted = stats.norm.logpdf(inverse @ Y[mask] * spread**2, 0, spread)
    found = jax.vmap(lambda key: rj.infer.loo(key, q, joint))(jax.random.split(KEY, 30))
    # Smoothing trades a bias of the order of 1 / draws for its lower variance.
    np.testing.assert_allclose(found.pointwise.mean(0)[:25], refitted, atol=0.01)
    assert_mean(found.nll, -refitted.mean())
    assert not found.pointwise[:, 25:].any()
    assert found.ok.all()


@pytest.mark.slow
def test_loo_of_a_tempered_likelihood_against_refitting():
    # A likelihood to the power 1/4 fits as one with twice the noise, but rows score untempered.
    joint = regression()[0].tempered(likelihood=0.25)
    precision = np.eye(2) + X.T @ X / 4
    mean, covariance = np.linalg.solve(precision, X.T @ Y / 4), np.linalg.inv(precision)
    q = rj.GaussianPosterior(joint, mean, np.linalg.cholesky(covariance))

    def refitted(x, y):
        gain = np.linalg.solve(precision - np.outer(x, x) / 4, x)
        return stats.norm.logpdf(y, gain @ (X.T @ Y - x * y) / 4, np.sqrt(1 + gain @ x))

    found = jax.vmap(lambda key: rj.infer.loo(key, q, joint))(jax.random.split(KEY, 30))
    assert_mean(found.elpd, sum(map(refitted, X, Y)))


def test_loo_flags_an_outlier():
    joint, q, _ = regression(Y + 40 * (np.arange(30) == 3))
    found = rj.infer.loo(KEY, q, joint)
    assert np.argmax(found.pareto_k) == 3
    assert "Refit" in rj.infer.summary(found)


@pytest.mark.slow
def test_arviz_reads_the_export_and_agrees_on_loo():
    joint, q, _ = regression()
    z = jax.tree.map(lambda x: x.reshape(4, 1000, 2), q.sample_unconstrained(KEY, 4000))
    posterior = rj.Posterior.from_draws(joint, z)
    tree = rj.io.to_arviz(posterior, joint)
    data = arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
    assert list(arviz.summary(data).index) == ["weights[0]", "weights[1]"]
    np.testing.assert_array_equal(data.observed_data["y"], Y)
    peer, own = arviz.loo(data, pointwise=True, reff=1), rj.infer.loo(KEY, posterior, joint)
    np.testing.assert_allclose(own.pareto_k, peer.pareto_k, atol=0.02)
    elpd = peer.elpd_loo if hasattr(peer, "elpd_loo") else peer.elpd
    np.testing.assert_allclose(own.elpd, elpd, 1e-4)
    # ArviZ's versions differ on whether the variance is over n or n - 1.
    np.testing.assert_allclose(own.elpd_standard_error, peer.se, 1 / len(Y))
    np.testing.assert_allclose(own.elpd_standard_error**2, len(Y) * np.var(own.pointwise), 1e-12)
    assert rj.io.to_arviz(q, joint, key=KEY, draws=5).posterior["weights"].shape == (1, 5, 2)


def test_predictive_p_values_against_closed_forms():
    joint, q, exact = regression()
    row, draws = X.mean(axis=0), 20_000
    prior = rj.infer.prior_predictive_check(KEY, joint, jnp.mean, draws=draws)
    posterior = rj.infer.posterior_predictive_check(KEY, q, joint, jnp.mean, draws=draws)
    for check, mean, cov in ((prior, [0, 0], np.eye(2)), (posterior, exact.mean, exact.covariance)):
        expected = stats.norm.sf(Y.mean(), row @ np.array(mean), np.sqrt(row @ cov @ row + 1 / 30))
        assert abs(check.p_value - expected) < 5 * np.sqrt(expected * (1 - expected) / draws)


def test_compare_measures_a_known_error():
    joint, q, exact = regression()
    off = rj.GaussianPosterior(joint, q.loc + q.scale[:, 0], 2 * q.scale)
    found = rj.infer.compare(KEY, off, joint, exact, log_evidence=exact.log_evidence - 3)
    np.testing.assert_allclose(found.mean_error["weights"], q.scale[:, 0] / q.std, atol=5 * 2 / 100)
    np.testing.assert_allclose(found.spread_ratio["weights"], 2, 5 / 20_000**0.5)
    np.testing.assert_allclose([found.kl, found.evidence_error], [3.5 - np.log(4), -3], 1e-9)
    with pytest.raises(ValueError, match="a site of the reference"):
        rj.infer.compare(KEY, q, joint, {"slope": (0, 1)})


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.optimised
def test_simulation_based_calibration_passes_nuts_and_rejects_mean_field():
    study = partial(rj.studies.simulation_based_calibration, KEY, regression()[0], trials=300)
    ranks = study(partial(rj.infer.nuts, chains=1, warmup=300))
    assert ranks.calibrated
    assert list(ranks.quantity) == ["weights[0]", "weights[1]", "log_likelihood"]
    assert study(rj.infer.vi).p_value.sel(quantity="weights[0]") < 1e-6


@pytest.mark.slow
def test_calibration_p_values_are_uniform_and_failed_fits_count():
    def exact(key, joint, scale=1.0):
        y = joint.arguments["y"]
        return rj.GaussianPosterior(joint, y / 2, 0.5**0.5 * jnp.where(y[0] > 2, scale, 1)), None

    joint = rj.log_joint(rj.models.normal_mean, {"y": [0.0]})
    ranks = rj.studies.simulation_based_calibration(KEY, joint, exact, trials=40_000, draws=9)
    groups = ranks["rank"].values[:, 0].reshape(200, 200)
    p_values = [_uniformity(group, 9) for group in groups]
    assert stats.kstest(p_values, "uniform").pvalue > 1e-4
    broken = rj.studies.simulation_based_calibration(KEY, joint, partial(exact, scale=jnp.nan))
    assert not broken.calibrated
    assert 0 < broken.ok.sum() == broken["rank"].notnull().all("quantity").sum() < 500


def test_the_p_value_of_five_possible_ranks_is_pearsons():
    # Four polynomials span every contrast between five counts.
    ranks = np.random.default_rng(1).integers(5, size=200)
    pearson = stats.chisquare(np.bincount(ranks)).pvalue
    np.testing.assert_allclose(_uniformity(ranks, 4), pearson, 1e-12)


def test_compare_is_not_upset_by_a_constant():
    def model(y):
        rj.models.normal_mean(y)
        numpyro.deterministic("constant", 0.3 + 0 * y[0])

    joint = rj.log_joint(model, {"y": np.float32([0])})
    q = rj.GaussianPosterior(joint, [0.0], 1.0)
    drawn = rj.Posterior.from_draws(joint, q.sample_unconstrained(KEY, 4000))
    assert rj.infer.compare(KEY, q, joint, drawn).worst_mean_error < 5 * (1 / 4000 + 1e-4) ** 0.5
