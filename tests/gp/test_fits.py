from functools import partial

import jax
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer

import reliability_jax as rj
from reliability_jax import gp
from reliability_jax.gp import _latent

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, NEW = RNG.standard_normal((40, 2)), RNG.standard_normal((5, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + 0.2 * RNG.standard_normal(40)
LABELS = (Y + RNG.standard_normal(40) / 2 > 0.5).astype(int)
KERNEL, PEER = gp.Matern52([1.0, 2.0], amplitude=1.5), 2.25 * peer.Matern([1.0, 2.0], nu=2.5)
# The peer's parameters are the logarithms of variances and length scales.
TO_PEER = np.array([0.5, 1, 1, 0.5])


def kernel_at(logs):
    return gp.Matern52(jax.numpy.exp(logs[1:3]), amplitude=jax.numpy.exp(logs[0]))


def test_repeated_inputs_keep_the_evidence_and_its_gradients_finite():
    x, y = np.array([[0.0, 0], [0, 0], [3, 4]]), [1, 0.5, -1]

    def evidence(length, x):
        return gp.condition(gp.Matern32(length), x, y, noise_std=0.1**0.5).log_evidence

    value, (slope, in_x) = jax.value_and_grad(evidence, (0, 1))(5.0, x)
    found = gp.Matern32(5)(x)[0, 2], value, slope
    np.testing.assert_allclose(found, [0.483358, -3.835190, -0.175405], atol=1e-6)
    assert np.isfinite(in_x).all()


def test_almost_no_noise_fits_or_asks_for_jitter():
    x, y = np.array([0.0, 0, 1]), np.array([1.0, 1, 2])
    fit = gp.condition(gp.RBF(), x, y, noise_std=1e-5)
    predictive = fit.predict([0.5, 0.0])
    np.testing.assert_allclose(predictive.mean[0], 1.6480, atol=1e-4)
    np.testing.assert_allclose(predictive.epistemic_variance, [0.0305, 0], atol=1e-4)
    assert np.isfinite(fit.sample(KEY, [0.0, 0.0, 0.5], 10)).all()
    single = np.float32(x), np.float32(y)
    assert "jitter" in rj.infer.summary(gp.condition(gp.RBF(), *single, noise_std=1e-5))
    mended = gp.condition(gp.RBF(), *single, noise_std=1e-5, jitter=1e-5)
    np.testing.assert_allclose(mended.predict([0.5]).mean, [1.6480], atol=1e-3)


def test_regression_against_scikit_learn():
    wanted = GaussianProcessRegressor(PEER + peer.WhiteKernel(0.04), alpha=0, optimizer=None)
    mean, covariance = wanted.fit(X, Y - 1).predict(NEW, return_cov=True)

    def fit(logs):
        return gp.condition(kernel_at(logs), X, Y, noise_std=jax.numpy.exp(logs[3]), prior_mean=1)

    logs = wanted.kernel_.theta * TO_PEER
    value, slopes = jax.value_and_grad(lambda logs: fit(logs).log_evidence)(logs)
    peer_value, peer_slopes = wanted.log_marginal_likelihood(wanted.kernel_.theta, True)
    np.testing.assert_allclose([value, *slopes * TO_PEER], [peer_value, *peer_slopes], 1e-9)
    predictive, latent = fit(logs).predict(NEW), covariance - 0.04 * np.eye(5)
    np.testing.assert_allclose(
        [predictive.mean - 1, predictive.variance], [mean, np.diag(covariance)]
    )
    np.testing.assert_allclose(fit(logs).covariance(NEW), latent, atol=1e-12)
    draws = fit(logs).sample(KEY, NEW, 20_000) - 1 - mean[None]
    assert_mean(draws[:, :, None] * draws[:, None], latent)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_leave_one_out_against_refitting(jitter):
    fit = partial(gp.condition, KERNEL, noise_std=0.2, jitter=jitter)
    rest = np.array([np.delete(np.arange(40), i) for i in range(40)])
    refitted, found = jax.vmap(fit)(X[rest], Y[rest]).predict(X), fit(X, Y).loo()
    np.testing.assert_allclose(found.variance, np.diag(refitted.variance), 1e-9)
    np.testing.assert_allclose(found.mean, np.diag(refitted.mean), 1e-9)
    np.testing.assert_allclose(found.epistemic_variance, np.diag(refitted.epistemic_variance), 1e-9)


@pytest.mark.slow
def test_inducing_points_against_the_dense_bound_in_uneven_chunks(monkeypatch):
    monkeypatch.setattr(_latent, "_CHUNK_VALUES", 7 * 3)
    points = np.asarray(gp.inducing_points(KERNEL, X, 7))
    fit = gp.condition(KERNEL, X, Y, noise_std=0.2, inducing=points)
    both = np.r_[X, NEW]
    low_rank = PEER(both, points) @ np.linalg.solve(PEER(points), PEER(points, both))
    noisy, cross = low_rank[:40, :40] + 0.04 * np.eye(40), low_rank[40:, :40]
    lost = np.trace(PEER(X) - low_rank[:40, :40]) / 0.08
    np.testing.assert_allclose(
        fit.log_evidence, stats.multivariate_normal(cov=noisy).logpdf(Y) - lost
    )
    np.testing.assert_allclose(fit.predict(NEW).mean, cross @ np.linalg.solve(noisy, Y))
    variance = np.diag(PEER(NEW) - cross @ np.linalg.solve(noisy, cross.T))
    np.testing.assert_allclose(fit.predict(NEW).epistemic_variance, variance)
    conditional = PEER(X) - PEER(X, points[:6]) @ np.linalg.solve(
        PEER(points[:6]), PEER(points[:6], X)
    )
    np.testing.assert_array_equal(points[6], X[np.diag(conditional).argmax()])
    assert_gradients(
        lambda z: gp.condition(KERNEL, X, Y, noise_std=0.2, inducing=z).log_evidence, points
    )


def test_chosen_points_have_the_derivative_of_their_rows():
    assert_gradients(lambda x: gp.inducing_points(KERNEL, x, 3), X)


def dense_sine(rows, noise_std, dtype):
    """Inputs, targets, and inducing points that lie far closer together than they need to."""
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, rows)
    arrays = x, np.sin(x) + noise_std * rng.standard_normal(rows), np.linspace(0, 10, 50)
    return [array.astype(dtype) for array in arrays]


@pytest.mark.slow
def test_many_precise_rows_keep_their_digits_in_float32():
    def fit(dtype, noise_std):
        x, y, points = dense_sine(100_000, noise_std, dtype)
        return gp.condition(gp.RBF(2.0), x, y, noise_std=noise_std, inducing=points)

    narrow, new = fit(np.float32, 0.03), np.linspace(0, 10, 20)
    assert narrow.ok
    # Features that are whitened down to a slack of some eps are good to its root.
    wanted, within = fit(np.float64, 0.03).predict(new), 5 * np.finfo(np.float32).eps ** 0.5
    np.testing.assert_allclose(narrow.predict(new).mean, wanted.mean, atol=within)
    assert "float64" in rj.infer.summary(fit(np.float32, 0.001))


@pytest.mark.slow
def test_crowded_inducing_points_have_the_gradient_of_the_exact_evidence():
    x, y, points = dense_sine(1000, 0.03, float)

    def evidence(scales, inducing):
        kernel = gp.RBF(scales[0], amplitude=scales[1])
        return gp.condition(kernel, x, y, noise_std=0.03, inducing=inducing).log_evidence

    slopes = partial(jax.grad(evidence), np.array([1.5, 0.9]))
    np.testing.assert_allclose(slopes(points), slopes(None), 1e-2)


@pytest.mark.slow
def test_classes_that_float32_cannot_resolve_are_flagged():
    kernel, far = gp.Linear() + gp.Constant(), 10 * X + 1000
    assert gp.classify(kernel, far, LABELS).ok
    assert not gp.classify(kernel, np.float32(far), LABELS).ok


@pytest.mark.slow
def test_choosing_for_classes_refuses_what_it_cannot_do():
    choose = partial(gp.by_evidence, gp.RBF(), y=LABELS, classes=2)
    with pytest.raises(TypeError, match="no derivative for classes"):
        jax.grad(lambda scale: choose(scale * X).kernel.length_scale)(1.0)
    for option in ({"prior_mean": -3.0}, {"jitter": 0.1}):
        with pytest.raises(ValueError, match="are for regression"):
            choose(X, **option)


@pytest.mark.slow
def test_classification_against_scikit_learn():
    wanted = GaussianProcessClassifier(PEER, optimizer=None).fit(X, LABELS)
    theta = wanted.kernel_.theta
    evidence = jax.value_and_grad(lambda logs: gp.classify(kernel_at(logs), X, LABELS).log_evidence)
    value, slopes = evidence(theta * TO_PEER[:3])
    peer_value, peer_slopes = wanted.log_marginal_likelihood(theta, True)
    np.testing.assert_allclose([value, *slopes * TO_PEER[:3]], [peer_value, *peer_slopes], 1e-6)
    latents = zip(*wanted.latent_mean_and_variance(NEW), strict=True)
    probs = [stats.norm(mean, variance**0.5).expect(special.expit) for mean, variance in latents]
    np.testing.assert_allclose(gp.classify(KERNEL, X, LABELS).predict(NEW).probs[:, 1], probs, 1e-6)


def test_many_classes_against_scikit_learn():
    labels = np.digitize(Y, [0, 1])
    wanted = GaussianProcessClassifier(PEER, optimizer=None).fit(X, labels)
    fit = gp.classify(KERNEL, X, labels, classes=3)
    np.testing.assert_allclose(fit.log_evidence, 3 * wanted.log_marginal_likelihood(), 1e-7)
    # The peer approximates the sigmoid by five error functions.
    np.testing.assert_allclose(fit.predict(NEW).probs, wanted.predict_proba(NEW), atol=1e-3)


@pytest.mark.slow
def test_choosing_by_evidence_against_scikit_learn():
    wanted = GaussianProcessRegressor(PEER + peer.WhiteKernel(0.04), alpha=0).fit(X, Y)
    fit = gp.by_evidence(KERNEL, X, Y, noise_std=0.2, hyperprior_std=np.inf)
    np.testing.assert_allclose(fit.log_evidence, wanted.log_marginal_likelihood(), atol=1e-4)
    assert fit.ok
    held = peer.ConstantKernel(2.25, "fixed") * peer.RBF()
    wanted = GaussianProcessClassifier(held).fit(X, LABELS)
    options = {"classes": 2, "fixed": "amplitude", "hyperprior_std": np.inf}
    fit = gp.by_evidence(gp.RBF(amplitude=1.5), X, LABELS, **options)
    np.testing.assert_allclose(fit.log_evidence, wanted.log_marginal_likelihood(), atol=1e-4)
    assert fit.kernel.amplitude == 1.5


@pytest.mark.slow
def test_the_optimum_differentiates_implicitly():
    noise = jax.jit(
        jax.value_and_grad(
            lambda y: gp.by_evidence(gp.RBF(), X, y, noise_std=0.2, tolerance=0).noise_std
        )
    )
    # A search by values finds the optimum to sqrt(eps), so the step must be far larger than that.
    move = 1e-3 * np.cos(np.arange(40))
    np.testing.assert_allclose(
        noise(Y)[1] @ move, (noise(Y + move)[0] - noise(Y - move)[0]) / 2, 1e-3
    )


def test_bad_input():
    with pytest.raises(ValueError, match=r"\(40, 2\).*\(39,\)"):
        gp.condition(KERNEL, X, Y[1:], noise_std=1)
    with pytest.raises(ValueError, match="inducing="):
        gp.condition(KERNEL, np.zeros(20_001), np.zeros(20_001), noise_std=1)
    with pytest.raises(ValueError, match=r"fixed names \['period'\]"):
        gp.by_evidence(KERNEL, X, Y, noise_std=1, fixed="period")
    fits = jax.vmap(lambda std: gp.condition(KERNEL, X, Y, noise_std=std))(np.array([1.0, -1.0]))
    np.testing.assert_array_equal(np.isnan(fits.predict(NEW).mean[:, 0]), ~fits.ok)
    assert rj.infer.summary(fits).startswith("1 of 2 fits: The result is not finite")


@rj.pytree
class Exponential(gp.Kernel):
    length_scale: float = 2.0

    def matrix(self, a, b):
        return jax.numpy.exp(-abs(a[:, None] - b[None]).sum(-1) / self.length_scale)


@pytest.mark.slow
def test_a_kernel_of_your_own_works_as_the_built_in_one():
    x, new = X[:, 0], NEW[:, 0]

    def results(kernel):
        points = gp.inducing_points(kernel, x, 5)
        fits = [
            gp.condition(kernel * gp.RBF() + kernel, x, Y, noise_std=0.2, inducing=points),
            gp.classify(kernel, x, LABELS),
            gp.by_evidence(
                kernel, x, Y, noise_std=0.5, fixed=vars(kernel).keys() - {"length_scale"}
            ),
        ]
        assert all(fit.status.ok for fit in fits)
        return [(fit.log_evidence, *fit.predictive(KEY, new).log_prob(LABELS[:5])) for fit in fits]

    np.testing.assert_allclose(Exponential()(x), peer.Matern(2, nu=0.5)(x[:, None]), 1e-12)
    np.testing.assert_allclose(results(Exponential()), results(gp.Matern12(2.0)), 1e-5)


@pytest.mark.slow
def test_a_faulty_kernel_is_named():
    def kernel(**methods):
        return rj.pytree(type("Mine", (Exponential,), methods))()

    with pytest.raises(rj.MissingMethod, match="`matrix`"):
        kernel(matrix=gp.Kernel.matrix)(X)
    with pytest.raises(rj.InputError, match=r"Mine.matrix must give shape \(40, 40\)"):
        gp.condition(kernel(matrix=lambda self, a, b: a[:, :1]) + KERNEL, X, Y, noise_std=1)

    def rooted(self, a, b):
        return jax.numpy.exp(-jax.numpy.sqrt(((a - b.T) / self.length_scale) ** 2))

    fit = gp.by_evidence(kernel(matrix=rooted), X[:, 0], Y, noise_std=1.0)
    assert "gradient is not finite" in fit.status.advice


@pytest.mark.slow
def test_drawn_functions_differentiate_where_eigenvalues_repeat():
    def drawn(scales):
        fit = gp.condition(gp.RBF(scales[0], amplitude=scales[1]), X[:5], Y[:5], noise_std=0.2)
        return fit.sample(KEY, np.r_[NEW[:2], [[50, 0], [0, 50]]], 2)

    assert_gradients(drawn, [1.0, 1.5])
    with pytest.raises(TypeError, match="no derivative"):
        jax.hessian(lambda scales: drawn(scales).sum())(np.array([1.0, 1.5]))


@pytest.mark.slow
def test_classification_has_second_derivatives():
    def evidence(scales):
        return gp.classify(gp.RBF(scales[0], amplitude=scales[1]), X[:9], LABELS[:9]).log_evidence

    assert_gradients(evidence, [1.0, 2.0], order=2)


@pytest.mark.parametrize("inducing", [None, X[:3]])
def test_weighed_draws_have_the_exact_posterior_mean(inducing):
    fit = partial(gp.condition, KERNEL, X[:5], Y[:5], noise_std=1.0)
    draws = fit(inducing=inducing).posterior_draws(KEY, X[:5], Y[:5], 20_000)
    f = np.asarray(draws.params["f"][0])
    np.testing.assert_allclose(draws.log_likelihood[0], stats.norm(f).logpdf(Y[:5]))
    weights = np.ones(len(f)) if inducing is None else special.softmax(draws.log_weights[0])
    assert_mean(weights[:, None] * (f - np.asarray(fit().predict(X[:5]).mean)), 0)


@pytest.mark.slow
def test_an_accelerator_takes_the_classes_together_to_the_same_end(monkeypatch):
    x = np.random.default_rng(0).standard_normal((20, 2))

    def slopes(scale):
        fit = rj.gp.classify(rj.gp.RBF(scale), x, np.arange(20) % 3, classes=3)
        return fit.log_evidence + fit.predict(x).log_probs[0, 0]

    wanted = jax.value_and_grad(slopes)(1.0)
    monkeypatch.setattr("reliability_jax.gp._classification.on_cpu", lambda: False)
    with jax.default_device(jax.devices()[0]):  # which makes jit trace again
        assert "f64[3,20,20] = cholesky" in str(jax.make_jaxpr(slopes)(1.0))
        np.testing.assert_allclose(jax.value_and_grad(slopes)(1.0), wanted, 1e-9)
