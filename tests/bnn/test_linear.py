"""With no hidden layer, every method has an exact answer."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from oracles import assert_mean, rounded_products

import reliability_jax as rj
from reliability_jax import bnn

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, NEW = 1 + RNG.standard_normal((30, 2)), 2 * RNG.standard_normal((4, 2))
Y = X @ [1.0, -0.5] + 0.5 * RNG.standard_normal(30)
DESIGN, NEW_DESIGN = (np.c_[x, np.ones(len(x))] for x in (X, NEW))
PROBLEM = bnn.mlp(1, ()), bnn.Gaussian(0.5), X, Y
LBFGS = optax.lbfgs()


@pytest.fixture
def exact():
    return rj.exact.linear(DESIGN, Y, prior_std=2, noise_std=0.5)


@pytest.mark.parametrize(
    "options",
    [{"subset": "all"}, {"curvature": "full"}, {"curvature": "kronecker"}],
    ids=["all", "last", "kronecker"],
)
def test_laplace_equals_the_exact_posterior(options, exact):
    training = {"prior_std": 2.0, "optimizer": LBFGS, "epochs": 30}
    fitted, info = bnn.laplace(KEY, *PROBLEM, tune_prior=False, **training, **options)
    found, wanted = fitted.predict(KEY, NEW), exact.predict(NEW_DESIGN)
    np.testing.assert_allclose([found.mean, found.variance], [wanted.mean, wanted.variance], 1e-7)
    np.testing.assert_allclose(rj.uncertainty(found).epistemic, wanted.epistemic_variance, 1e-10)
    np.testing.assert_allclose(fitted.log_evidence, exact.log_evidence, 1e-10)
    assert info.ok


def test_the_tuned_prior_has_the_highest_evidence():
    best = rj.exact.linear_by_evidence(DESIGN, Y, noise_std=0.5)
    params = {"output": {"kernel": best.mean[:2, None], "bias": best.mean[2:]}}
    fitted, info = bnn.laplace(KEY, *PROBLEM, params=params)
    np.testing.assert_allclose(fitted.prior_std, best.prior_std, 1e-8)
    assert info.epochs == 0


@pytest.mark.slow
def test_minibatches_with_hidden_rows_reach_the_ridge_fit(exact):
    mask = np.arange(45) % 3 < 2
    x, y = np.full((45, 2), np.nan), np.full(45, np.nan)
    x[mask], y[mask] = X, Y
    training = {"prior_std": 2.0, "batch_size": 9, "epochs": 1000, "learning_rate": 0.03}
    fitted, info = bnn.ensemble(KEY, *PROBLEM[:2], x, y, mask=mask, **training)
    wanted = exact.predict(NEW_DESIGN)
    errors = (fitted.predict(KEY, NEW).members.mean - wanted.mean[None]) ** 2
    # A twentieth of the posterior's own spread.
    assert (errors < wanted.epistemic_variance[None] / 400).all()
    assert info.ok.all()


@pytest.mark.slow
def test_vi_has_the_exact_mean_and_the_conditional_spreads(exact):
    fit = partial(bnn.vi, prior_std=2.0, epochs=6000, batch_size=15)
    fitted, info = jax.vmap(lambda key: fit(key, *PROBLEM))(jax.random.split(KEY, 20))

    def flat(tree):
        return np.c_[tree["output"]["kernel"][..., 0], tree["output"]["bias"]]

    precision = np.linalg.inv(exact.covariance)
    assert_mean(flat(fitted.params), exact.mean)
    assert_mean(flat(fitted.stds), np.diag(precision) ** -0.5)
    gap = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert_mean(-30 * info.losses[:, -200:].mean(1), exact.log_evidence - gap)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options", "bias"),
    [
        (bnn.sgmcmc, {"method": "sgld", "batch_size": 10, "temperature": 2.0}, 0.1),
        pytest.param(
            bnn.sgmcmc,
            {"batch_size": 10, "cycles": 2, "thin": 400},
            0.1,
            marks=pytest.mark.exhaustive,
        ),
        (bnn.mcmc, {"method": "nuts"}, 0),
        (bnn.mcmc, {"thin": 20}, 0.04),
    ],
    ids=["sgld", "cyclical sghmc", "nuts", "mclmc"],
)
def test_samplers(method, options, bias, exact):
    fitted, info = method(KEY, *PROBLEM, prior_std=2.0, chains=32, draws=200, **options)
    wanted, temperature = exact.predict(NEW_DESIGN), options.get("temperature", 1)
    errors = (fitted.predict(KEY, NEW).members.mean - wanted.mean[None]).reshape(32, 200, 4)
    assert_mean(errors.mean(1), 0)
    ratios = np.mean(errors**2, axis=1) / (temperature * wanted.epistemic_variance[None])
    assert (abs(ratios.mean(0) - 1) < bias + 5 * ratios.std(0) / 32**0.5).all()
    assert info.ok.all()
    means = fitted.predict(KEY, X).members.mean.reshape(32, 200, 30)
    at_rows = means, -((means - Y[None, None]) ** 2)
    np.testing.assert_allclose(info.rhat, rj.infer.diagnose(at_rows).rhat, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("step_size", "mixed"), [(None, True), (1e-7, False)])
def test_chains_that_hardly_move_say_so(step_size, mixed):
    options = {"method": "sgld", "step_size": step_size, "thin": 500}
    fitted, info = bnn.sgmcmc(KEY, *PROBLEM, **options)
    assert fitted.ok == mixed
    np.testing.assert_array_equal(info.ok, mixed)
    assert ("did not mix" in fitted.status.advice) != mixed


@pytest.mark.slow
def test_chains_in_mirrored_modes_have_mixed_if_they_predict_alike():
    def apply(weight, state, x, **_):
        return weight**2 * x[:, :1], state

    network = bnn.Network(lambda key, x: (jax.random.normal(key), None), apply)
    problem = network, bnn.Gaussian(0.5), X, 4 * X[:, 0]
    fitted, _ = bnn.sgmcmc(KEY, *problem, chains=12, epochs=2000)
    assert rj.infer.diagnose(fitted.params.reshape(12, -1)).rhat > 1.5
    assert fitted.ok


def test_predictions_are_never_rounded_on_an_accelerator():
    fitted, _ = jax.eval_shape(partial(bnn.laplace, subset="all"), KEY, *PROBLEM[:2], X, Y)
    assert not rounded_products(jax.make_jaxpr(lambda fit: fit.predict(KEY, NEW))(fitted).jaxpr)
