"""One loop over the methods, with no cases. All fit one linear model, whose answers are known."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats

import reliability_jax as rj

KEY, NOISE, DRAWS = jax.random.key(0), 0.5, 4000
_RANDOM = np.random.default_rng(0)
X = _RANDOM.standard_normal((30, 1))
Y = X[:, 0] + NOISE * _RANDOM.standard_normal(30)
NEW = np.array([[2.0], [-1.0]])


def exact(x, y, new):
    """The predictive mean and the epistemic variance, under the prior N(0, 1)."""
    variance = 1 / (1 + x[:, 0] @ x[:, 0] / NOISE**2)
    return new[:, 0] * variance * (x[:, 0] @ y) / NOISE**2, new[:, 0] ** 2 * variance


def _inferred():
    joint = rj.log_joint(rj.models.linear, {"x": X, "y": Y, "noise_std": NOISE})
    return rj.as_fit(rj.infer.laplace(KEY, joint), joint)


def _network():
    network = rj.bnn.Network(lambda key, x: (x[:1], None), lambda w, s, x, **_: (x @ w, s))
    mode = exact(X, Y, np.ones((1, 1)))[0][None]
    problem = network, rj.bnn.Gaussian(NOISE), X, Y
    return rj.as_fit(rj.bnn.laplace(KEY, *problem, params=mode, tune_prior=False))


METHODS = {
    "exact": lambda: rj.exact.linear(X, Y, prior_std=1, noise_std=NOISE),
    "gp": lambda: rj.gp.condition(rj.gp.Linear(), X, Y, noise_std=NOISE),
    "infer": _inferred,
    "bnn": _network,
}
fitted = functools.cache(lambda name: METHODS[name]())
pytestmark = pytest.mark.parametrize("name", METHODS)


@pytest.mark.slow
def test_it_has_a_status_and_predicts(name):
    fit, (mean, variance) = fitted(name), exact(X, Y, NEW)
    assert fit.status.ok
    assert fit.status.advice == "No check failed."
    passed, _, caveat = rj.infer.summary(fit).partition(" That does not show")
    assert (passed, bool(caveat)) == ("No check failed.", name == "infer")
    # Five standard errors of `rj.predict`'s 1,000 draws.
    error = 5 * (variance.max() / 1000) ** 0.5
    np.testing.assert_allclose(fit.predictive(KEY, NEW).mean, mean, atol=error)
    found = rj.infer.compare(KEY, fit, (X, Y), fitted("exact"))
    assert found.worst_mean_error < 5 / 1000**0.5
    assert abs(found.worst_spread_ratio - 1) < 5 / 2000**0.5


def test_loo_agrees_with_refitting(name):
    moments = [exact(np.delete(X, i, 0), np.delete(Y, i), X[i : i + 1]) for i in range(len(Y))]
    mean, variance = np.array(moments)[..., 0].T
    refitted = stats.norm(mean, (variance + NOISE**2) ** 0.5).logpdf(Y)
    found = rj.infer.loo(KEY, fitted(name), (X, Y), draws=DRAWS)
    assert found.ok
    # No row's log likelihood has a posterior spread above 1.
    np.testing.assert_allclose(found.pointwise, refitted, atol=5 / DRAWS**0.5)


def test_arviz_gets_each_rows_log_likelihood(name):
    tree = rj.io.to_arviz(fitted(name), (X, Y), key=KEY, draws=DRAWS)
    mean, variance = exact(X, Y, X)
    expected = stats.norm(mean, NOISE).logpdf(Y) - variance / NOISE**2 / 2
    found = tree.log_likelihood["y"].mean(("chain", "draw"))
    np.testing.assert_allclose(found, expected, atol=5 / DRAWS**0.5)
