import chex
import jax
import numpy as np
import optax
import pytest
from oracles import assert_mean
from scipy import signal

import reliability_jax as rj
from reliability_jax import bnn
from reliability_jax._numerics import memory

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (400, 1)).astype(np.float32)
Y = (np.sin(2 * X[:, 0]) + np.where(X[:, 0] > 0, 0.5, 0.1) * RNG.standard_normal(400)).astype(
    np.float32
)


@pytest.mark.slow
def test_members_differ_from_one_start_and_a_key_repeats_them():
    network = bnn.mlp(1, [8])
    options = {"params": network.init(KEY, X)[0], "members": 4, "epochs": 2}
    first, again = (
        bnn.ensemble(KEY, network, bnn.Gaussian(), X, Y, **options)[0] for _ in range(2)
    )
    means = first.predict(KEY, X[:1]).members.mean
    assert len(np.unique(means)) == 4
    assert means.dtype == np.float32
    np.testing.assert_array_equal(again.predict(KEY, X[:1]).members.mean, means)


@pytest.mark.slow
def test_an_ensemble_learns_the_noise_and_doubts_far_away():
    fitted, _ = bnn.ensemble(KEY, bnn.mlp(2), bnn.Heteroscedastic(), X, Y, epochs=200)
    parts = rj.uncertainty(fitted.predict(KEY, np.float32([[-1], [1], [8]])))
    # About 40 rows inform each place, and so give a standard deviation to 11%.
    np.testing.assert_allclose(parts.aleatoric[:2] ** 0.5, [0.1, 0.5], 0.4)
    assert parts.epistemic[2] > 10 * parts.epistemic[:2].max()


@pytest.mark.slow
def test_a_bad_rate_fails_only_its_own_cell_in_one_program():
    @jax.jit
    @jax.vmap
    @chex.assert_max_traces(1)
    def fit(rate, dropout):
        network = bnn.mlp(1, [8], dropout=dropout)
        return bnn.dropout(
            KEY, network, bnn.Gaussian(0.3), X, Y, optimizer=optax.sgd(rate), epochs=5
        )

    fit(np.float32([0.01, 0.02]), np.float32([0.1, 0.1]))
    fitted, info = fit(np.float32([0.01, 50]), np.float32([0.2, 0.2]))
    np.testing.assert_array_equal(info.ok, [[True], [False]])
    np.testing.assert_array_equal(np.isnan(fitted.predict(KEY, X[:1]).mean), ~info.ok)
    assert "diverged" in rj.infer.summary(info)


@pytest.mark.slow
def test_early_stopping_keeps_the_best_epoch():
    options = {"validation": (X[10:], Y[10:]), "patience": 20, "epochs": 2000, "members": 3}
    fitted, info = bnn.ensemble(KEY, bnn.mlp(1), bnn.Gaussian(), X[:10], Y[:10], **options)
    scores = rj.metrics.nll(fitted.predict(KEY, X[10:]).members, Y[10:])
    np.testing.assert_allclose(scores, np.nanmin(info.validation_losses, axis=1), 1e-5)
    np.testing.assert_array_equal(info.epochs, np.nanargmin(info.validation_losses, axis=1) + 1)
    np.testing.assert_array_equal(np.isfinite(info.losses).sum(1), info.epochs + 20)


@pytest.mark.slow
def test_every_row_is_seen_in_each_epoch_and_the_hook_can_soften_labels():
    seen = []

    def soften(key, x, y, outputs_fn):
        jax.debug.callback(lambda rows: seen.extend(rows[:, 0].tolist()), x)
        assert outputs_fn(x).shape == (4, 2)
        return 0 * x, 0.1 + 0.8 * jax.nn.one_hot(y, 2)

    problem = bnn.mlp(2, ()), bnn.Categorical(), np.arange(10.0)[:, None], np.ones(10, int)
    options = {"batch_size": 4, "epochs": 200, "learning_rate": 0.1, "prior_std": 1e3}
    fitted, _ = bnn.single(KEY, *problem, transform=soften, **options)
    np.testing.assert_allclose(fitted.predict(KEY, [[0.0]]).probs, [[0.1, 0.9]], 1e-4)
    epochs = np.reshape(seen, (200, 12))
    assert (np.sort(epochs[:, :10]) == np.arange(10)).all()
    assert_mean(epochs, 4.5)


@pytest.mark.slow
def test_dropout_has_the_variance_of_its_masks_whatever_the_chunks(monkeypatch):
    network = bnn.mlp(1, [7], dropout=0.3)
    params, _ = network.init(KEY, X)
    fitted, _ = bnn.dropout(KEY, network, bnn.Gaussian(1.0), X, Y, params=params)
    hidden, last = params["hidden_0"], params["output"]["kernel"]
    terms = np.maximum(X[:5] @ hidden["kernel"] + hidden["bias"][None], 0) * last.T
    whole = fitted.predict(KEY, X[:5], draws=4001)
    errors = whole.members.mean - terms.sum(1)[None]
    assert_mean(
        np.stack([errors, errors**2], 1), np.outer([0, 0.3 / 0.7], np.sum(terms**2, axis=1))
    )
    monkeypatch.setattr(memory, "_LARGEST_BATCH", 3)
    chunked = fitted.predict(KEY, X[:5], draws=4001, collapse=True)
    np.testing.assert_allclose([chunked.mean, chunked.variance], [whole.mean, whole.variance], 1e-4)


@pytest.mark.slow
def test_a_cnn_against_scipy_through_its_taps():
    network, images, seen = bnn.cnn(3, [2], [4]), RNG.standard_normal((2, 5, 6)), {}
    params, _ = network.init(KEY, images)
    network.apply(params, None, images, key=None, train=False, tap=seen.setdefault)
    kernel, bias = params["conv_0"]["kernel"][:, :, 0, 1], params["conv_0"]["bias"][1]
    active = np.maximum(signal.correlate2d(images[0], kernel, "same") + bias, 0)
    np.testing.assert_allclose(
        seen["conv_0"][0, ..., 1], active[:4].reshape(2, 2, 3, 2).mean((1, 3))
    )
    out, _ = network.apply(params, None, images, key=None, train=False, tap=lambda _, h: 0 * h)
    assert list(seen) == ["input", "conv_0", "hidden_0"]
    assert not out.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(np.arange(400)[:, None] == 7, np.nan, X)}, r"x must be finite.*\[7, 0\]"),
        ({"y": np.where(np.arange(400) == 9, np.inf, Y)}, r"y must be finite.*\[9\]"),
        ({"y": Y[:, None]}, r"\(400, 1\), and y has shape \(400, 1\)"),
        ({"y": Y[1:]}, r"y has shape \(399,\)"),
        ({"likelihood": bnn.Heteroscedastic()}, "needs 2 output"),
        ({"network": bnn.mlp(3), "likelihood": bnn.Categorical()}, "labels"),
        ({"validation": (X, Y * np.nan)}, "y of validation must be finite"),
        ({"patience": 3}, "needs validation"),
        ({"network": bnn.mlp(1)}, "no dropout"),
    ],
)
def test_refusals(change, message):
    arguments = {"network": bnn.mlp(1, dropout=0.1), "likelihood": bnn.Gaussian(), "x": X, "y": Y}
    with pytest.raises(ValueError, match=message):
        bnn.dropout(KEY, **arguments | change)


def test_members_that_nothing_sets_apart_are_refused():  # INF-6
    network = bnn.mlp(1, [8])
    with pytest.raises(ValueError, match="all be the same"):
        bnn.ensemble(KEY, network, bnn.Gaussian(), X[:50], Y[:50], params=network.init(KEY, X)[0])


def test_traced_validation_rows_that_are_nan_fail_the_fit():
    @jax.jit
    def ok(held_out):
        options = {"validation": (X[:2], held_out), "epochs": 1}
        return bnn.single(KEY, bnn.mlp(1, ()), bnn.Gaussian(), X, Y, **options)[1].ok

    assert ok(Y[:2])
    assert not ok(np.float32([0, np.nan]))


@pytest.mark.slow
def test_a_chain_that_runs_off_but_stays_finite_is_flagged():
    problem = KEY, bnn.mlp(2, ()), bnn.Categorical(), X, (Y > 0).astype(int)
    # The prior alone multiplies the weights by more than 1 at each step of this size.
    for step_size, ok in [(None, True), (5.0, False)]:
        options = {"method": "sgld", "step_size": step_size, "warmup": 2, "draws": 8, "thin": 1}
        fitted, info = bnn.sgmcmc(*problem, **options)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted.params))
        np.testing.assert_array_equal(info.problems["diverged"], not ok)


def test_rows_of_another_width_are_refused_by_name():
    x, y = np.ones((4, 3)), np.ones(4)
    problem = KEY, bnn.mlp(1, ()), bnn.Gaussian(1.0), x, y
    with pytest.raises(rj.InputError, match=r"validation have the shape \(2,\), .* had \(3,\)"):
        bnn.single(*problem, validation=(x[:, :2], y))
    fitted, _ = bnn.single(*problem, epochs=0)
    for call in (fitted.outputs, fitted.features, lambda x: fitted.predict(KEY, x)):
        with pytest.raises(rj.InputError, match=r"x have the shape \(2,\)"):
            call(x[:, :2])
