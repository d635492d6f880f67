"""Kronecker factors and a low rank over all weights, against dense matrices."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree
from oracles import assert_gradients, assert_mean, rounded_products
from scipy.linalg import block_diag

import reliability_jax as rj
from reliability_jax import bnn
from reliability_jax._numerics import memory
from reliability_jax.bnn import _laplace_fit
from reliability_jax.bnn._curvature import Curvature
from reliability_jax.bnn._kronecker import _whitened

LONG = [pytest.mark.slow, pytest.mark.exhaustive]
KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, LABELS = RNG.standard_normal((11, 9, 2)), RNG.integers(3, size=11)
MASK = np.arange(11) % 4 != 1
# In the order of the leaves, which puts each bias after its kernel.
SHAPES = {"a": (2, 2, 2), "a_bias": (2,), "b": (2, 3), "b_bias": (3,), "scale": (2,)}
PARAMS = {name: RNG.standard_normal(shape) for name, shape in SHAPES.items()}


def init(key, x):
    return PARAMS, None


def apply(w, state, x, nudge=0.0, **_):
    h = lax.conv_general_dilated(x, w["a"], (1,), "VALID", None, None, ("NWC", "WIO", "NWC"))
    features = jnp.tanh(h + w["a_bias"][None, None] + nudge).mean(1) * w["scale"][None]
    return features @ w["b"] + w["b_bias"][None], state


NETWORK = bnn.Network(init, apply)


@cache
def dense():
    """The logits, their Jacobians, and the Gauss-Newton matrix of the shown rows by form."""
    flat, unravel = ravel_pytree(PARAMS)

    def logits(flat, nudge):
        return apply(unravel(flat), None, X, nudge)[0]

    at = flat, np.zeros((1, 8, 2))
    out, (J, D) = jax.device_get(
        jax.jit(lambda: (logits(*at), jax.jacobian(logits, (0, 1))(*at)))()
    )
    p = np.exp(out) / np.exp(out).sum(1, keepdims=True)
    F = p[:, :, None] * (np.eye(3) - p[:, None]) * MASK[:, None, None]
    G = np.einsum("nki,nkl,nlj->ij", J, F, J)
    patches = np.concatenate([X[:, :-1], X[:, 1:], np.ones((11, 8, 1))], -1)[MASK].reshape(-1, 5)
    slopes = np.einsum("nkti,nkl,nltj->ij", D[:, :, 0], F, D[:, :, 0]) / len(patches)
    features = J[MASK, 0, 10:19:3]
    head = np.kron(features.T @ features, F.sum(0) / MASK.sum())
    factored = block_diag(np.kron(patches.T @ patches, slopes), head, np.diag(np.diag(G)[19:]))
    return out, J, {"low_rank": G, "kronecker": factored}


@cache
def fit(curvature, **options):
    options |= {"subset": "all", "params": PARAMS, "tune_prior": False, "prior_std": 0.5}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "_LARGEST_BATCH", 4)
        problem = NETWORK, bnn.Categorical(), X, LABELS
        return bnn.laplace(KEY, *problem, curvature=curvature, mask=MASK, **options)


def evidence(G):
    out = dense()[0]
    logs = out[range(11), LABELS] - np.log(np.exp(out).sum(1))
    square = sum(np.sum(w**2) for w in PARAMS.values())
    return logs[MASK].sum() - (4 * square + np.linalg.slogdet(np.eye(21) + G / 4)[1]) / 2


@pytest.mark.slow
@pytest.mark.parametrize("curvature", ["kronecker", "low_rank"])
def test_the_evidence_the_predictions_and_the_draws(curvature, tmp_path):
    (fitted, info), (out, J, matrices) = fit(curvature), dense()
    covariance = np.linalg.inv(matrices[curvature] + 4 * np.eye(21))
    np.testing.assert_allclose(fitted.log_evidence, evidence(matrices[curvature]), 1e-10)
    assert info.ok

    logs = fitted.predict(KEY, X[:2], draws=8000).members.log_probs
    drawn, contrast = np.diff(logs - out[None, :2]), np.diff(J[:2], axis=1)
    assert_mean(drawn[..., None] * drawn[..., None, :], contrast @ covariance @ contrast.mT)
    params = fitted.posterior_draws(KEY, X[:2], LABELS[:2], 8000).params
    moves = np.hstack([(np.array(params[k][0]) - w).reshape(8000, -1) for k, w in PARAMS.items()])
    assert_mean(moves[:, :, None] * moves[:, None], covariance)

    rj.io.save(tmp_path / "fit.npz", (fitted, info))
    again, _ = rj.io.load(tmp_path / "fit.npz", like=(NETWORK, bnn.Categorical()))
    np.testing.assert_array_equal(again.predict(KEY, X[:2], draws=8000).members.log_probs, logs)


def test_a_fit_says_which_weights_have_which_form():
    wanted = {("a", "a_bias"): "kronecker", ("b", "b_bias"): "kronecker", ("scale",): "diagonal"}
    assert fit("kronecker")[0].blocks == wanted
    assert fit("low_rank")[0].blocks == {tuple(SHAPES): "low_rank"}
    scaling = bnn.Network(init, lambda w, state, x, **_: (x[:, 0] * w["scale"][None], state))
    with pytest.raises(rj.InputError, match="no dense or convolutional layer"):
        bnn.laplace(
            KEY, scaling, bnn.Categorical(), X, 0 * LABELS, subset="all", curvature="kronecker"
        )


def test_too_low_a_rank_errs_on_the_wide_side_and_says_so():
    (fitted, info), G = fit("low_rank", rank=1), dense()[2]["low_rank"]
    values, basis, missed = jax.device_get(jax.tree.leaves(fitted._curvature))
    rest = G - basis.T * values @ basis
    assert np.linalg.eigvalsh(rest).min() > -1e-12
    # Five standard errors of a trace from 16 normal probes.
    assert abs(missed - np.trace(rest)) < 5 * np.sqrt(2 * np.sum(rest**2) / 16)
    assert fitted.log_evidence > evidence(G)
    assert (info.ok, fitted.ok) == (False, False)
    assert "Raise rank" in fitted.status.advice
    assert fit("low_rank")[1].left_out < 1e-12


@pytest.mark.parametrize(
    ("curvature", "few"),
    [("kronecker", 32), pytest.param("kronecker", 1, marks=LONG), ("low_rank", 32)],
)
def test_a_linear_network_of_two_targets_has_the_exact_posterior(curvature, few, monkeypatch):
    monkeypatch.setattr(_laplace_fit, "_FEW_OUTPUTS", few)
    x, y, noise = X[:, 0], X[:, 1] + X[:, 0, ::-1], np.array([0.5, 2.0])
    design, new = np.c_[x, np.ones(11)], X[: 2 + few % 2, 2]  # another shape is traced anew
    exact = jax.vmap(lambda y, std: rj.exact.linear(design, y, prior_std=2, noise_std=std))(
        y.T, noise
    )
    mode = np.asarray(exact.mean).T
    options = {"params": {"output": {"kernel": mode[:2], "bias": mode[2]}}, "prior_std": 2.0}
    problem = bnn.mlp(2, ()), bnn.Gaussian(noise), x, y
    fitted, info = bnn.laplace(
        KEY, *problem, subset="all", curvature=curvature, tune_prior=False, **options
    )
    found, wanted = fitted.predict(KEY, new), exact.predict(np.c_[new, np.ones(len(new))])
    np.testing.assert_allclose(
        [found.mean.T, found.variance.T], [wanted.mean, wanted.variance], 1e-10
    )
    np.testing.assert_allclose(fitted.log_evidence, exact.log_evidence.sum(), 1e-10)
    assert info.ok


def results(options, kernel, x, new):
    problem = NETWORK, bnn.Categorical(), x, LABELS
    fitted, _ = bnn.laplace(KEY, *problem, subset="all", params=PARAMS | {"a": kernel}, **options)
    return jnp.append(fitted.predict(KEY, new, draws=3).probs, fitted.log_evidence)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_kronecker_factors_have_true_gradients():
    assert_gradients(partial(results, {"curvature": "kronecker"}), PARAMS["a"], X, X[:2])


@pytest.mark.parametrize(
    "curvature", [pytest.param(c, marks=LONG) for c in ("kronecker", "low_rank")]
)
def test_predictions_have_a_gradient_in_new_inputs(curvature):
    fitted, _ = fit(curvature)
    assert_gradients(lambda new: fitted.predict(KEY, new, draws=3).probs, X[:1], order=2)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(o, marks=LONG)
        for o in (
            {"curvature": "kronecker"},
            {
                "curvature": "low_rank",
                "rank": 8,
                "tune_prior": "validation",
                "validation": (np.float32(X), LABELS),
            },
        )
    ],
)
def test_they_batch_in_float32_with_no_key_reused_and_no_product_rounded(options):
    def fitted(key, x):
        params = jax.tree.map(np.float32, PARAMS)
        found, _ = bnn.laplace(
            key, NETWORK, bnn.Categorical(), x, LABELS, subset="all", params=params, **options
        )
        return found.log_evidence, found.predict(jax.random.key(1), x[:2]).probs

    keys, xs = jax.random.split(KEY), np.float32([X, X[::-1]])
    with jax.debug_key_reuse(True):
        assert not rounded_products(jax.make_jaxpr(fitted)(jax.random.clone(keys[0]), xs[0]).jaxpr)
    for both, one in zip(jax.vmap(fitted)(keys, xs), fitted(keys[1], xs[1]), strict=True):
        assert both.dtype == np.float32
        np.testing.assert_allclose(both[1], one, np.finfo("f").eps ** 0.5)


def test_a_low_rank_refuses_a_gradient_in_its_rows():
    with pytest.raises(TypeError, match="low rank has no derivative"):
        jax.eval_shape(
            jax.grad(lambda x: results({"curvature": "low_rank"}, PARAMS["a"], x, X)[-1]), X
        )


def of_parts(w, state, x, **options):
    return apply(w, state, x["signal"] * x["gain"][:, None, None], **options)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"subset": "all", "curvature": "kronecker"}, marks=pytest.mark.slow),
        pytest.param({"subset": "all", "curvature": "low_rank"}, marks=LONG),
        pytest.param({"tune_prior": "validation", "last_layer": "b"}, marks=LONG),
        pytest.param({"subset": "all", "tune_prior": True}, marks=LONG),
    ],
    ids=["kronecker", "low rank", "validated", "checked"],
)
def test_ragged_batches_of_dicts_give_the_fit_of_the_whole_array(options):
    def batches(rows):
        parts = np.split(np.arange(rows), range(4, rows, 4))
        return [({"signal": X[p] / 2, "gain": np.full(len(p), 2.0)}, LABELS[p]) for p in parts]

    fit = partial(bnn.laplace, KEY, likelihood=bnn.Categorical(), params=PARAMS, **options)
    held_out = "tune_prior" in options
    whole, info = fit(NETWORK, x=X, y=LABELS, validation=(X[:6], LABELS[:6]) if held_out else None)
    streamed, streamed_info = fit(
        bnn.Network(init, of_parts), x=batches(11), validation=batches(6) if held_out else None
    )
    np.testing.assert_allclose(streamed.log_evidence, whole.log_evidence, 1e-9)
    np.testing.assert_allclose(streamed.prior_std, whole.prior_std, 1e-9)
    if options.get("tune_prior") is True:
        np.testing.assert_allclose(streamed_info.excess_nll, info.excess_nll, 1e-9)
    found = streamed.predict(KEY, batches(2)[0][0], draws=8000).probs
    np.testing.assert_allclose(found, whole.predict(KEY, X[:2], draws=8000).probs, 1e-7)


def test_each_way_to_a_layers_variances_gives_the_same_and_has_the_same_slopes():
    def covariance(positions, first, second, features, slopes, way=None):
        block = Curvature.of_factors(first @ first.T, second @ second.T)
        features, slopes = features[:positions], slopes[:, :positions]
        if way is None:
            whole = jnp.kron(first @ first.T, second @ second.T) + 4 * jnp.eye(6)
            gradients = (features.T[None] @ slopes).reshape(2, 6)
            return gradients @ jnp.linalg.solve(whole, gradients.T)
        parts = jax.vmap(lambda own: _whitened(block, 0.5, features, own, way))(slopes)
        return parts.reshape(2, -1) @ parts.reshape(2, -1).T

    # The first factor repeats an eigenvalue.
    at = (np.eye(3), *(RNG.standard_normal(shape) for shape in [(2, 2), (3, 3), (2, 3, 2)]))
    moves = tuple(RNG.standard_normal(own.shape) for own in at)

    @partial(jax.jit, static_argnums=(0, 1))
    def with_slope(positions, way):
        return jax.jvp(partial(covariance, positions, way=way), at, moves)

    for positions, way in (1, 1), (3, 1), (3, 2):
        np.testing.assert_allclose(with_slope(positions, way), with_slope(positions, None), 1e-9)


@pytest.mark.slow
def test_a_small_noise_in_float32_gives_the_right_variances_or_a_flag():
    rng, noise = np.random.default_rng(0), 0.01
    a, group = rng.standard_normal((2000, 1)), rng.integers(0, 2, (2000, 1))
    x = np.float32(np.c_[a, a + 0.002 * rng.standard_normal(a.shape), group, 1 - group])
    new = np.float32([[0, 0, 1, 0], [1, -1, 1, 0], [0, 0, 0, 0]])
    design, wanted = np.c_[x, np.ones(len(x))], np.c_[new, np.ones(3)]
    exact = np.diag(wanted @ np.linalg.inv(design.T @ design / noise**2 + np.eye(5)) @ wanted.T)
    with jax.enable_x64(False):
        problem = KEY, bnn.mlp(1, ()), bnn.Gaussian(noise), x, x[:, 0]
        options = {"params": problem[1].init(KEY, x)[0], "subset": "all", "tune_prior": False}
        fitted, _ = bnn.laplace(*problem, curvature="low_rank", **options)
        found = rj.uncertainty(fitted.predict(KEY, new)).epistemic
        flagged, _ = bnn.laplace(*problem, curvature="kronecker", **options)
    # It resolves eigenvalues down to 8 eps^1.5 of the largest, against a prior precision of 1.
    lost = 8 * np.finfo(np.float32).eps ** 1.5 * np.linalg.norm(design, 2) ** 2 / noise**2
    np.testing.assert_allclose(found, exact, lost)
    assert fitted.ok
    assert flagged.problems["rounded_factors"]
