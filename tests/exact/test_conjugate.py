"""Each closed form against quadrature of its NumPyro twin, or against dense formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean
from scipy import optimize, special, stats

import reliability_jax as rj

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((12, 3))
Y = X @ [1.0, -2.0, 0.5] + 0.5 * RNG.standard_normal(12)
MIXTURE = {"prior_mean": [-2.0, 1.0], "prior_std": [0.5, 1.5], "prior_weights": [3.0, 1.0]}
CASES = {
    "beta_bernoulli": {"y": [1, 1, 0, 1], "a": 2.0, "b": 1.5},
    "normal_mean": {"y": [-1.0, 0.0], "noise_std": 2.0} | MIXTURE,
    "normal_gamma": {"x": X[:, :1], "y": Y, "ridge": 0.7, "a": 3.0, "b": 2.0},
}


def exact_fit(name, arguments):
    return getattr(rj.exact, name)(**{"X" if k == "x" else k: v for k, v in arguments.items()})


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_evidence_moments_and_draws_against_quadrature_of_the_twin(name):
    fit, joint = exact_fit(name, CASES[name]), rj.log_joint(getattr(rj.models, name), CASES[name])
    # The trapezoid rule converges geometrically on smooth integrands that vanish at the ends.
    axis = np.linspace(-16, 16, 641)
    z = joint.unflatten(np.stack(np.meshgrid(*[axis] * joint.size), -1).reshape(-1, joint.size))
    logs, params = jax.jit(jax.vmap(lambda z: (joint.log_density(z), joint.constrain(z))))(z)
    log_evidence = special.logsumexp(logs) + joint.size * np.log(0.05)
    np.testing.assert_allclose(fit.log_evidence, log_evidence, 1e-9)
    weights, draws = special.softmax(logs), fit.sample(KEY, 20_000)
    for site, (mean, std) in fit.moments.items():
        values = np.ravel(params[site])
        np.testing.assert_allclose(mean, weights @ values, 1e-8)
        np.testing.assert_allclose(std**2, weights @ (values - weights @ values) ** 2, 1e-7)
        drawn = np.ravel(draws[site] if isinstance(draws, dict) else draws)
        assert_mean(np.c_[drawn, (drawn - np.ravel(mean)) ** 2], np.r_[mean, std**2])
    assert fit.ok


@pytest.mark.parametrize("name", CASES)
def test_the_predictive_is_a_ratio_of_evidences(name):
    whole = CASES[name]
    fit = exact_fit(name, whole | {k: whole[k][:-1] for k in ("x", "y") if k in whole})
    predictive = fit.predict(whole["x"][-1:]) if "x" in whole else fit.predict()
    gain = exact_fit(name, whole).log_evidence - fit.log_evidence
    np.testing.assert_allclose(predictive.log_prob(whole["y"][-1:]), [gain], 1e-10)
    assert 0 < rj.uncertainty(predictive).epistemic < rj.uncertainty(predictive).total


def test_normal_gamma_with_more_features_than_rows_is_a_multivariate_t():
    fit = rj.exact.normal_gamma(X.T, Y[:3], ridge=0.5, a=2.0, b=3.0)
    marginal = stats.multivariate_t(shape=1.5 * (np.eye(3) + X.T @ X / 0.5), df=4)
    np.testing.assert_allclose(fit.log_evidence, marginal.logpdf(Y[:3]), 1e-12)


def test_strong_priors_keep_their_digits_in_float32():
    with jax.enable_x64(False):
        coin = rj.exact.beta_bernoulli([1, 1, 0], a=1e9, b=1e9)
        sure = rj.exact.normal_gamma(X, Y, ridge=1.0, a=1e9, b=0.25e9)
        known = rj.exact.linear(X, Y, prior_std=0.5, noise_std=0.5)
    np.testing.assert_allclose(coin.log_evidence, np.log(1 / 8), 1e-5)
    np.testing.assert_allclose(sure.log_evidence, known.log_evidence, 1e-5)


@pytest.mark.slow
def test_choosing_by_evidence_against_scipy_and_its_gradient():
    def loss(logs):
        prior, noise = np.exp(2 * logs)
        return -stats.multivariate_normal(cov=prior * X @ X.T + noise * np.eye(12)).logpdf(Y)

    best = optimize.minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-12)
    fit = rj.exact.linear_by_evidence(X, Y)
    # A value known to eps places its optimum to sqrt(eps).
    np.testing.assert_allclose([fit.prior_std, fit.noise_std], np.exp(best.x), 1e-6)
    np.testing.assert_allclose(fit.log_evidence, -best.fun, 1e-11)
    assert fit.ok
    assert_gradients(lambda y: rj.exact.linear_by_evidence(X, y).prior_std, Y)


def test_an_evidence_that_peaks_at_a_limit_is_flagged():
    unrelated = Y - X @ np.linalg.lstsq(X, Y)[0]
    for y in (unrelated, X.sum(axis=1)):
        fit = rj.exact.linear_by_evidence(X, y)
        assert not fit.ok
        assert np.isfinite(fit.mean).all()


@pytest.mark.slow
def test_batches_act_like_the_loop_and_bad_cells_are_flagged():
    shapes = jnp.array([2.0, 5.0, -1.0])
    fits = jax.vmap(lambda a: rj.exact.normal_gamma(X, Y, ridge=1.0, a=a, b=1.0))(shapes)
    one = rj.exact.normal_gamma(X, Y, ridge=1.0, a=5.0, b=1.0)
    np.testing.assert_allclose(fits.predict(X).scale[1], one.predict(X).scale, 1e-12)
    np.testing.assert_array_equal(fits.ok, [True, True, False])
    coins = jax.vmap(lambda a: rj.exact.beta_bernoulli([1], a=a))(shapes)
    np.testing.assert_allclose(coins.predict(2).probs[:2, 0, 1], [3 / 4, 6 / 7])
    np.testing.assert_array_equal(coins.ok, [True, True, False])
    means = jax.vmap(lambda s: rj.exact.normal_mean(Y, noise_std=s, **MIXTURE))(shapes)
    for values in (means.mean, means.predict().variance[:, 0]):
        np.testing.assert_array_equal(np.isnan(values), ~means.ok)
    with pytest.raises(ValueError, match="y must be 0 or 1"):
        rj.exact.beta_bernoulli([1, 2])
