"""What a network's fit shares with all others: status, draws, saving and gradients."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean
from scipy import stats

import reliability_jax as rj
from reliability_jax import bnn

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((12, 2))
Y = X @ [1.0, -0.5] + 0.5 * RNG.standard_normal(12)
LINEAR = bnn.mlp(1, ()), bnn.Gaussian(0.5)
SHORT = {"chains": 2, "warmup": 20, "draws": 8, "epochs": 1}


def test_one_flag_judges_all_members_and_keeps_the_axes_of_vmap():
    def fit(rate):
        return bnn.ensemble(KEY, *LINEAR, X, Y, members=3, epochs=2, learning_rate=rate)

    fitted, info = jax.vmap(fit)(np.array([0.01, 1e9]))
    assert info.ok.shape == (2, 3)
    for status in (fitted, fitted.status, info.status):
        np.testing.assert_array_equal(status.ok, [True, False])
    assert fitted.status.advice.startswith("1 of 2 fits: Training diverged")
    assert fitted.predictive(KEY, X).mean.shape == (2, 12)
    draws = jax.tree.map(lambda leaf: leaf[0], fitted).posterior_draws(KEY, X, Y, 50)
    assert (draws.log_likelihood.shape, draws.sampled) == ((1, 3, 12), False)


@pytest.mark.parametrize("subset", ["all", "last_layer"])
def test_draws_from_an_exact_laplace_have_equal_weights(subset):
    exact = rj.exact.linear(np.c_[X, np.ones(12)], Y, prior_std=2, noise_std=0.5)
    params = {"output": {"kernel": exact.mean[:2, None], "bias": exact.mean[2:]}}
    options = {"params": params, "prior_std": 2.0, "tune_prior": False, "subset": subset}
    draws = bnn.laplace(KEY, *LINEAR, X, Y, **options)[0].posterior_draws(KEY, X, Y, 2000)
    kernel, bias = draws.params["output.kernel"][0, ..., 0], draws.params["output.bias"][0]
    errors = np.c_[kernel, bias] - exact.mean[None]
    assert_mean(errors[:, :, None] * errors[:, None], exact.covariance)
    wanted = stats.norm(np.asarray(kernel @ X.T + bias), 0.5).logpdf(Y)
    np.testing.assert_allclose(draws.log_likelihood[0], wanted, 1e-9, 1e-12)
    assert np.ptp(draws.log_weights) < 1e-9


@pytest.mark.parametrize("turned", [False, True])
def test_drawn_weights_of_a_square_last_layer_give_the_drawn_outputs(turned):
    def apply(params, state, x, *, key, train):
        return x @ (params.T if turned else params), state

    network, labels = bnn.Network(lambda key, x: (jnp.triu(jnp.ones((2, 2))), None), apply), Y > 0
    fitted, _ = bnn.laplace(KEY, network, bnn.Categorical(), X, labels, epochs=0)
    draws = fitted.posterior_draws(KEY, X, labels, 3)
    logits = jax.vmap(lambda w: apply(w, None, X, key=None, train=False)[0])(draws.params[""][0])
    np.testing.assert_allclose(
        draws.log_likelihood[0], rj.Categorical(logits=logits).log_prob(labels)
    )


def test_mean_field_draws_are_weighed_by_their_density():
    fitted, _ = bnn.vi(KEY, *LINEAR, X, Y, epochs=0, first_std=0.3)
    draws = fitted.posterior_draws(KEY, X, Y, 5)
    wanted = np.sum(draws.log_likelihood[0], axis=1)
    for name, centre in fitted.params["output"].items():
        drawn = np.reshape(draws.params[f"output.{name}"], (5, -1))
        wanted += np.sum(
            stats.norm.logpdf(drawn) - stats.norm(centre.ravel(), 0.3).logpdf(drawn), 1
        )
    assert np.ptp(draws.log_weights[0] - wanted) < 1e-9


@pytest.mark.slow
def test_chains_stay_apart_and_tempered_ones_are_weighed():
    options = SHORT | {"thin": 1, "step_size": 0.01, "temperature": 2.0}
    fitted, info = bnn.sgmcmc(KEY, *LINEAR, X, Y, **options)
    draws = fitted.posterior_draws(KEY, X, Y, 100)
    np.testing.assert_array_equal(
        draws.params["output.bias"][1], fitted.params["output"]["bias"][8:]
    )
    squares = sum(np.sum(w.reshape(2, 8, -1) ** 2, -1) for w in draws.params.values())
    assert np.ptp(draws.log_weights - (draws.log_likelihood.sum(-1) - squares / 2) / 2) < 1e-9
    assert draws.sampled
    assert (info.ok.shape, info.status.ok.shape, fitted.ok.shape) == ((2,), (), ())


@pytest.mark.slow
def test_the_code_comes_back_only_if_it_is_the_same():
    def network(**changes):
        return bnn.mlp(1, **{"hidden": [3], "dropout": 0.2} | changes)

    fitted, _ = jax.vmap(
        lambda rate: bnn.dropout(KEY, network(dropout=rate), LINEAR[1], X, Y, epochs=1)
    )(np.array([0.1, 0.3]))
    bare = fitted._without_code()
    assert sorted(bare.params)[0] == "hidden_0.bias"
    again = bare._with_code([LINEAR[1], network()])
    np.testing.assert_array_equal(again.predict(KEY, X).mean, fitted.predict(KEY, X).mean)
    for like, message in [
        ([LINEAR[1]], "0 network"),
        ([network(hidden=[4]), LINEAR[1]], r"'hidden_0.bias' was of shape \(3,\), but is of shape"),
        ([network(hidden=[3, 3]), LINEAR[1]], "'hidden_1.bias' was absent"),
        ([network(activation=jnp.tanh), LINEAR[1]], "differs in its outputs"),
        ([network(), bnn.Gaussian(0.6)], "'noise_std' was 0.5, but is 0.6"),
        ([network(), bnn.Gaussian()], "'noise_std'"),
        ([network(), bnn.Categorical()], "was Gaussian, not Categorical"),
    ]:
        with pytest.raises(rj.InputError, match=message):
            bare._with_code(like)


def laplace_results(likelihood, y, options, first, last, x, scale):
    """With more weights than rows, and inputs that repeat an eigenvalue of the curvature."""
    hidden = {"kernel": first, "bias": jnp.zeros(len(last))}
    params = {"hidden_0": hidden, "output": {"kernel": last, "bias": jnp.zeros(last.shape[1])}}
    network = bnn.mlp(last.shape[1], [len(last)], activation=jnp.tanh)
    if not options.get("tune_prior", True):
        options = options | {"prior_std": scale}
    y = scale * y if y.dtype == float else y
    fitted, _ = bnn.laplace(KEY, network, likelihood(scale), x, y, params=params, **options)
    predictive = fitted.predict(KEY, X[:2], draws=3)
    parts = predictive.probs.ravel() if predictive.class_count else predictive.variance
    return jnp.append(parts, fitted.log_evidence)


@pytest.mark.parametrize(
    ("likelihood", "outputs", "options"),
    [
        (bnn.Gaussian, 1, {"subset": "all", "tune_prior": False}),
        (lambda _: bnn.Gaussian(), 1, {}),
        (lambda _: bnn.Categorical(), 3, {"curvature": "kronecker"}),
        pytest.param(lambda _: bnn.Categorical(), 3, {"subset": "all"}, marks=pytest.mark.slow),
        pytest.param(bnn.Heteroscedastic, 2, {"curvature": "diagonal"}, marks=pytest.mark.slow),
    ],
)
def test_laplace_on_given_weights_against_finite_differences(likelihood, outputs, options):  # COR-1
    x, y = np.r_[np.eye(2), -np.eye(2)], np.array([0, 1, 2, 0]) if outputs == 3 else Y[:4]
    fn = partial(laplace_results, likelihood, y, options)
    assert_gradients(fn, np.eye(2, 4), np.full((4, outputs), 0.5), x, 0.7)


@pytest.mark.slow
def test_laplace_has_the_exact_slope_in_float32_and_refuses_a_second():
    def variance(noise_std, exact=False):
        if exact:
            design = np.c_[X, np.ones(12)]
            fit = rj.exact.linear(design, Y, prior_std=1.0, noise_std=noise_std)
            return fit.predict(design[:1]).epistemic_variance[0]
        problem = LINEAR[0], bnn.Gaussian(noise_std), np.float32(X), np.float32(Y)
        fitted, _ = bnn.laplace(KEY, *problem, epochs=0, tune_prior=False)
        return rj.uncertainty(fitted.predict(KEY, np.float32(X[:1]))).epistemic[0]

    np.testing.assert_allclose(jax.grad(variance)(0.5), jax.grad(variance)(0.5, True), 1e-4)
    with pytest.raises(TypeError, match="no derivative"):
        jax.grad(jax.grad(variance))(0.5)


@pytest.mark.parametrize(
    "method",
    [
        bnn.single,
        bnn.ensemble,
        bnn.dropout,
        bnn.vi,
        bnn.laplace,
        partial(bnn.sgmcmc, **SHORT),
        partial(bnn.mcmc, **SHORT),
    ],
)
def test_training_refuses_a_gradient(method):  # COR-1
    def mean(prior_std):
        problem = bnn.mlp(1, (), input_dropout=0.1), LINEAR[1], X, Y
        return (
            method(KEY, *problem, epochs=1, prior_std=prior_std)[0].params["output"]["bias"].sum()
        )

    with pytest.raises(TypeError, match="stop_gradient"):
        jax.eval_shape(jax.grad(mean), 1.0)


def test_a_stopped_fit_keeps_its_gradient_in_new_inputs():
    def mean(scale, new):
        fitted = jax.lax.stop_gradient(bnn.single(KEY, *LINEAR, X, scale * Y, epochs=1)[0])
        return fitted.predict(KEY, new).mean[0], fitted.params["output"]["kernel"]

    (in_scale, in_new), kernel = jax.grad(mean, (0, 1), has_aux=True)(1.0, X[:1])
    assert in_scale == 0
    np.testing.assert_allclose(in_new, kernel[0].T)


@pytest.mark.slow
def test_dropout_is_judged_by_what_keys_do():  # COR-3
    plain = LINEAR[0]

    def apply(params, state, x, **options):
        return plain.apply(
            params, state, x @ jax.random.normal(jax.random.key(1), (2, 2)), **options
        )

    problem = bnn.Network(plain.init, jax.jit(apply, static_argnames="train")), LINEAR[1], X, Y
    fitted, _ = bnn.dropout(KEY, *problem, epochs=1)
    assert not fitted.ok
    assert "Every key gives the same" in fitted.status.advice
    with pytest.raises(ValueError, match="all be the same"):
        bnn.ensemble(KEY, *problem, params=plain.init(KEY, X)[0])

    def ok(rate):
        return bnn.dropout(KEY, bnn.mlp(1, [8], dropout=rate), *problem[1:], epochs=1)[0].ok

    np.testing.assert_array_equal(jax.vmap(ok)(np.array([0, 0.005])), [False, True])


@pytest.mark.slow
def test_a_jit_round_the_network_does_not_hide_its_last_layer():
    plain = bnn.mlp(1, [1, 1], activation=jnp.tanh)
    jitted = bnn.Network(plain.init, jax.jit(plain.apply, static_argnames="train"))
    fits = [bnn.laplace(KEY, each, LINEAR[1], X, Y, epochs=0)[0] for each in (plain, jitted)]
    np.testing.assert_allclose(fits[0].log_evidence, fits[1].log_evidence, 1e-12)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (bnn.mcmc, {"warmup": 0}, "warmup must be"),
        (bnn.mcmc, {"max_depth": 5}, "max_depth is for"),
        (bnn.mcmc, {"batch_size": 4}, "batch_size is for training"),
        (bnn.sgmcmc, {"batch_size": 4, "learning_rate": 0.1}, "learning_rate is for training"),
        (bnn.laplace, {"validation": (X, Y), "tune_prior": False}, "validation is for training"),
        (bnn.laplace, {"tune_prior": "validation"}, "needs validation="),
        (bnn.laplace, {"tune_prior": "held_out"}, "tune_prior must be"),
        (bnn.laplace, {"subset": "all", "rank": 5}, "rank is for"),
        (bnn.laplace, {"curvature": "low_rank"}, "for the subset 'last_layer'"),
        (bnn.laplace, {"prior_std": 2.0}, "tune_prior=False"),
        (bnn.laplace, {"subset": "all", "last_layer": "output"}, "last_layer is for"),
    ],
)
def test_an_argument_that_would_do_nothing_is_refused(method, options, message):  # COR-4
    with pytest.raises(rj.InputError, match=message):
        method(KEY, *LINEAR, X, Y, params=LINEAR[0].init(KEY, X)[0], **options)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_nuts_thins_if_asked():  # COR-4
    every, thinned = (
        bnn.mcmc(KEY, *LINEAR, X, Y, method="nuts", **SHORT | own)[0].params["output"]["bias"]
        for own in ({"draws": 16}, {"thin": 2})
    )
    np.testing.assert_allclose(thinned, every[1::2])
