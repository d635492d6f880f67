import jax
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean, exact_ridge, hard_designs
from scipy import stats

import reliability_jax as rj


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-4), ("f8", 1e-6)])
def test_the_null_space_keeps_its_prior(dtype, rtol):
    X = np.array([[1, 2, 0], [0, 1, 1]], dtype)
    predictive = rj.exact.linear(X, [1, 2], prior_std=2**0.5, noise_std=0.5).predict([[1, 0, 1]])
    parts = rj.uncertainty(predictive)
    assert predictive.mean.dtype == dtype
    values = np.r_[predictive.mean, parts.epistemic, parts.aleatoric, parts.total]
    np.testing.assert_allclose(values, [0.925170, 3.056689, 0.25, 3.306689], rtol)


@pytest.mark.parametrize("design", hard_designs())
def test_equals_conditioning_a_joint_normal(design):
    rng, X = np.random.default_rng(0), hard_designs()[design]
    (n, d), y = X.shape, rng.standard_normal(len(X))
    marginal = 4 * X @ X.T + 0.09 * np.eye(n)
    gain = 4 * np.linalg.solve(marginal, X).T
    mean, covariance = gain @ y, 4 * (np.eye(d) - gain @ X)

    fit, new = rj.exact.linear(X, y, prior_std=2, noise_std=0.3), rng.standard_normal((4, d))
    assert fit.ok
    np.testing.assert_allclose(fit.mean, mean, atol=1e-12)
    np.testing.assert_allclose(fit.covariance, covariance, atol=1e-12)
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal(cov=marginal).logpdf(y))
    np.testing.assert_allclose(fit.predict(new).variance, np.diag(new @ covariance @ new.T) + 0.09)
    centred = np.asarray(fit.sample(jax.random.key(0), 20_000)) - mean
    assert_mean(centred, 0)
    assert_mean(centred[:, :, None] * centred[:, None], covariance)


def test_a_wide_prior_in_float32():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((6, 20)).astype("f4"), rng.standard_normal(6).astype("f4")
    mean, inverse = exact_ridge(X, y, 1e-8)
    fit = rj.exact.linear(X, y, prior_std=100, noise_std=0.01)
    np.testing.assert_allclose(fit.mean, mean, atol=1e-6)
    np.testing.assert_allclose(np.diag(fit.covariance), 1e-4 * np.diag(inverse), rtol=1e-5)
    # At a training row the prior's 1e4 must cancel down to the noise's 1e-4.
    np.testing.assert_allclose(fit.predict(X).epistemic_variance, 1e-4, rtol=1e-3)


def test_the_flat_prior_knows_nothing_outside_the_span():
    X = np.array([[1.0, 2, 0], [3, 1, 0], [1, 1, 0]])
    fit = rj.exact.linear(X, [1, 2, 2], prior_std=np.inf, noise_std=1)
    predictive = fit.predict([[1, 0, 0], [1, 0, 1]])
    np.testing.assert_allclose(predictive.variance, [1 + 6 / 30, np.inf])
    assert fit.log_evidence == -np.inf
    assert rj.metrics.nll(predictive, [0, 0]) == np.inf
    assert rj.metrics.coverage(predictive, [predictive.mean[0], 1e9]) == 1


@pytest.mark.slow
def test_results_of_vmap_equal_the_loop():
    rng = np.random.default_rng(0)
    X, y, new = (rng.standard_normal(shape) for shape in [(3, 4, 6), (4,), (5, 6)])
    priors = np.array([0.5, 2.0])

    def fit(X, prior_std):
        return rj.exact.linear(X, y, prior_std=prior_std, noise_std=0.5)

    batch = jax.jit(jax.vmap(jax.vmap(fit, (None, 0)), (0, None)))(X, priors)
    assert batch.sample(jax.random.key(0), 7).shape == (3, 2, 7, 6)
    for i, j in np.ndindex(3, 2):
        one = fit(X[i], priors[j])
        np.testing.assert_allclose(batch.covariance[i, j], one.covariance, atol=1e-12)
        np.testing.assert_allclose(batch.predict(new).scale[i, j], one.predict(new).scale)
        np.testing.assert_allclose(batch.predict(X[:, None]).loc[i, j], one.predict(X[i]).loc)


@jax.jit
def _summaries(X, y, prior_std, noise_std, new):
    fit = rj.exact.linear(X, y, prior_std=prior_std, noise_std=noise_std)
    return fit.log_evidence, fit.covariance, fit.predict(new)


@pytest.mark.slow
@pytest.mark.parametrize("design", hard_designs())
def test_gradients_at_any_design(design):
    rng, X = np.random.default_rng(0), hard_designs()[design]
    arguments = (X, rng.standard_normal(len(X)), 1.5, 0.6, rng.standard_normal((2, X.shape[1])))
    assert_gradients(_summaries, *arguments)
    if design.startswith(("plain", "repeated")):
        assert_gradients(_summaries, *arguments, order=2)


def test_bad_input():
    def fit(y=(1.0, 2.0), prior_std=1.0, noise_std=1.0):
        return rj.exact.linear(np.eye(2), y, prior_std=prior_std, noise_std=noise_std)

    for change, message in [
        ({"y": [[1], [2]]}, r"y must have shape \(2,\)"),
        ({"prior_std": 0}, "prior_std must be positive"),
        ({"noise_std": [1, 1]}, "noise_std must be a scalar"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(**change)
    with pytest.raises(ValueError, match=r"X must have shape \(rows, 2\)"):
        fit().predict([1, 2])
    assert jax.vmap(lambda s: fit(noise_std=s).ok)(np.array([1.0, -1.0])).tolist() == [True, False]


def test_a_rank_that_rounding_may_hide_is_flagged_and_adds_no_variance():
    X = np.array([[2e5, 2e5, 1], [3e5, 3e5, -1], [5e5, 5e5, 2], [4e5, 4e5, 0]], "f4")
    fit = rj.exact.linear(X, np.ones(4, "f4"), prior_std=1000, noise_std=0.5)
    np.testing.assert_allclose(fit.predict(X[:1]).variance, 0.293210, rtol=1e-4)
    assert not fit.status.ok
    assert "equal to within rounding" in fit.status.advice
    assert rj.exact.linear(X.astype("f8"), np.ones(4), prior_std=1000, noise_std=0.5).ok


def test_the_rows_of_a_wide_design_lie_in_its_span():
    X = 1e5 * np.random.default_rng(0).standard_normal((5, 9)).astype("f4")
    fit = rj.exact.linear(X, np.ones(5, "f4"), prior_std=1000, noise_std=0.5)
    # Each row alone settles its own prediction, so its leverage is 1.
    np.testing.assert_allclose(fit.predict(X).variance, 2 * 0.5**2, rtol=1e-5)
    assert fit.ok
