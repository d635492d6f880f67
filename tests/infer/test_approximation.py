"""The check of an approximation's means and spreads, on draws whose true ratios are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import STANDARD_ERRORS
from scipy import special

import reliability_jax as rj
from reliability_jax.infer._approximation import judge_approximation

KEY = jax.random.key(0)
TRIALS = 200


@jax.jit
def verdicts(mean, std):
    """Of q = N(mean, std^2) in one of three parameters, against N(0, I)."""

    def one(key):
        noise = jax.random.normal(key, (2000, 3))
        vectors = noise.at[:, 0].set(mean + std * noise[:, 0])
        return judge_approximation(vectors, jnp.sum(noise**2 - vectors**2, axis=1) / 2)

    return jax.lax.map(one, jax.random.split(KEY, TRIALS))


@pytest.mark.parametrize(("mean", "std"), [(0.0, 1.0), (0.1, 1.0), (0.0, 0.9), (-0.1, 1.1)])
def test_a_fit_within_the_bounds_is_seldom_flagged(mean, std):
    share = verdicts(mean, std).problems["moments"].mean()
    allowed = 0.05 + STANDARD_ERRORS * (0.05 * 0.95 / TRIALS) ** 0.5
    assert share <= (0 if (mean, std) == (0, 1) else allowed)


@pytest.mark.parametrize(("mean", "std"), [(0.2, 1.0), (0.0, 1.2)])
def test_twice_a_bound_is_flagged_and_measured(mean, std):
    problems, figures = verdicts(mean, std)
    assert problems["moments"].all()
    assert not problems["pareto_k"].any()
    # The standard error of one mean of 2,000 draws bounds that of the average of 200.
    found = [figures["mean_error"].mean(), figures["spread_error"].mean()]
    np.testing.assert_allclose(found, [mean, std - 1], atol=2000**-0.5)


def log_gamma(shape, z):
    return shape * z - jnp.exp(z)


@pytest.mark.slow
def test_laplace_is_flagged_on_a_skewed_posterior_and_a_pass_says_what_it_does_not_show():
    def fit(shape, **options):
        joint = rj.LogJoint.from_functions(jax.tree_util.Partial(log_gamma, shape), None, 0.0)
        return rj.infer.laplace(KEY, joint, **options)[1]

    assert (np.log(6) - special.digamma(6)) / special.polygamma(1, 6) ** 0.5 > 0.2
    skewed = fit(jnp.array(6.0))
    assert "means or spreads are off" in rj.infer.summary(skewed)
    assert skewed.with_problems(moments=False).ok
    assert "may still be too narrow" in rj.infer.summary(fit(jnp.array(1000.0)))
    assert "not tested" in rj.infer.summary(fit(jnp.array(6.0), check_draws=0))
