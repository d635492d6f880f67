import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.autoguide import AutoDiagonalNormal, AutoNormal
from oracles import assert_mean
from scipy import stats

import reliability_jax as rj

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 2000)
Y = np.arange(5.0)


def normal(prior_std=1.0):
    return rj.log_joint(rj.models.normal_mean, {"y": Y, "prior_std": prior_std}, rows="y")


@pytest.mark.parametrize(
    ("rows", "expected"), [(range(5), -13.537840), ([0, 1], -7.287840), ([4], -28.537840)]
)
def test_the_elbo_of_a_minibatch_is_scaled_to_all_rows(rows, expected):
    q, joint = rj.GaussianPosterior(normal(), [1.0], 0.5), normal().minibatch(list(rows))
    assert_mean(jax.vmap(lambda key: rj.infer.elbo(key, q, joint, draws=200))(KEYS), expected)


@pytest.mark.parametrize("gradient", ["reparam", "score"])
def test_gradients_are_unbiased_in_q_and_in_the_joint(gradient):
    def bound(free, key):
        joint = normal(free[2])
        q = rj.GaussianPosterior(joint, free[:1], free[1])
        return rj.infer.elbo(key, q, joint, draws=8, gradient=gradient)

    slopes = jax.jit(jax.vmap(jax.grad(bound), (None, 0)))(jnp.array([1.0, 0.5, 1.0]), KEYS)
    assert_mean(slopes, [Y.sum() - 6, 1 / 0.5 - 6 * 0.5, 1.25 - 1])


def beta_guide(y):
    a, b = (numpyro.param(name, 1.0, constraint=dist.constraints.positive) for name in "ab")
    numpyro.sample("p", dist.Beta(a, b))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("gradient", ["reparam", "score"])
def test_a_beta_guide_finds_the_coins_posterior(gradient):
    flips = [1, 1, 0, 1, 1]
    joint, exact = rj.log_joint(rj.models.beta_bernoulli, {"y": flips}), stats.beta(5, 2)
    q, info = rj.infer.vi(KEY, joint, family=beta_guide, gradient=gradient)
    fitted = stats.beta(q.guide_params["a"], q.guide_params["b"])
    # A KL of 0.001 is a mean that is off by 0.045 standard deviations.
    assert fitted.expect(lambda p: fitted.logpdf(p) - exact.logpdf(p)) < 0.001
    assert abs(info.elbo - np.log(1 / 30)) < 0.001 + 5 * info.elbo_standard_error
    assert info.ok


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 2},
        {"gradient": "score"},
        {"family": AutoNormal(rj.models.normal_mean)},
        {"family": AutoDiagonalNormal(rj.models.normal_mean), "gradient": "score"},
    ],
    ids=["minibatches", "black box", "automatic guide", "guide with an auxiliary site"],
)
def test_other_routes_reach_the_exact_posterior(options):
    q, info = rj.infer.vi(KEY, normal(), keep_every=500, **options)
    exact = rj.exact.normal_mean(Y, noise_std=1, prior_std=1)
    assert abs(rj.infer.compare(KEY, q, normal(), exact).kl) < 0.02
    assert info.ok
    path = rj.infer.elbo(KEY, info.path, normal(), draws=1000)
    assert path.shape == (5,)
    assert abs(path[-1] - exact.log_evidence) < 0.03


@pytest.mark.slow
def test_too_few_steps_and_too_poor_a_family_are_told_apart():
    x = np.c_[np.ones(20), 10 + np.linspace(0, 1, 20)]
    joint = rj.log_joint(rj.models.linear, {"x": x, "y": x[:, 1], "prior_std": 100.0})
    _, info = rj.infer.vi(KEY, joint, init={"weights": [30.0, 0.0]}, steps=10)
    assert info.problems["not_converged"]
    _, info = rj.infer.vi(KEY, joint)
    assert not info.problems["not_converged"]
    assert "misses part of the posterior" in rj.infer.summary(info)


def test_kl_against_monte_carlo():
    joint = rj.log_joint(rj.models.linear, {"x": np.eye(2), "y": [0.0, 0.0]})
    q = rj.GaussianPosterior(joint, [1.0, 0.0], [0.5, 2.0])
    p = rj.GaussianPosterior(joint, [0.0, 1.0], [[1.0, 0.0], [0.7, 1.5]])
    for a, b in ((q, p), (p, q)):
        first, second = (stats.multivariate_normal(x.loc, x.covariance) for x in (a, b))
        draws = first.rvs(50_000, random_state=0)
        assert_mean(first.logpdf(draws) - second.logpdf(draws), rj.infer.kl(a, b))
