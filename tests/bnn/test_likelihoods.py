"""Likelihoods as a user writes them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import assert_gradients
from scipy import optimize, stats

import reliability_jax as rj
from reliability_jax import bnn

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((30, 2))
Y, COUNTS = X[:, 0] + RNG.standard_t(4, 30) / 2, RNG.poisson(np.exp(X[:, 0]))
DESIGN, LINEAR = np.c_[X, np.ones(30)], bnn.mlp(1, ())
PARAMS = {"output": {"kernel": np.array([[0.9], [0.1]]), "bias": np.array([0.2])}}
OUT = DESIGN @ [0.9, 0.1, 0.2]


@rj.pytree
class Counts(rj.Predictive):
    mean: jax.Array

    def log_prob(self, y):
        return y * jnp.log(self.mean) - self.mean - jax.scipy.special.gammaln(y + 1.0)

    def sample(self, key, draws):
        return jax.random.poisson(key, self.mean[None], (draws, *self.mean.shape))


@rj.pytree
class Poisson(bnn.Likelihood):
    outputs = 1

    def predictive(self, out, noise):
        return Counts(jnp.exp(out[:, 0]))


@rj.pytree
class Robust(bnn.Likelihood):
    df: float = 4.0
    outputs, learns_noise = 1, True

    def predictive(self, out, noise):
        return rj.StudentT(self.df, out[:, 0], noise)


@rj.pytree
class Softmax(bnn.Likelihood):
    def predictive(self, out, noise):
        return rj.Categorical(logits=out)


def evidence(log_probs, information):
    precision = DESIGN.T @ (information[:, None] * DESIGN) + np.eye(3)
    return log_probs.sum() - (0.86 + np.linalg.slogdet(precision)[1]) / 2


@pytest.mark.slow
def test_counts_reach_the_mode_of_a_poisson_regression():
    fitted, _ = bnn.single(KEY, LINEAR, Poisson(), X, COUNTS, optimizer=optax.lbfgs(), epochs=30)
    mode = optimize.root(lambda w: DESIGN.T @ (COUNTS - np.exp(DESIGN @ w)) - w, np.zeros(3)).x
    np.testing.assert_allclose(fitted.predict(KEY, X).mean, np.exp(DESIGN @ mode), 1e-6)
    fitted, _ = bnn.laplace(KEY, LINEAR, Poisson(), X, COUNTS, params=PARAMS, tune_prior=False)
    wanted = evidence(stats.poisson(np.exp(OUT)).logpmf(COUNTS), np.exp(OUT))
    np.testing.assert_allclose(fitted.log_evidence, wanted, 1e-10)


@pytest.mark.slow
def test_heavy_tails_get_their_likeliest_scale_and_their_fisher_information():
    fitted, _ = bnn.laplace(KEY, LINEAR, Robust(), X, Y, params=PARAMS, tune_prior=False)
    scale = optimize.brentq(lambda s: np.mean(5 / (1 + 4 * (s / (Y - OUT)) ** 2)) - 1, 0.1, 10)
    wanted = evidence(stats.t(4, OUT, scale).logpdf(Y), np.full(30, 5 / 7 / scale**2))
    np.testing.assert_allclose(fitted.log_evidence, wanted, atol=1e-4)  # the quadrature's error
    assert np.isfinite(rj.metrics.nll(fitted.predict(KEY, X, draws=3), Y))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"subset": "all"}, {}, {"curvature": "kronecker"}, {"curvature": "diagonal"}]
)
def test_a_singular_curvature_by_autodiff_equals_the_closed_form(options):
    def found(likelihood, x):
        problem = bnn.mlp(3, ()), likelihood, x, np.digitize(Y, [-0.5, 0.5])
        return bnn.laplace(KEY, *problem, epochs=0, **options)[0].log_evidence

    np.testing.assert_allclose(found(Softmax(), X), found(bnn.Categorical(), X), 1e-9)
    if not options:
        assert_gradients(partial(found, Softmax()), X)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("method", [bnn.ensemble, bnn.dropout, bnn.vi, bnn.sgmcmc, bnn.mcmc])
def test_every_method_finds_the_rates(method):
    network = bnn.mlp(1, (), input_dropout=0.01)
    fitted, _ = method(KEY, network, Poisson(), X, COUNTS, epochs=1000)
    mode = optimize.root(lambda w: DESIGN.T @ (COUNTS - np.exp(DESIGN @ w)) - w, np.zeros(3)).x
    spread = np.diag(DESIGN @ np.linalg.solve(DESIGN.T * np.exp(DESIGN @ mode) @ DESIGN, DESIGN.T))
    assert (abs(np.log(fitted.predict(KEY, X).mean) - DESIGN @ mode) < spread**0.5).all()
    assert fitted.ok


def test_what_a_likelihood_lacks_is_named():
    @rj.pytree
    class Floats(Counts):
        is_continuous = True

    @rj.pytree
    class Other(bnn.Likelihood):
        def predictive(self, out, noise):
            return Floats(jnp.exp(out[:, 0]))

    with pytest.raises(rj.MissingMethod, match="`information`"):
        bnn.laplace(KEY, LINEAR, Other(), X, COUNTS, epochs=0)
    with pytest.raises(rj.MissingMethod, match="`predictive`"):
        bnn.single(KEY, LINEAR, rj.pytree(type("Empty", (bnn.Likelihood,), {}))(), X, Y)
    with pytest.raises(rj.InputError, match="Poisson needs 1 output"):
        bnn.single(KEY, bnn.mlp(2), Poisson(), X, COUNTS)
    with pytest.raises(rj.InputError, match="labels"):
        bnn.single(KEY, bnn.mlp(2), Softmax(), X, COUNTS)


@pytest.mark.optimised
@pytest.mark.parametrize("soft", [False, True])
def test_class_log_probs_of_many_draws_are_each_draws_own(soft):
    rng = np.random.default_rng(0)
    out, y = np.float32(rng.standard_normal((100, 500, 10))), rng.integers(10, size=500)
    losses = jax.vmap(lambda out, y: -bnn.Categorical().log_prob(out, None, y), (0, None))
    found = jax.jit(losses)(out, np.eye(10, dtype=np.float32)[y] if soft else y)
    wanted = np.log(np.exp(np.float64(out)).sum(axis=-1)) - out[:, np.arange(500), y]
    np.testing.assert_allclose(found, wanted, 0, 64 * np.finfo(np.float32).eps)


@rj.pytree
class NoisyLabels(bnn.Likelihood):
    def predictive(self, out, noise):
        return rj.Categorical(probs=0.7 * jax.nn.softmax(out) + 0.1)


@pytest.mark.slow
def test_classes_that_are_no_softmax_get_their_fisher_information():
    # Where a label contradicts the outputs, the Hessian of this loss has a negative eigenvalue.
    out = np.array([6.0, 0.0, -1.0])
    soft = np.exp(out) / np.exp(out).sum()
    slopes = 0.7 * (np.diag(soft) - np.outer(soft, soft))
    wanted = slopes.T @ (slopes / (0.7 * soft + 0.1)[:, None])
    found = jax.jit(NoisyLabels().information)(out, None, jnp.array(1))
    np.testing.assert_allclose(found, wanted, 1e-10)
    with jax.enable_x64(False):
        problem = bnn.mlp(3, ()), NoisyLabels(), 20 * X, np.digitize(Y, [-0.5, 0.5])
        assert bnn.laplace(KEY, *problem, epochs=0, tune_prior=False)[0].ok


def test_a_class_that_cannot_occur_adds_no_curvature_and_weights_count_once():
    @rj.pytree
    class Barred(bnn.Likelihood):
        def predictive(self, out, noise):
            return rj.Categorical(probs=jnp.pad(jax.nn.softmax(out), [(0, 0), (0, 1)]))

    @rj.pytree
    class Weighted(Softmax):
        def log_prob(self, out, noise, y):
            return 3 * self.predictive(out, noise).log_prob(y)

    for likelihood, weight in (Barred(), 1), (Weighted(), 3):
        found = jax.jit(likelihood.information)(jnp.zeros(2), None, jnp.array(0))
        np.testing.assert_allclose(found, weight * np.array([[1, -1], [-1, 1]]) / 4, 1e-10)
