"""Priors and noises that are chosen on validation rows, against a search of a fine grid."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import norm

import reliability_jax as rj
from reliability_jax import bnn

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


def line(kernel):
    return {"output": {"kernel": kernel, "bias": np.zeros(kernel.shape[1])}}


@pytest.mark.slow
def test_the_prior_has_the_least_validation_loss():
    x, new, kernel = RNG.standard_normal((6, 9)), RNG.standard_normal((200, 9)), np.ones((9, 1))
    y = new.sum(1) + RNG.standard_normal(200)
    problem = bnn.mlp(1, ()), bnn.Gaussian(0.3), x, x.sum(1)
    options = {"params": line(kernel), "validation": (new, y)}
    fitted, info = bnn.laplace(KEY, *problem, tune_prior="validation", **options)
    design, far = np.c_[x, np.ones(6)], np.c_[new, np.ones(200)]

    def loss(prior_std):
        precision = design.T @ design / 0.3**2 + np.eye(10) / prior_std**2
        variance = 0.3**2 + np.sum(far.T * np.linalg.solve(precision, far.T), axis=0)
        return -norm.logpdf(y, new.sum(1), variance**0.5).mean()

    best = min(np.logspace(-4, 2, 601), key=loss)
    assert abs(np.log10(fitted.prior_std / best)) < 1 / 16 + 0.01
    assert info.ok

    # The evidence's choice is judged on those rows: targets that need no doubt count against it.
    for targets, ok in (y, True), (new.sum(1), False):
        options["validation"] = new, targets
        fitted, info = bnn.laplace(KEY, *problem, **options)
        plain = -norm.logpdf(targets, new.sum(1), 0.3).mean()
        nll = rj.metrics.nll(fitted.predict(KEY, new), targets)
        np.testing.assert_allclose(info.excess_nll, nll - plain, 1e-9)
        assert (fitted.ok, info.problems["wide_prior"]) == (ok, not ok)


@pytest.mark.parametrize(("flipped", "scale", "ok"), [(0, 5.0, False), (0.12, 1.0, True)])
def test_the_training_rows_show_when_the_evidence_spoils_a_sure_classifier(flipped, scale, ok):
    classes = np.arange(200) % 2
    x = (2.0 * classes - 1)[:, None] * np.ones((1, 2)) + RNG.standard_normal((200, 2)) / 10
    labels = np.where(np.arange(200) < flipped * 200, 1 - classes, classes)
    params = line(scale * np.array([[-0.5, 0.5], [-0.5, 0.5]]))
    fitted, info = bnn.laplace(KEY, bnn.mlp(2, ()), bnn.Categorical(), x, labels, params=params)
    assert (info.ok, info.excess_nll < 0.05) == (ok, ok)
    assert ("tune_prior='validation'" in fitted.status.advice) != ok


@pytest.mark.slow
def test_each_outputs_noise_suits_the_mixture_of_members():
    x, y = RNG.standard_normal((100, 3)), RNG.standard_normal((100, 2)) * [[1.0, 30.0]]
    fitted, _ = bnn.ensemble(KEY, bnn.mlp(2, ()), bnn.Gaussian(), x, y / 100, members=3, epochs=0)
    tuned = fitted.tune_noise(KEY, x, y)
    members = tuned.predict(KEY, x).members
    means, stds = np.asarray(members.mean), np.asarray(members.variance) ** 0.5

    def loss(factors):
        return -logsumexp(norm.logpdf(y, means, stds * factors).sum(-1), axis=0).mean()

    steps = [0.1, 0.5, 0.99, 1, 1.01, 2, 10]
    assert min(((a, b) for a in steps for b in steps), key=loss) == (1, 1)
    np.testing.assert_array_equal(
        tuned.params["output"]["kernel"], fitted.params["output"]["kernel"]
    )
    assert tuned.ok
    with pytest.raises(rj.InputError, match="learns its noise"):
        replace(fitted, _weights=fitted._weights._replace(log_noise=None)).tune_noise(KEY, x, y)
    with pytest.raises(TypeError, match="tune_noise has no derivative"):
        jax.eval_shape(jax.grad(lambda y: fitted.tune_noise(KEY, x, y)._weights.noise.sum()), y)


def test_a_slightly_overconfident_classifier_gets_some_doubt_whatever_the_key():
    x, y = np.ones((1000, 1)), (np.arange(1000) < 700).astype(int)
    params, nodes = line(np.array([[0.0, 0.87]])), np.linspace(-6, 6, 121)
    problem = bnn.mlp(2, ()), bnn.Categorical(), np.zeros((1, 1)), [0]

    def fit(key):
        return bnn.laplace(key, *problem, params=params, tune_prior="validation", validation=(x, y))

    def chance(prior_std):
        """Of class 1. The one training row informs only the gap between the biases."""
        spread = (2 * prior_std**2 + 1 / (0.25 + 0.5 / prior_std**2)) ** 0.5
        return np.average(expit(0.87 + spread * nodes), weights=norm.pdf(nodes))

    best = min(np.logspace(-4, 2, 601), key=lambda prior_std: abs(chance(prior_std) - 0.7))
    found = jax.vmap(lambda key: fit(key)[0].prior_std)(jax.random.split(KEY, 8))
    # The spread of 50 pairs of draws has a standard error of 10%, and the search stops within 15%.
    np.testing.assert_allclose(found, best, 5 * 0.1 + 0.15)
