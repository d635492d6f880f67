"""SWAG against plain stochastic gradient descent, and IVON against the exact mean-field answer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_mean

import reliability_jax as rj
from reliability_jax import bnn

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = 1 + RNG.standard_normal((30, 2))
Y = X @ [1.0, -0.5] + 0.5 * RNG.standard_normal(30)
DESIGN = np.c_[X, np.ones(30)]
PROBLEM = bnn.mlp(1, ()), bnn.Gaussian(0.5), X, Y


def flat(tree):
    return np.c_[tree["output"]["kernel"][..., 0], tree["output"]["bias"]]


@pytest.mark.slow
def test_ivon_has_the_exact_mean_and_the_conditional_spreads():
    exact = rj.exact.linear(DESIGN, Y, prior_std=2, noise_std=0.5)
    fit = partial(bnn.ivon, prior_std=2.0, epochs=4000, batch_size=15, temperature=0.5)
    fitted, info = jax.vmap(lambda key: fit(key, *PROBLEM))(jax.random.split(KEY, 20))
    assert_mean(flat(fitted.params), exact.mean)
    assert_mean(flat(fitted.stds), (0.5 / np.diag(np.linalg.inv(exact.covariance))) ** 0.5)
    assert info.ok.all()


@pytest.mark.slow
def test_ivon_says_when_its_variances_are_still_those_that_it_began_with():
    fitted, _ = bnn.ivon(KEY, *PROBLEM, epochs=5, first_curvature=100.0)
    assert "too short" in fitted.status.advice


def descended(chains, epochs, step):
    """Plain SGD with momentum, from the mode: the weights after each epoch."""
    mode = np.linalg.solve(4 * DESIGN.T @ DESIGN + np.eye(3), 4 * DESIGN.T @ Y)
    weights, velocity, seen = np.tile(mode, (chains, 1)), 0, []
    for _ in range(epochs):
        for rows in np.split(RNG.random((chains, 30)).argsort(axis=1), 6, axis=1):
            errors = np.einsum("cni,ci->cn", DESIGN[rows], weights) - Y[rows]
            slope = 4 * np.einsum("cn,cni->ci", errors, DESIGN[rows]) / 5 + weights / 30
            velocity = 0.9 * velocity + slope
            weights = weights - step * velocity
        seen.append(weights)
    return mode, np.array(seen)


def test_swag_draws_from_the_moments_of_plain_descent():
    members, snapshots, rank, draws = 400, 12, 5, 50
    mode, seen = descended(members, snapshots, 0.01)
    params = {"output": {"kernel": mode[:2, None], "bias": mode[2:]}}
    counts = {"members": members, "snapshots": snapshots, "rank": rank, "draws": draws}
    fitted, info = bnn.swag(KEY, *PROBLEM, params=params, batch_size=5, step_size=0.01, **counts)
    drawn = flat(fitted.params).reshape(members, draws, 3)
    assert_mean(drawn.mean(axis=1) - seen.mean(axis=0), 0)
    latest = (seen - seen.mean(axis=0))[-rank:]
    wanted = np.einsum("kci,kcj->cij", latest, latest) / (rank - 1)
    wanted += seen.var(axis=0, ddof=1)[:, None] * np.eye(3)
    assert_mean(np.array([np.cov(own.T) for own in drawn]) - wanted / 2, 0)
    assert info.ok.all()


def normalising():
    """Its state is a slow running mean of its outputs, and a count."""

    def apply(weight, state, x, *, train, **_):
        out, (mean, count) = weight * x[:, :1], state
        return out, (0.99 * mean + 0.01 * out.mean(), count + 1) if train else state

    return bnn.Network(lambda key, x: (jnp.ones(()), (jnp.array(50.0), jnp.array(0))), apply)


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_each_of_swags_draws_gets_its_own_statistics_whatever_the_momentum(streamed, tmp_path):
    x = np.full((30, 1), 2.0)
    data, options = (x, Y), {"batch_size": 10}
    if streamed:
        data = ([(x[at::3], Y[at::3]) for at in range(3)],)
        options = {"transform": lambda key, x, y, _: (x, y + jax.random.normal(key, y.shape))}
        options["checkpoint"] = rj.io.Checkpoint(tmp_path)
    fit = partial(bnn.swag, KEY, normalising(), bnn.Gaussian(0.5), *data, epochs=2, **options)
    fitted, _ = fit(snapshots=3, draws=4, members=2)
    assert len(set(np.asarray(fitted.params))) == 8
    np.testing.assert_allclose(fitted.state[0], 2 * fitted.params, 1e-10)
    np.testing.assert_array_equal(fit(snapshots=3, draws=4, members=2)[0].params, fitted.params)


@pytest.mark.slow
@pytest.mark.parametrize("method", [bnn.ivon, pytest.param(bnn.vi, marks=pytest.mark.exhaustive)])
def test_a_weight_that_a_norm_cancels_moves_no_prediction(method, tmp_path):
    def apply(shift, mean, x, *, train, **_):
        own = (x[:, :1] + shift).mean() if train else mean
        return x[:, :1] + shift - own, 0.9 * mean + 0.1 * own

    network, likelihood = bnn.Network(lambda *_: (jnp.zeros(()), jnp.zeros(())), apply), PROBLEM[1]
    fitted, _ = method(KEY, network, likelihood, X, Y, epochs=1000)
    assert fitted.stds > 0.5  # the rows say nothing of it, so it keeps the prior's 1
    rj.io.save(tmp_path / "fit.npz", fitted)
    for fit in (fitted, rj.io.load(tmp_path / "fit.npz", (network, likelihood))):
        means = fit.predict(KEY, X, draws=7).members.mean
        np.testing.assert_allclose(means, np.tile(X[:, 0] - X[:, 0].mean(), (7, 1)), atol=1e-10)


@pytest.mark.slow
def test_swag_refuses_batches_that_never_change():
    class Loader:
        def __init__(self, order):
            self.order = order

        def __iter__(self):
            return ((X[rows], Y[rows]) for rows in np.split(self.order(30), 2))

    for batches in (Loader(np.arange), list(Loader(np.arange))):
        with pytest.raises(rj.InputError, match="repeats the same batches"):
            bnn.swag(KEY, *PROBLEM[:2], batches)
    shuffled = Loader(np.random.default_rng(0).permutation)
    assert bnn.swag(KEY, *PROBLEM[:2], shuffled, epochs=1, snapshots=2, draws=2)[0].ok


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (bnn.swag, {}, "one batch has all the rows"),
        (bnn.swag, {"batch_size": 5, "snapshots": 1}, "snapshots must be"),
        (bnn.swag, {"batch_size": 5, "step_size": 0.0}, "step_size must be"),
        (bnn.ivon, {"optimizer": "adam"}, "an optimizer of its own"),
        (bnn.ivon, {"memory": 0.5}, "memory must be at least 1"),
    ],
)
def test_refusals(method, options, message):
    with pytest.raises(rj.InputError, match=message):
        method(KEY, *PROBLEM, **options)
