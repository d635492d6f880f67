import jax
import numpy as np
import pytest
from oracles import assert_gradients, hard_designs
from sklearn.linear_model import RidgeCV

import reliability_jax as rj

RIDGES = [0, 1e-9, 0.01, 3, 1e6]


def refitted(X, Y, ridge):
    """Each row's residual under the fit to the others, in float64."""
    X, Y, residuals = X.astype(float), Y.astype(float), []
    for i in range(len(X)):
        left, values, right = np.linalg.svd(np.delete(X, i, 0), full_matrices=False)
        kept = values > 1e-12 * values[0]
        gains = np.divide(values, values**2 + ridge, out=0 * values, where=kept)
        residuals.append(Y[i] - X[i] @ (right.T * gains) @ left.T @ np.delete(Y, i, 0))
    return np.array(residuals)


def designs():
    """Of 12 rows, in whole numbers so that both dtypes hold the same ones."""
    rng = np.random.default_rng(0)
    tall, square, wide = (rng.integers(-9, 10, (12, d)).astype(float) for d in (5, 12, 20))
    alone = np.c_[tall[:, :4], np.arange(12) == 3]
    return {
        "tall": tall,
        "a row alone in its group": alone,
        "the same, with the columns mixed": alone @ np.triu(np.ones((5, 5))).T,
        "a repeated column": tall[:, [0, 1, 2, 3, 0]],
        "zero": 0 * tall,
        "square": square,
        "one row to spare": square * (np.arange(12) > 0),
        "wide": wide,
        "a repeated row": wide[[0, *range(11)]],
        "a row of zeros": wide * (np.arange(12) > 0)[:, None],
    }


@pytest.mark.filterwarnings("ignore:X, or X less one row")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("design", designs())
def test_equals_refitting(design, dtype):
    X = designs()[design]
    Y = np.random.default_rng(1).standard_normal((12, 2)).astype(dtype)
    result = rj.exact.cross_validate(X.astype(dtype), Y, RIDGES)
    assert result.residuals.dtype == dtype
    # Only a penalty as small as the rounding of a dropped direction may be in doubt.
    assert np.delete(result.ok, [1] if dtype == "f4" else []).all()
    for index in np.flatnonzero(result.ok):
        expected = refitted(X, Y, RIDGES[index])
        # The refits have condition numbers of up to about 1,000.
        slack = 1000 * np.finfo(dtype).eps * abs(expected).max()
        np.testing.assert_allclose(result.residuals[index], expected, 0, slack)
    np.testing.assert_allclose(result.leave_one_out, np.mean(result.residuals**2, axis=1), 1e-5)


@pytest.mark.parametrize("design", designs())
def test_generalised_equals_its_definition(design):
    X, Y = designs()[design], np.random.default_rng(1).standard_normal((12, 2))
    result = rj.exact.cross_validate(X, Y, RIDGES)
    values, vectors = np.linalg.eigh(X @ X.T)
    values = np.where(values > 1e-9, values, 0)
    for ridge, measured in zip(RIDGES, result.generalised, strict=True):
        rest = vectors / (1 + values / (ridge or 1e-100)) @ vectors.T  # I - H
        expected = np.mean((rest @ Y) ** 2, axis=0) / np.mean(rest.diagonal()) ** 2
        np.testing.assert_allclose(measured, expected, 1e-9)


@pytest.mark.parametrize("design", ["tall", "wide"])
def test_agrees_with_scikit_learn(design):
    X, y, ridges = designs()[design], np.cos(np.arange(12)), [0.1, 30, 1000]
    peer = RidgeCV(ridges, fit_intercept=False, store_cv_results=True).fit(X, y)
    result = rj.exact.cross_validate(X, y, ridges)
    np.testing.assert_allclose(result.residuals.T**2, peer.cv_results_, 1e-9)
    assert ridges[result.leave_one_out.argmin()] == peer.alpha_


def test_a_leverage_near_one_keeps_its_digits_in_float32_or_is_flagged():
    Y = np.random.default_rng(1).standard_normal((12, 2)).astype("f4")
    X = designs()["a row alone in its group"].astype("f4")
    X[4, 4] = 2**-10  # 1 - leverage is about 8 eps
    result = rj.exact.cross_validate(X, Y, RIDGES)
    assert result.ok.all()
    # Rounding moves the row's distance from the span, about 2^-10, by about eps.
    np.testing.assert_allclose(result.residuals[0, 3], refitted(X, Y, 0)[3], 2**12 * 2.0**-23)
    X[4, 4] = 2**-17
    with pytest.warns(RuntimeWarning, match="less one row"):
        result = rj.exact.cross_validate(X, Y, RIDGES)
    np.testing.assert_array_equal(result.ok, [False, False, True, True, True])


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("design", hard_designs())
def test_gradients_at_any_design(design):
    X = hard_designs()[design]
    assert_gradients(_errors, X, np.arange(1.0, len(X) + 1), 0.7)
    if design.startswith("plain"):
        assert_gradients(_errors_at_zero, X, np.arange(1.0, len(X) + 1))


@pytest.mark.slow
def test_the_gradient_at_a_row_of_leverage_one():
    X = np.c_[hard_designs()["plain"][:, :2], np.arange(5) == 1]
    assert_gradients(_errors, X, np.arange(1.0, 6), 0.7)


def _errors(X, y, ridge):
    result = rj.exact.cross_validate(X, y, ridge)
    return result.leave_one_out, result.generalised, result.residuals


def _errors_at_zero(X, y):
    return _errors(X, y, 0)


def test_bad_input():
    X, Y = designs()["tall"], np.ones((12, 2))
    with pytest.raises(rj.InputError, match=r"\(12,\) or \(12, targets\) .* not \(2, 12\)"):
        rj.exact.cross_validate(X, Y.T, 1)
    with pytest.raises(rj.InputError, match="ridge must be finite and at least 0"):
        rj.exact.cross_validate(X, Y, -1)
    traced = jax.jit(rj.exact.cross_validate)
    for result in (traced(X, Y, -1.0), traced(X * np.nan, Y, 1.0), traced(X, Y * np.nan, 1.0)):
        assert not result.ok
        assert np.isnan([result.leave_one_out, result.generalised]).all()
