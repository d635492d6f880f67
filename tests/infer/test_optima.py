import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from oracles import assert_gradients
from sklearn.linear_model import LogisticRegression

import reliability_jax as rj
from reliability_jax._numerics.newton import DENSE_LIMIT

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 3))
LABELS = (X @ [1.0, -1.0, 0.5] + RNG.logistic(size=40) > 0).astype(int)


def poisson(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(3.0, 2.0))), obs=y)


def logistic(x=X, y=LABELS, prior_std=2.0):
    return rj.log_joint(rj.models.logistic, {"x": x, "y": y, "prior_std": prior_std})


def quadratic(precision, start):
    bound = jax.tree_util.Partial(_quadratic, jnp.array(precision))
    return rj.LogJoint.from_functions(bound, None, jnp.array(start))


def _quadratic(precision, z):
    return -z @ precision @ z / 2


@pytest.mark.slow
def test_only_map_leaves_out_the_jacobian():
    joint = rj.log_joint(poisson, {"y": [2, 0, 1]})
    np.testing.assert_allclose(rj.infer.map_estimate(KEY, joint)[0].params["rate"], 1, 1e-10)
    q, _ = rj.infer.laplace(KEY, joint)
    np.testing.assert_allclose([q.loc[0], q.std[0] ** 2], [0.182322, 0.166667], atol=1e-6)
    posterior, info = rj.infer.nuts(KEY, joint)
    assert abs(posterior.draws["rate"].mean() - 1.2) < 5 * 6**0.5 / 5 / info.ess**0.5


@pytest.mark.slow
def test_laplace_draws_have_the_inverse_hessian():
    q, info = rj.infer.laplace(KEY, quadratic([[4.0, 3.0], [3.0, 3.0]], [1.0, 1.0]))
    covariance = [[1, -1], [-1, 4 / 3]]
    np.testing.assert_allclose(np.cov(q.sample(KEY, 100_000).T), covariance, atol=0.03)
    np.testing.assert_allclose(info.log_evidence, np.log(2 * np.pi / 3**0.5), 1e-12)
    assert info.ok


def test_a_saddle_is_flagged():
    _, info = rj.infer.laplace(KEY, quadratic([[2.0, 0.0], [0.0, -2.0]], [0.0, 0.0]))
    assert not info.ok
    assert "Hessian" in rj.infer.summary(info)


@pytest.mark.slow
def test_map_and_maximum_likelihood_against_scikit_learn():
    for joint, strength in ((logistic(), 4.0), (logistic().tempered(prior=0), 1e30)):
        peer = LogisticRegression(C=strength, fit_intercept=False, solver="newton-cg", tol=1e-12)
        posterior, info = rj.infer.map_estimate(KEY, joint)
        np.testing.assert_allclose(posterior.params["weights"], peer.fit(X, LABELS).coef_[0], 1e-8)
        assert info.ok


def test_separable_classes_have_no_maximum_likelihood():
    joint = logistic(y=(X[:, 0] > 0).astype(int))
    assert rj.infer.map_estimate(KEY, joint)[1].ok
    assert not rj.infer.map_estimate(KEY, joint.tempered(prior=0))[1].ok


def test_any_optax_optimiser_and_too_few_steps():
    best = rj.infer.map_estimate(KEY, logistic())[0].params["weights"]
    posterior, info = rj.infer.map_estimate(KEY, logistic(), optimizer=optax.sgd(0.05))
    np.testing.assert_allclose(posterior.params["weights"], best, 1e-8)
    assert info.ok
    _, info = rj.infer.map_estimate(KEY, logistic(), optimizer=optax.sgd(0.001), steps=3)
    assert "not converged" in rj.infer.summary(info)


@pytest.mark.slow
def test_laplace_differentiates_implicitly_in_the_prior_and_the_data():
    def fit(prior_std, x):
        q, info = rj.infer.laplace(KEY, logistic(x, prior_std=prior_std), check_draws=0)
        return info.log_evidence, q.loc, q.scale

    assert_gradients(fit, 1.5, X)


@pytest.mark.slow
def test_map_differentiates_without_a_dense_hessian():
    y = RNG.standard_normal(DENSE_LIMIT + 1)

    def shrunk(strength):
        prior = jax.tree_util.Partial(lambda s, z: -s * jnp.sum(z**2) / 2, strength)
        joint = rj.LogJoint.from_functions(prior, lambda z, y: -((y - z) ** 2) / 2, 0 * y, y)
        return rj.infer.map_estimate(KEY, joint)[0].params @ y

    found = jax.jit(jax.value_and_grad(shrunk))(3.0)
    np.testing.assert_allclose(found, [y @ y / 4, -y @ y / 16], 1e-8)


@pytest.mark.slow
def test_one_bad_cell_is_flagged_and_stops_no_other():
    fit = jax.vmap(lambda std: rj.infer.map_estimate(KEY, logistic(prior_std=std)))
    _, info = jax.jit(fit)(jnp.array([1.0, -1.0, 2.0]))
    np.testing.assert_array_equal(info.ok, [True, False, True])
    assert rj.infer.summary(info).startswith("1 of 3 fits: The result is not finite")
