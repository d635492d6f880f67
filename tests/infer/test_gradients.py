"""A gradient is right, or it raises."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.autoguide import AutoNormal

import reliability_jax as rj

KEY = jax.random.key(0)


def joint_at(prior_std):
    return rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0], "prior_std": prior_std})


def posterior_mean(method, prior_std):
    return method(KEY, joint_at(prior_std))[0].sample(KEY, 2)["mean"].mean()


@pytest.mark.slow
def test_vi_has_the_slopes_of_the_exact_posterior_in_float32():
    def fitted(prior_std):
        q, info = rj.infer.vi(KEY, joint_at(prior_std))
        return jnp.stack([q.loc[0], q.std[0], info.elbo])

    # Of 6 s^2 / (1 + 3 s^2), s / sqrt(1 + 3 s^2) and the log evidence, at s = 1.
    with jax.enable_x64(False):
        np.testing.assert_allclose(jax.jit(jax.jacrev(fitted))(1.0), [0.75, 0.125, 1.5], rtol=1e-3)


@pytest.mark.slow
def test_mean_field_vi_has_the_slopes_of_its_own_optimum():
    x, y = np.array([[1.0, 0.8], [0.5, 1.0], [1.0, 1.0]]), np.array([1.0, -1.0, 2.0])

    def fitted(y, noise_std):
        joint = rj.log_joint(rj.models.linear, {"x": x, "y": y, "noise_std": noise_std})
        q = rj.infer.vi(KEY, joint)[0]
        return q.loc, q.std

    def exact(y, noise_std):
        precision = x.T @ x / noise_std**2 + jnp.eye(2)
        return jnp.linalg.solve(precision, x.T @ y / noise_std**2), jnp.diag(precision) ** -0.5

    slopes = [jax.tree.leaves(jax.jacfwd(f, (0, 1))(y, 0.7)) for f in (fitted, exact)]
    # The slopes are exact at the optimum, from which Adam's last steps leave it about 1% away.
    np.testing.assert_allclose(*(np.hstack([a.ravel() for a in s]) for s in slopes), atol=0.02)


@pytest.mark.slow
def test_a_guide_has_the_slope_to_within_its_draws_error():
    def loc(prior_std):
        q, _ = rj.infer.vi(KEY, joint_at(prior_std), family=AutoNormal(rj.models.normal_mean))
        return q.guide_params["mean_auto_loc"]

    # The mean of 2,000 draws of spread 0.5 enters with the factor 2 / (1 + 3).
    np.testing.assert_allclose(jax.grad(loc)(1.0), 0.75, atol=5 * 0.5 * 0.5 / 2000**0.5)


_SHORT = {"chains": 1, "warmup": 20, "draws": 8}


@pytest.mark.parametrize(
    "method",
    [
        partial(rj.infer.nuts, **_SHORT),
        partial(rj.infer.sgld, step_size=0.1, **_SHORT),
        partial(rj.infer.pathfinder, paths=1),
        partial(rj.infer.smc, draws=25),
        partial(rj.infer.vi, gradient="score", steps=2),
    ],
    ids=lambda method: method.func.__name__,
)
def test_a_method_with_no_gradient_raises(method):
    with pytest.raises(
        TypeError, match=rf"{method.func.__name__}.* has no derivative.*stop_gradient"
    ):
        jax.eval_shape(jax.grad(partial(posterior_mean, method)), 1.0)


@pytest.mark.slow
def test_stop_gradient_works_as_the_error_says():
    def rhat(scale):
        return rj.infer.diagnose(scale * jax.random.normal(KEY, (2, 8))).rhat

    value = rhat(2.0)
    for slope in jax.grad, jax.jacfwd:
        assert slope(lambda s: s * rhat(jax.lax.stop_gradient(s)))(2.0) == value
        with pytest.raises(TypeError, match="stop_gradient"):
            jax.jit(jax.vmap(slope(rhat)))(jnp.ones(2))
    assert jax.grad(lambda s: s * jax.lax.stop_gradient(rhat(s)))(2.0) == value
    assert jax.grad(lambda s: (s, rhat(s)), has_aux=True)(2.0) == (1, value)


def test_a_model_that_closes_over_the_variable_raises_too():
    def mean(prior_std):
        joint = rj.log_joint(lambda y: rj.models.normal_mean(y, prior_std=prior_std), {"y": [1.0]})
        return rj.infer.sgld(KEY, joint, step_size=0.1, **_SHORT)[0].draws["mean"].mean()

    with pytest.raises(TypeError, match="sgld has no derivative"):
        jax.eval_shape(jax.grad(mean), 1.0)
