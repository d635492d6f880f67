"""Every method, at its defaults, against every conjugate model.

Each cell runs independent fits under `vmap`, and their scatter gives the Monte Carlo error.
"""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import STANDARD_ERRORS
from scipy import optimize

import reliability_jax as rj

pytestmark = pytest.mark.slow

FITS = 16
KEYS = jax.random.split(jax.random.key(0), FITS)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((20, 2)) @ np.array([[1.0, 0.8], [0.0, 0.6]])
Y = X @ [1.0, -2.0] + 0.5 * RNG.standard_normal(20)
MODELS = {
    "beta_bernoulli": {"y": np.array([1, 1, 0, 1, 1, 1, 0, 1]), "a": 2.0, "b": 2.0},
    "normal_mean": {"y": [0.3], "noise_std": 2.0, "prior_mean": [-1.0, 0.5], "prior_std": [1, 0.7]},
    "normal_gamma": {"x": X, "y": Y, "ridge": 1.0, "a": 3.0, "b": 1.0},
}
SAMPLERS = {
    "nuts": rj.infer.nuts,
    "hmc": rj.infer.hmc,
    "mclmc": rj.infer.mclmc,
    "sgld": partial(rj.infer.sgld, batch_size=8),
    "sghmc": partial(rj.infer.sghmc, batch_size=8),
    "importance": rj.infer.importance,
    "smc": rj.infer.smc,
}
GAUSSIANS = {
    "laplace": rj.infer.laplace,
    "mean_field": rj.infer.vi,
    "full_rank": partial(rj.infer.vi, family="full_rank"),
}
METHODS = SAMPLERS | GAUSSIANS | {"map_estimate": rj.infer.map_estimate}
# Unadjusted samplers aim to inflate variances by 3% at most, which is 1.5% of a spread.
BIAS = {"mclmc": 0.02, "sgld": 0.02, "sghmc": 0.02, "mean_field": 0.003, "full_rank": 0.003}


def assert_near(values, expected, bias=0.0):
    error = STANDARD_ERRORS * np.std(values, axis=0, ddof=1) / np.sqrt(len(values))
    np.testing.assert_array_less(abs(np.mean(values, axis=0) - expected), error + bias + 1e-8)


def case(model):
    arguments = MODELS[model]
    exact = getattr(rj.exact, model)(**{"X" if k == "x" else k: v for k, v in arguments.items()})
    rows = arguments.keys() & {"x", "y"}
    return rj.log_joint(getattr(rj.models, model), arguments, rows=rows), exact


@pytest.mark.parametrize(
    "model",
    # That one has both correlated weights and a constrained scale.
    [pytest.param(m, marks=() if m == "normal_gamma" else pytest.mark.exhaustive) for m in MODELS],
)
@pytest.mark.parametrize("method", SAMPLERS)
def test_samplers_match_the_exact_posterior(method, model):
    joint, exact = case(model)
    if method == "mclmc" and joint.size == 1:
        with pytest.raises(ValueError, match="two parameters or more"):
            rj.infer.mclmc(KEYS[0], joint)
        return

    def fit(key):
        posterior, info = SAMPLERS[method](key, joint)
        evidence = getattr(info, "log_evidence", None)
        return rj.infer.compare(key, posterior, joint, exact, log_evidence=evidence), info

    found, info = jax.jit(jax.vmap(fit))(KEYS)
    for site in exact.moments:
        assert_near(found.mean_error[site], 0, BIAS.get(method, 0))
        assert_near(found.spread_ratio[site], 1, BIAS.get(method, 0))
    if found.evidence_error is not None:
        assert_near(found.evidence_error, 0)
        # The stated error is honest: the ratio of 16 is within a factor of 2 but once in 1,000.
        assert np.std(found.evidence_error) < 2 * info.log_evidence_standard_error.mean()
    assert info.ok.mean() >= 0.75, rj.infer.summary(info)


@pytest.mark.parametrize(
    "model",
    [pytest.param(m, marks=() if m == "normal_gamma" else pytest.mark.exhaustive) for m in MODELS],
)
def test_pathfinder_bounds_the_evidence_and_is_no_worse_than_the_mode(model):
    joint, exact = case(model)
    q, info = jax.jit(jax.vmap(lambda key: rj.infer.pathfinder(key, joint)))(KEYS)
    assert_near(exact.log_evidence - info.elbo - kl_by_quadrature(q, joint, exact), 0)
    at_mode = jax.tree.map(lambda leaf: leaf[None], rj.infer.laplace(KEYS[0], joint)[0])
    # A path ends near Laplace's Gaussian. 0.02 nats is a mean off by 0.2, or a spread by 14%.
    assert kl_by_quadrature(q, joint, exact).mean() < kl_by_quadrature(at_mode, joint, exact) + 0.02


def kl_by_quadrature(fits, joint, exact):
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    places = np.indices([20] * joint.size).reshape(joint.size, -1).T
    weights = np.prod(weights[places] / weights.sum(), axis=1)

    def one(q):
        vectors = jax.vmap(q._from_noise)(nodes[places])
        ratios = jax.vmap(lambda v: joint.log_density(joint.unflatten(v)) - q.log_density(v))
        return exact.log_evidence - weights @ ratios(vectors)

    return jax.jit(jax.vmap(one))(fits)


def predicted_gaussian(method, model, exact):
    """The mean and spreads of z that theory gives."""
    if model == "normal_gamma":
        shape, curvature = exact.a + X.shape[1] / 2, X.T @ X + np.eye(2)
        precision = (shape if method == "laplace" else exact.a) / exact.b
        centre = np.log(precision) - (0 if method == "laplace" else 1 / (2 * shape))
        variances = np.diag(np.linalg.inv(curvature))
        variances = 1 / np.diag(curvature) if method == "mean_field" else variances
        return np.r_[centre, exact.mean], np.sqrt(np.r_[1 / shape, variances / precision])
    if model == "beta_bernoulli" and method == "laplace":
        return np.log(exact.a / exact.b), np.sqrt(1 / exact.a + 1 / exact.b)

    def log_density(z):
        if model == "beta_bernoulli":
            return -exact.a * np.logaddexp(0, -z) - exact.b * np.logaddexp(0, z)
        parts = zip(exact.log_weights, exact.component_means, exact.component_stds, strict=True)
        return np.logaddexp(*(w - np.log(s) - ((z - m) / s) ** 2 / 2 for w, m, s in parts))

    if method == "laplace":
        mode, h = optimize.minimize_scalar(lambda z: -float(log_density(z)), tol=1e-12).x, 1e-3
        return mode, (np.dot([-1, 2, -1], log_density(mode + h * np.r_[-1:2])) / h**2) ** -0.5
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def loss(q):
        return -weights @ log_density(q[0] + np.exp(q[1]) * nodes) / weights.sum() - q[1]

    loc, log_scale = optimize.minimize(loss, [0, 0]).x
    return loc, np.exp(log_scale)


@pytest.mark.parametrize(
    ("method", "model"),
    # With one parameter, the two families are the same.
    [(m, k) for m in GAUSSIANS for k in MODELS if m != "full_rank" or k == "normal_gamma"],
)
def test_gaussians_have_the_bias_that_theory_predicts(method, model):
    joint, exact = case(model)
    q, info = jax.jit(jax.vmap(lambda key: GAUSSIANS[method](key, joint)))(KEYS)
    loc, std = map(np.atleast_1d, predicted_gaussian(method, model, exact))
    assert_near((q.loc - loc[None]) / std[None], 0, BIAS.get(method, 1e-6))
    assert_near(q.std / std[None], 1, BIAS.get(method, 1e-6))
    assert not info.problems["not_converged"].any()
    if method != "laplace":
        assert (info.elbo < exact.log_evidence + STANDARD_ERRORS * info.elbo_standard_error).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "method",
    # The contract has every method under jit and vmap.
    [
        pytest.param(m, marks=() if m in ("laplace", "hmc") else pytest.mark.exhaustive)
        for m in METHODS
    ],
)
@pytest.mark.optimised
def test_whole_experiments_compile_once_over_priors_and_temperatures(method):
    """The linear column, in float32: draw data, fit, and predict."""
    x = X.astype(np.float32)
    new = np.array([[1, 0], [0, 1], [1, 1]], np.float32)

    chex.clear_trace_counter()

    @chex.assert_max_traces(1)
    def experiment(key, prior_std, temperature):
        data_key, fit_key, predict_key = jax.random.split(key, 3)
        arguments = {"x": x, "y": jnp.zeros(len(x), x.dtype), "prior_std": prior_std}
        _, joint = rj.log_joint(rj.models.linear, arguments, rows=("x", "y")).simulate(data_key)
        posterior, _ = METHODS[method](fit_key, joint.tempered(1 / temperature, 1 / temperature))
        predictive = rj.predict(predict_key, posterior, joint, {"x": new}, draws=4000)
        return predictive.mean, rj.uncertainty(predictive).epistemic, joint.arguments["y"]

    run = jax.jit(jax.vmap(experiment, (0, None, None)))
    for prior_std, temperature in [(0.3, 1.0), (3.0, 1.0), (3.0, 0.1), (3.0, 4.0)]:
        mean, variance, y = run(KEYS, *np.float32([prior_std, temperature]))
        assert mean.dtype == variance.dtype == np.float32
        precision = X.T @ X + np.eye(2) / prior_std**2
        exact_mean = np.linalg.solve(precision, X.T @ y.T).T @ new.T
        if method == "mean_field":
            precision = np.diag(np.diag(precision))
        expected = temperature * np.diag(new @ np.linalg.solve(precision, new.T))
        assert_near((mean - exact_mean) / expected[None] ** 0.5, 0, BIAS.get(method, 1e-4))
        share = 0 if method == "map_estimate" else 1
        assert_near(variance / expected[None], share, 2 * BIAS.get(method, 0))
