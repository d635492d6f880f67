import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients, dense_risk, fields, hard_designs

import reliability_jax as rj


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-4), ("f8", 1e-6)])
@pytest.mark.parametrize(("cov", "bias", "variance"), [(1, 3, 1 / 3), ([1, 4, 9], 14, 1.611111)])
def test_the_null_space_keeps_its_bias(dtype, rtol, cov, bias, variance):
    X = np.array([[1, 1, 0], [0, 1, 1]], dtype)
    risk = rj.risk.conditional(X, [1, 0, 2], 0, noise_std=0.5, id_cov=cov)
    assert risk.id_risk.dtype == dtype
    np.testing.assert_allclose([risk.squared_bias, risk.variance], [bias, variance], rtol)


@pytest.mark.parametrize("design", hard_designs())
@pytest.mark.parametrize("ndim", [0, 1, 2])
def test_equals_the_dense_definitions(design, ndim):
    rng, X = np.random.default_rng(1), hard_designs()[design]
    d, ridges = X.shape[1], [0, 0.01, 3]
    theta, roots = rng.standard_normal(d), rng.standard_normal((2, d, d))
    given = [rng.uniform(1, 2, 2), rng.uniform(0, 2, (2, d)), roots @ roots.mT][ndim]
    full = given if ndim == 2 else [np.eye(d) * cov for cov in given]
    scales = {"noise_std": 0.7, "input_noise_std": 0.3, "covariate_shift_std": 0.5}
    risk = rj.risk.conditional(X, theta, ridges, id_cov=given[0], ood_cov=given[1], **scales)
    np.testing.assert_allclose(risk.gap, risk.ood_risk - risk.id_risk, atol=1e-12)
    for index, ridge in enumerate(ridges):
        dense = dense_risk(X, theta, ridge, 0.7, full[0], full[1] + np.eye(d) / 4, 0.3)
        for name, value in dense.items():
            assert fields(risk)[name][index] == pytest.approx(value, rel=1e-9, abs=1e-12), name


@pytest.mark.parametrize("shifted", [False, True])
def test_a_changed_relation_equals_its_definition(shifted):
    rng, X, ridges = np.random.default_rng(1), hard_designs()["plain, wide"], [0, 0.01, 3]
    (theta, ood_theta), root = rng.standard_normal((2, 5)), rng.standard_normal((5, 5))
    id_cov, ood_cov = np.arange(1.0, 6), root @ root.T if shifted else None
    scales = {"noise_std": 0.7, "input_noise_std": 0.3, "covariate_shift_std": 0.5}
    risk = rj.risk.conditional(
        X, theta, ridges, id_cov=id_cov, ood_cov=ood_cov, ood_theta=ood_theta, **scales
    )
    C = (ood_cov if shifted else np.diag(id_cov)) + np.eye(5) / 4
    for index, ridge in enumerate(ridges):
        hat = X.T @ np.linalg.inv(X @ X.T + ridge * np.eye(3))
        mean, spread = hat @ X @ theta, 0.49 * hat @ hat.T
        error = (mean - ood_theta) @ C @ (mean - ood_theta) + np.trace(C @ spread)
        assert risk.ood_risk[index] == pytest.approx(error + 0.09 * (mean @ mean + spread.trace()))
    np.testing.assert_allclose(risk.gap, risk.ood_risk - risk.id_risk, atol=1e-12)


def test_flat_prior_variance_is_infinite_only_where_test_inputs_leave_the_span():
    X = np.array([[1.0, 2, 0], [3, 1, 0], [1, 1, 0]])
    risk = rj.risk.conditional(X, [1, 1, 1], 0, noise_std=1, id_cov=[1, 1, 0], ood_cov=1)
    assert risk.id_predictive_variance == pytest.approx(1 + risk.variance)
    assert risk.ood_predictive_variance == np.inf


def test_columns_in_other_units_keep_their_rank_in_float32():
    X = np.c_[np.ones(21), np.arange(2000, 2021)].astype("f4")
    risk = rj.risk.conditional(X, [1, 1], 0, noise_std=1, id_cov=[0, 1])
    assert risk.squared_bias == 0
    assert risk.variance == pytest.approx(1 / 770, rel=1e-3)  # 1 / sum (t - mean t)^2


@pytest.mark.slow
def test_a_rank_lost_to_rounding_is_flagged_and_the_rest_agrees_with_float64():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((200, 200)))[0]
    root = np.arange(1.0, 201.0)[:, None] ** -2.5 * rotation
    X, theta = (rng.standard_normal((100, 200)) @ root).astype("f4"), rotation[0].tolist()

    def risk(X):
        cov = (root.T @ root).astype(X.dtype)
        return rj.risk.conditional(X, theta, [0, 0.1], noise_std=0.5, id_cov=cov).id_risk

    with pytest.warns(RuntimeWarning, match="too ill-conditioned .* float32"):
        risk(X)
    traced, exact = jax.jit(risk)(X), risk(X.astype("f8"))
    assert np.isnan(traced[0])
    assert np.isfinite(exact).all()
    # At this penalty the condition number is about 1,000.
    np.testing.assert_allclose(traced[1], exact[1], rtol=1000 * np.finfo("f4").eps)


def test_a_repeated_column_is_no_failure_in_float32():
    X = np.random.default_rng(0).standard_normal((20, 3)).astype("f4")[:, [0, 1, 2, 0]]
    theta, ridges = [1, 2, 3, 4], [0, 0.1]
    risk = jax.jit(lambda X: rj.risk.conditional(X, theta, ridges, noise_std=1, id_cov=1))(X)
    given = X.astype("f8"), np.array(theta)
    dense = [dense_risk(*given, r, 1, np.eye(4), np.eye(4), 0) for r in ridges]
    exact = [parts["squared_bias"] + parts["variance"] for parts in dense]
    np.testing.assert_allclose(risk.id_risk, exact, rtol=100 * np.finfo("f4").eps)


@jax.jit
def _risk(X, theta, ridge, diagonal):
    moments = {"id_cov": diagonal[0], "ood_cov": jnp.diag(diagonal)}
    return rj.risk.conditional(X, theta, ridge, noise_std=0.5, input_noise_std=0.3, **moments)


@pytest.mark.slow
@pytest.mark.parametrize("design", hard_designs())
def test_gradients_at_any_design(design):
    X = hard_designs()[design]
    vector = np.arange(1.0, X.shape[1] + 1)
    assert_gradients(_risk, X, vector, 0.8, vector)
    if design.startswith(("plain", "repeated")):
        assert_gradients(_risk, X, vector, 0.8, vector, order=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"theta": np.ones((2, 1))}, r"theta must have shape \(2,\).*\(2, 1\)"),
        ({"ood_theta": np.ones(3)}, r"ood_theta must have shape \(2,\).*\(3,\)"),
        ({"X": np.ones(2)}, r"X must have shape \(rows, features\)"),
        ({"X": [[1, np.nan]]}, r"X must be finite, but is nan at index \[0, 1\]"),
        ({"id_cov": np.ones(3)}, "id_cov must have shape"),
        ({"id_cov": [1, -1]}, "id_cov must be finite and at least 0"),
        ({"ood_cov": [[1, 2], [2, 1]]}, "ood_cov must be symmetric and positive"),
        ({"ood_cov": [[1, 0.5], [0, 1]]}, "ood_cov must be symmetric and positive"),
    ],
)
def test_bad_input(change, message):
    good = {"X": np.eye(2), "theta": [1, 1], "ridge": 1, "noise_std": 1, "id_cov": 1}
    with pytest.raises(ValueError, match=message):
        rj.risk.conditional(**good | change)


def test_traced_bad_values_give_nan():
    risk = jax.jit(lambda X, C: rj.risk.conditional(X, [1, 1], 0, noise_std=1, id_cov=C))
    for X, C in [(np.eye(2), np.array([[1.0, 2], [2, 1]])), (np.diag([1, np.inf]), np.eye(2))]:
        assert np.isnan(jax.tree.leaves(risk(X, C))).all()


def test_a_nearly_singular_design_that_float32_resolves_is_not_flagged():
    left, right = np.linalg.qr(np.random.default_rng(0).standard_normal((2, 20, 20)))[0]
    values = np.geomspace(1, 5e-5, 20)
    X = (left * values @ right).astype("f4")
    risk = jax.jit(lambda X: rj.risk.conditional(X, X[0], 0, noise_std=1, id_cov=1))(X)
    # The smallest value is 400 eps of the largest, and enters squared.
    np.testing.assert_allclose(risk.id_risk, np.sum(values**-2), rtol=0.02)
