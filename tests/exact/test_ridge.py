import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import assert_gradients, exact_ridge, hard_designs
from sklearn.linear_model import Ridge

import reliability_jax as rj


@pytest.mark.parametrize(
    ("name", "digits"), [("norris", 9), ("longley", 9), ("wampler1", 9), ("filip", 6)]
)
def test_nist_certified_values(data_folder, name, digits):
    certified = json.loads((data_folder / "nist/certified.json").read_text())[name]
    table = pd.read_csv(data_folder / f"nist/{name}.csv")
    y, x = table.pop("y").to_numpy(float), table.to_numpy(float)
    degree = certified["polynomial_degree"]
    X = x ** np.arange(degree + 1) if degree else np.c_[np.ones(len(y)), x]
    np.testing.assert_allclose(rj.exact.ridge(X, y, 0), certified["coefficients"], 10.0**-digits)

    fit = rj.exact.linear(X, y, prior_std=np.inf, noise_std=1)
    assert fit.ok
    np.testing.assert_allclose(fit.mean, certified["coefficients"], 10.0**-digits)
    errors = certified["residual_sd"] * np.sqrt(np.diag(fit.covariance))
    np.testing.assert_allclose(errors, certified["standard_errors"], 10.0**-digits)


@pytest.mark.parametrize("shape", [(30, 6), (6, 30), (1, 1)])
def test_agrees_with_scikit_learn(shape):
    rng = np.random.default_rng(0)
    X, y, ridges = rng.standard_normal(shape), rng.standard_normal(shape[0]), [0, 0.1, 50]
    peers = [Ridge(r, fit_intercept=False, solver="svd").fit(X, y).coef_ for r in ridges]
    np.testing.assert_allclose(rj.exact.ridge(X, y, ridges), peers, rtol=1e-10)


def test_a_matrix_of_targets_is_fitted_column_by_column():
    # Every axis has length 3, so that only the values tell them apart.
    (X, Y), ridges = np.random.default_rng(0).standard_normal((2, 3, 3)), [0, 0.1, 50]
    peers = [Ridge(r, fit_intercept=False, solver="svd").fit(X, Y).coef_.T for r in ridges]
    np.testing.assert_allclose(rj.exact.ridge(X, Y, ridges), peers, rtol=1e-10)
    assert jax.eval_shape(rj.exact.ridge, X[:, :2], Y[:, :1], np.ones((4, 5))).shape == (4, 5, 2, 1)


@pytest.mark.parametrize(("dtype", "decades"), [("f4", 4), ("f8", 15)])
@pytest.mark.parametrize("shape", [(45, 30), (28, 36)])
@pytest.mark.parametrize("ridge", [0, 1e-4])
def test_columns_of_wildly_different_scales(dtype, decades, shape, ridge):
    rng = np.random.default_rng(0)
    scales = 10 ** rng.uniform(-decades, decades, shape[1])
    X, y = (
        (rng.standard_normal(shape) * scales).astype(dtype),
        rng.standard_normal(shape[0]).astype(dtype),
    )
    reference = exact_ridge(X, y, ridge)[0] * scales
    # With its columns scaled, X has a condition number of about 30.
    tolerance = 300 * np.finfo(dtype).eps * abs(reference).max()
    np.testing.assert_allclose(rj.exact.ridge(X, y, ridge) * scales, reference, 0, tolerance)


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-4), ("f8", 1e-8)])
def test_a_column_of_years_keeps_its_digits(dtype, rtol):
    t = np.arange(2000, 2021)
    X, y = np.c_[np.ones(21), t].astype(dtype), ((t - 2000) / 2 + t % 2).astype(dtype)
    np.testing.assert_allclose(rj.exact.ridge(X, y, 0), [-999.52381, 0.5], rtol)


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_a_rank_deficient_design_gets_the_minimum_norm_fit(dtype):
    X, y = np.array([[1, 2], [2, 4], [3, 6]], dtype), np.array([1, 2, 4], dtype)
    reference = [[0.242857, 0.485714], [0.236111, 0.472222]]
    np.testing.assert_allclose(rj.exact.ridge(X, y, [0, 2]), reference, atol=1e-6)


def test_minimum_norm_is_in_the_callers_units():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((9, 2)) @ rng.standard_normal((2, 4)) * [1, 1000, 0.01, 30]
    y = rng.standard_normal(9)
    np.testing.assert_allclose(rj.exact.ridge(X, y, 0), np.linalg.pinv(X, rtol=1e-12) @ y, 1e-8)


def test_the_gradient_is_right_at_repeated_singular_values():
    gradient = jax.grad(lambda X: rj.exact.ridge(X, [1, 3], 1).sum())(2 * np.eye(2))
    np.testing.assert_allclose(gradient, [[-0.12, -0.44], [-0.04, -0.36]], rtol=1e-12)


@pytest.mark.parametrize("design", hard_designs())
def test_gradients_at_any_design(design):
    X = hard_designs()[design]
    assert_gradients(rj.exact.ridge, X, np.arange(1.0, len(X) + 1), 0.7)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["plain", "repeated"])
def test_second_derivatives(design):
    X = hard_designs()[design]
    assert_gradients(rj.exact.ridge, X, np.arange(1.0, len(X) + 1), 0.7, order=2)


def test_gradient_of_the_minimum_norm_fit_along_its_rank():
    rng = np.random.default_rng(0)
    factors, y = (rng.standard_normal((5, 2)), rng.standard_normal((2, 4))), rng.standard_normal(5)
    assert_gradients(lambda a, b: rj.exact.ridge(a @ b, y, 0), *factors)


def test_the_rank_cut_off_does_not_grow_with_the_rows():
    X = np.tile(np.array([[1, 0.01], [1, -0.01]], "f4"), (500_000, 1))
    y = np.tile(np.array([2, 0], "f4"), 500_000)
    np.testing.assert_allclose(rj.exact.ridge(X, y, 0), [1, 100], rtol=1e-3)


def test_the_dummy_variable_trap_on_a_million_float32_rows():
    group = (np.arange(1_000_000) % 3 == 0).astype("f4")
    theta = rj.exact.ridge(np.c_[np.ones_like(group), group, 1 - group], 3 * group, 0)
    np.testing.assert_allclose(theta, [1, 2, -1], rtol=1e-3)


def test_hopeless_conditioning_is_said_aloud():
    X = np.vander(np.linspace(3, 9, 80), 11).astype("f4")
    with pytest.warns(RuntimeWarning, match="ill-conditioned"):
        rj.exact.ridge(X, X[:, 5], 0)
    assert not rj.exact.linear(X, X[:, 5], prior_std=np.inf, noise_std=1).ok
    assert rj.exact.linear(X.astype("f8"), X[:, 5], prior_std=np.inf, noise_std=1).ok


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_squares_out_of_range_are_said_aloud(scale):
    with pytest.warns(RuntimeWarning, match="badly scaled"):
        rj.exact.ridge(np.eye(2, dtype="f4") * np.float32(scale), [1, 1], 0)


def test_bad_input():
    X = np.ones((3, 1))
    for y in (X.T, X[:, :0], X[:, :, None], 1):
        with pytest.raises(ValueError, match=r"\(3,\) or \(3, targets\) for X of shape \(3, 1\)"):
            rj.exact.ridge(X, y, 1)
    with pytest.raises(ValueError, match=r"\(3,\) for X of shape \(3, 1\), not \(3, 1\)"):
        rj.exact.linear(X, X, prior_std=1, noise_std=1)
    with pytest.raises(ValueError, match="ridge must be"):
        rj.exact.ridge(X, X[:, 0], -1)
    with pytest.raises(ValueError, match="real numbers"):
        rj.exact.ridge(1j * X, X[:, 0], 1)
    assert np.isnan(jax.jit(rj.exact.ridge)(X, X[:, 0], -1.0)).all()
    assert np.isnan(jax.jit(rj.exact.ridge)(X * np.nan, X[:, 0], 1.0)).all()


TWO_FITS = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np, reliability_jax as rj
X = np.random.default_rng(0).standard_normal((5000, 32))
both = jax.jit(lambda *designs: [rj.exact.ridge(each, X[:, 0], 0.0)[0] for each in designs])
print(*{f"{a / b:.2f}" for a, b in (both(X, 2 * X) for _ in range(20))})
"""


@pytest.mark.slow
def test_two_long_fits_in_one_program_do_not_hang_two_cores():
    run = subprocess.run(
        [sys.executable, "-c", TWO_FITS], capture_output=True, text=True, timeout=300
    )
    assert run.stdout == "2.00\n", run.stderr
