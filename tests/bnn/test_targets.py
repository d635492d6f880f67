"""Vectors, counts and labels as targets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import reliability_jax as rj
from reliability_jax import bnn
from reliability_jax.bnn._noise import likeliest_noise

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, WEIGHTS, STDS = RNG.standard_normal((60, 2)), RNG.normal(0, 0.6, (3, 2)), np.array([0.1, 1.0])
DESIGN, LINEAR = np.c_[X, np.ones(60)], bnn.mlp(2, ())
PARAMS, OUT = {"output": {"kernel": WEIGHTS[:2], "bias": WEIGHTS[2]}}, DESIGN @ WEIGHTS
Y = OUT + STDS * RNG.standard_normal((60, 2))
COUNTS, LABELS = RNG.poisson(np.exp(OUT)), RNG.random((60, 2)) < special.expit(OUT)
TIES = np.array([[1, 0.8], [0.8, 1]])


@rj.pytree
class Robust(bnn.Likelihood):
    learns_noise = True

    def noise_shape(self, outputs):
        return (outputs,)

    def predictive(self, out, noise):
        return rj.StudentT(4.0, out, noise[None], event_shape=(2,))


@rj.pytree
class Tied(Robust):
    def log_prob(self, out, noise, y):
        z = (y - out) / noise[None]
        return -jnp.sum(z @ np.linalg.inv(TIES) * z, axis=1) / 2 - jnp.log(noise).sum()


def evidence(log_probs, information):
    """Of `PARAMS`, where each output has its own weights and information."""
    precisions = np.einsum("ni,nk,nj->kij", DESIGN, information, DESIGN) + np.eye(3)
    return log_probs.sum() - (np.sum(WEIGHTS**2) + np.linalg.slogdet(precisions)[1].sum()) / 2


def test_each_output_has_its_own_noise_and_its_exact_variance(tmp_path):
    code = LINEAR, bnn.Gaussian()
    fitted, _ = bnn.laplace(KEY, *code, X, Y, params=PARAMS, tune_prior=False)
    rj.io.save(tmp_path / "fit.npz", fitted)
    found = rj.io.load(tmp_path / "fit.npz", like=code).predict(KEY, X)
    for k, noise in enumerate(np.sqrt(np.mean((Y - OUT) ** 2, axis=0))):
        covariance = np.linalg.inv(DESIGN.T @ DESIGN / noise**2 + np.eye(3))
        wanted = noise**2 + np.einsum("ni,ij,nj->n", DESIGN, covariance, DESIGN)
        np.testing.assert_allclose(found.variance[:, k], wanted, 1e-9)


@pytest.mark.slow
def test_outputs_that_share_weights_are_predicted_with_their_correlation():
    def apply(slope, state, x, *, key, train, tap=None):
        return x * slope, state

    network = bnn.Network(lambda key, x: (jnp.ones(()), None), apply)
    options = {"subset": "all", "epochs": 0, "tune_prior": False}
    fitted, _ = bnn.laplace(KEY, network, bnn.Gaussian(STDS), X, Y, **options)
    new, y = 100 * X[:3], 100 * X[:3] + Y[:3]
    doubt = 1 / (1 + np.sum((X / STDS) ** 2))
    covariances = np.diag(STDS**2) + doubt * new[:, None] * new[:, :, None]
    found = fitted.predict(KEY, new)
    wanted = list(map(stats.multivariate_normal.logpdf, y, new, covariances))
    np.testing.assert_allclose(rj.metrics.nll(found, y, per_row=True), -np.array(wanted), 1e-9)
    first = stats.norm(new[:, 0], covariances[:, 0, 0] ** 0.5)
    np.testing.assert_allclose(found.log_prob(y * [1, np.nan]), first.logpdf(y[:, 0]), 1e-9)
    np.testing.assert_allclose(found.members.quantile(0.9)[0, :, 0], first.ppf(0.9), 1e-9)
    drawn = np.asarray(found.members.sample(KEY, 4000))[0, :, 0] - new[0]
    white = np.linalg.solve(np.linalg.cholesky(covariances[0]), drawn.T)
    np.testing.assert_allclose(white @ white.T / 4000, np.eye(2), atol=5 * (2 / 4000) ** 0.5)


def test_counts_have_their_evidence():
    fitted, _ = bnn.laplace(KEY, LINEAR, bnn.Poisson(), X, COUNTS, params=PARAMS, tune_prior=False)
    wanted = evidence(stats.poisson(np.exp(OUT)).logpmf(COUNTS), np.exp(OUT))
    np.testing.assert_allclose(fitted.log_evidence, wanted, 1e-10)


@pytest.mark.parametrize(
    ("likelihood", "law", "y"),
    [
        (bnn.Poisson(), stats.poisson(np.exp(OUT)), COUNTS),
        (bnn.Bernoulli(), stats.bernoulli(special.expit(OUT)), LABELS * 1),
    ],
)
def test_counts_and_labels_are_scipys(likelihood, law, y):
    @jax.jit
    def described(out):
        own = likelihood.predictive(out, None)
        logs = own.log_prob(y), likelihood.log_prob(out, None, y)
        information = jax.vmap(lambda row, y: likelihood.information(row, None, y)[0])(out, y)
        return *logs, own.mean, own.variance, information, own.cdf(y - 0.5), own.quantile(0.7)

    logs, variance = law.logpmf(y).sum(axis=1), law.var()
    wanted = logs, logs, law.mean(), variance, variance, law.cdf(y - 0.5), law.ppf(0.7)
    for found, each in zip(described(OUT), wanted, strict=True):
        np.testing.assert_allclose(found, each, 1e-10)


@pytest.mark.parametrize(("dtype", "within"), [(np.float32, 3e-4), (np.float64, 1e-9)])
def test_the_cdf_of_large_counts_keeps_its_digits(dtype, within):
    # `gammaincc` rounds by a few eps k log k, up to the count at which an expansion takes over.
    logs = np.log(np.repeat([30, 90, 150, 3e3, 2e4, 1e6], 5)).astype(dtype)
    y = np.round(np.exp(logs) + np.tile([-4, -1, 0, 2, 5], 6) * np.exp(logs / 2)).astype(dtype)
    own = bnn.Poisson().predictive(logs[:, None], None)
    rate, found = jax.jit(lambda own: (own.mean, own.cdf(y)))(own)
    np.testing.assert_allclose(found, stats.poisson(np.float64(rate)).cdf(np.float64(y)), 0, within)


def test_one_label_is_two_classes():
    found = bnn.Bernoulli().predictive(OUT[:, :1], None)
    np.testing.assert_allclose(found.probs[:, 1], special.expit(OUT[:, 0]), 1e-12)


@pytest.mark.slow
def test_the_information_of_independent_components_is_their_fisher_information():
    found = jax.jit(Robust().information)(OUT[0], STDS, Y[0])
    # The quadrature's error, as for one target.
    np.testing.assert_allclose(found * np.outer(STDS, STDS), 5 / 7 * np.eye(2), atol=1e-4)
    out, likelihood = jnp.array([0.3, -1.0, 0.5, 2.0]), bnn.Heteroscedastic([0.1, 0.5])
    general = jax.jit(bnn.Likelihood.information)(likelihood, out, None, Y[0])
    # Beyond five standard deviations lies 2e-4 of the variance's information.
    own = np.diag(likelihood.information(out, None, Y[0])[0])
    np.testing.assert_allclose(general, own, 1e-3, 1e-12)


def test_noises_that_act_together_are_found_together():
    def slope(logs):
        z = (Y - OUT) / np.exp(logs)
        return np.mean(z * np.linalg.solve(TIES, z.T).T, axis=0) - 1

    wanted = np.exp(optimize.root(slope, np.log(STDS), tol=1e-12).x)
    np.testing.assert_allclose(jax.jit(likeliest_noise)(Tied(), OUT, Y), wanted, 1e-8)


def test_a_subclass_that_fixes_its_outputs_keeps_one_target():
    @rj.pytree
    class Spare(bnn.Gaussian):
        outputs = 2

    found = Spare(jnp.array(0.5)).predictive(OUT, None)
    np.testing.assert_array_equal(found.mean, OUT[:, 0])


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (bnn.Gaussian(), Y[:, 0], r"targets of shape \(60, 2\)"),
        (bnn.Gaussian([1, 2, 3]), Y, "noise_std must be a scalar or have a row's shape"),
        (bnn.Gaussian(), Y * [1, np.nan], "finite"),
        (bnn.Heteroscedastic(), Y, "needs 4 outputs"),
        (bnn.Heteroscedastic(), Y[:, :1], r"targets of shape \(60,\)"),
        (bnn.Poisson(), COUNTS - 1, "whole number of at least 0"),
        (bnn.Poisson(), COUNTS / 2, "whole number of at least 0"),
        (bnn.Bernoulli(), 2 * LABELS - 1, "between 0 and 1"),
        (bnn.Bernoulli(), LABELS[:, 0], r"targets of shape \(60, 2\)"),
    ],
)
def test_targets_that_do_not_fit_are_refused(likelihood, y, message):
    with pytest.raises(rj.InputError, match=message):
        bnn.single(KEY, LINEAR, likelihood, X, y)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "method", ["ensemble", "dropout", "vi", "laplace", "swag", "ivon", "sgmcmc", "mcmc"]
)
@pytest.mark.parametrize(
    ("likelihood", "y", "information"),
    [
        (bnn.Gaussian(), Y, STDS**-2 + 0 * OUT),
        (bnn.Poisson(), COUNTS, np.exp(OUT)),
        (bnn.Bernoulli(), LABELS, special.expit(OUT) * special.expit(-OUT)),
        (Robust(), Y, 5 / 7 * STDS**-2 + 0 * OUT),
    ],
    ids=["Gaussian", "Poisson", "Bernoulli", "own"],
)
def test_every_method_finds_the_truth_within_its_error(method, likelihood, y, information):
    network = bnn.mlp(2, (), input_dropout=0.005 * (method == "dropout"))
    size = 20 if method == "swag" else 60
    fitted, _ = getattr(bnn, method)(KEY, network, likelihood, X, y, epochs=1500, batch_size=size)
    found = fitted.predict(KEY, X)
    link = {bnn.Poisson: np.log, bnn.Bernoulli: special.logit}.get(type(likelihood), np.asarray)
    covariances = np.linalg.inv(np.einsum("ni,nk,nj->kij", DESIGN, information, DESIGN))
    errors = np.einsum("ni,kij,nj->nk", DESIGN, covariances, DESIGN) ** 0.5
    assert (abs(link(found.mean) - OUT) < 5 * errors).all()
    assert np.isfinite([rj.metrics.nll(found, y), rj.metrics.energy_score(found, y)]).all()
    if likelihood.learns_noise:
        # A standard deviation's logarithm has an error of about 1 / sqrt(2 rows).
        noise = np.sqrt(rj.uncertainty(found).aleatoric[0] / (1 + isinstance(likelihood, Robust)))
        np.testing.assert_allclose(np.log(noise), np.log(STDS), atol=5 / 120**0.5)
