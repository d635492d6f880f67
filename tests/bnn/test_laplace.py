import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from oracles import assert_mean

import reliability_jax as rj
from reliability_jax import bnn
from reliability_jax._numerics import memory

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, LABELS = RNG.standard_normal((11, 2)), RNG.integers(3, size=11)


def dense_jacobians(network, params, x, last_only):
    """`(rows, outputs, weights)`, with a last layer's bias after its matrix."""
    slopes = jax.jacobian(lambda p: network.apply(p, None, x, key=None, train=False)[0])(params)
    leaves = (
        [slopes["output"][k] for k in ("kernel", "bias")] if last_only else jax.tree.leaves(slopes)
    )
    return np.concatenate([leaf.reshape(*leaf.shape[:2], -1) for leaf in leaves], axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subset", "curvature"),
    [("all", "full"), ("all", "diagonal")]
    + [("last_layer", c) for c in ("full", "kronecker", "diagonal")],
)
def test_classes_against_dense_matrices(subset, curvature, monkeypatch):
    monkeypatch.setattr(memory, "_LARGEST_BATCH", 4)
    # As many hidden units as classes, so that the matrix's shape does not show its orientation.
    network = bnn.mlp(3, [3], activation=jnp.tanh)
    params, _ = network.init(KEY, X)
    options = {"subset": subset, "curvature": curvature, "params": params, "tune_prior": False}
    fitted, info = bnn.laplace(KEY, network, bnn.Categorical(), X, LABELS, prior_std=0.5, **options)

    logs = np.asarray(jax.nn.log_softmax(network.apply(params, None, X, key=None, train=False)[0]))
    J, p = dense_jacobians(network, params, X, subset != "all"), np.exp(logs)
    fisher = p[:, :, None] * (np.eye(3) - p[:, None])
    G = np.einsum("nki,nkl,nlj->ij", J, fisher, J)
    if curvature == "kronecker":
        G = np.kron(J[:, 0, ::3].T @ J[:, 0, ::3], fisher.mean(0))
    G = np.diag(np.diag(G)) if curvature == "diagonal" else G
    square = np.sum(ravel_pytree(params if subset == "all" else params["output"])[0] ** 2)
    penalty = 4 * square + np.linalg.slogdet(np.eye(len(G)) + G / 4)[1]
    np.testing.assert_allclose(
        fitted.log_evidence, logs[range(11), LABELS].sum() - penalty / 2, 1e-10
    )
    drawn = np.diff(fitted.predict(KEY, X[:2], draws=8000).members.log_probs - logs[None, :2])
    contrast = np.diff(J[:2], axis=1)
    covariance = contrast @ np.linalg.inv(G + 4 * np.eye(len(G))) @ contrast.mT
    assert_mean(drawn[..., None] * drawn[..., None, :], covariance)
    assert info.ok


@pytest.mark.slow
def test_a_noise_for_each_input_weighs_the_rows():
    network = bnn.mlp(2, [4], activation=jnp.tanh)
    params, _ = network.init(KEY, X)
    options = {"subset": "all", "params": params, "tune_prior": False}
    fitted, _ = bnn.laplace(KEY, network, bnn.Heteroscedastic(), X, X[:, 0], **options)
    raw = np.asarray(network.apply(params, None, X, key=None, train=False)[0][:, 1])
    variance, J = np.logaddexp(0, raw) + 1e-6, dense_jacobians(network, params, X, False)
    slope = J[:, 1] / (1 + np.exp(-raw[:, None])) / variance[:, None]
    G = J[:, 0].T @ (J[:, 0] / variance[:, None]) + slope.T @ slope / 2
    parts = rj.uncertainty(fitted.predict(KEY, X, collapse=True))
    wanted = np.diag(J[:, 0] @ np.linalg.solve(G + np.eye(len(G)), J[:, 0].T))
    np.testing.assert_allclose([parts.aleatoric, parts.epistemic], [variance, wanted], 1e-9)


def squared(params, state, x, *, key, train, tap=None):
    return params[0] ** 2 + 0 * x, state


def ones(key, x):
    return jnp.ones((1, 1)), None


def test_linearised_and_sampled_predictions_differ():
    problem = bnn.Network(ones, squared), bnn.Gaussian(1.0), [0.0], [1.0]
    options = {"subset": "all", "tune_prior": False, "prior_std": 1e6, "epochs": 0}
    tangent, _ = bnn.laplace(KEY, *problem, **options)
    predictive = tangent.predict(KEY, [0.0])
    np.testing.assert_allclose([predictive.mean, rj.uncertainty(predictive).epistemic], 1)
    sampled, _ = bnn.laplace(KEY, *problem, linearised=False, **options)
    means = sampled.predict(KEY, [0.0], draws=20_000).members.mean
    assert_mean(np.c_[means, (means - 1.25) ** 2], [1.25, 1.125])
    assert (tangent.linearised, sampled.linearised) == (True, False)
    assert "not linear" in rj.infer.summary(bnn.laplace(KEY, *problem, epochs=0)[1])


def planned_bytes(fn, *arguments):
    return jax.jit(fn).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.slow
def test_the_compiled_predictions_hold_little_at_once():
    x = np.linspace(-1, 1, 20_000, dtype=np.float32)
    wide, _ = bnn.vi(KEY, bnn.mlp(1, [256]), bnn.Gaussian(), x[:9], x[:9], epochs=0)
    assert planned_bytes(lambda x: wide.predict(KEY, x, draws=1000, collapse=True), x) < 1e9

    def many_classes(x):
        problem = bnn.mlp(1000, [128]), bnn.Categorical(), x, jnp.arange(16)
        return bnn.laplace(KEY, *problem, curvature="diagonal", epochs=0)[0].predict(
            KEY, x, draws=1000
        )

    assert planned_bytes(many_classes, x[:16]) < 1e9


@pytest.mark.parametrize(
    ("after", "ok"),
    [
        (lambda out: 2 * out + 1, True),
        # As a TPU's products round, and a network's in mixed precision.
        (lambda out: jax.lax.reduce_precision(out, 8, 7), True),
        (lambda out: out * np.array([[0.3, 1, 3]]), False),
        (lambda out: out - out[:, :1], False),
    ],
)
def test_only_a_common_factor_may_follow_the_last_layer(after, ok):
    plain = bnn.mlp(3, ())

    def apply(*arguments, **options):
        return after(plain.apply(*arguments, **options)[0]), None

    _, info = bnn.laplace(
        KEY, bnn.Network(plain.init, apply), bnn.Categorical(), X, LABELS, epochs=0
    )
    assert (info.ok, info.problems["not_linear"]) == (ok, not ok)


@pytest.mark.slow
@pytest.mark.parametrize("subset", ["last_layer", "all"])
def test_a_small_noise_does_not_round_the_prior_away_in_float32(subset):
    x, new = np.linspace(-1, 1, 2000, dtype="f")[:, None], np.float32([[0], [3]])
    network = bnn.mlp(1, [20], activation=jnp.tanh)
    params, _ = network.init(KEY, x)
    options = {"subset": subset, "params": params, "tune_prior": False}
    fitted, _ = bnn.laplace(KEY, network, bnn.Gaussian(0.01), x, 0 * x[:, 0], **options)
    wide = jax.tree.map(np.float64, params)
    J, far = (
        dense_jacobians(network, wide, np.float64(r), subset != "all")[:, 0] for r in (x, new)
    )
    precision = J.T @ J / 0.01**2 + np.eye(J.shape[1])
    wanted = np.diag(far @ np.linalg.solve(precision, far.T))
    within = 10 * np.finfo("f").eps ** 1.5 * np.linalg.cond(precision)
    found = rj.uncertainty(fitted.predict(KEY, new)).epistemic
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, wanted, within)


def test_params_with_an_axis_of_members_are_named():
    key, problem = jax.random.key(0), (bnn.mlp(1), bnn.Gaussian(), np.ones((4, 2)), np.ones(4))
    fitted, _ = jax.eval_shape(lambda: bnn.single(key, *problem))
    with pytest.raises(rj.InputError, match="axis of members"):
        bnn.laplace(key, *problem, params=jax.tree.map(jax.numpy.zeros_like, fitted.params))
