"""The exact mean for any covariance. Cases share programs, since compiling is most of the cost."""

import functools

import jax
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean, fields

import reliability_jax as rj

D = 12
SCALES = {"noise_std": 0.5, "input_noise_std": 0.3, "covariate_shift_std": 0.2, "signal_norm": 2.0}
RANDOM = np.random.default_rng(0)
THETA, OOD_THETA = RANDOM.standard_normal((2, D))
MATRIX = np.cov(RANDOM.standard_normal((D, 20))) + 1
# With a repeated eigenvalue, a nearly repeated one, and zeros: the rank is 9.
SPECTRUM = np.array([1, 5, 0, 1, 0.3, 0.3 + 1e-13, 0.05, 0, 0.01, 2, 0.1, 0])
UNIT = THETA / np.linalg.norm(THETA)
ACCURACY = {np.float64: 1e-7, np.float32: 1e-3}


@jax.jit
def general(n, ridge, spectrum, theta, ood_cov, ood_theta):
    vectors = {"spectrum": spectrum, "theta": theta, "ood_cov": ood_cov, "ood_theta": ood_theta}
    return rj.risk.expected(n, D, ridge, **vectors, **SCALES)


def cell(n, ridge, spectrum=SPECTRUM, theta=THETA, cov=MATRIX, ood_theta=OOD_THETA, dtype=float):
    arguments = n, ridge, spectrum, theta, cov, ood_theta
    return fields(general(*(np.asarray(argument, dtype) for argument in arguments)))


def brute_force(n, ridge, trials=20_000):
    X = np.random.default_rng(n).standard_normal((trials, n, D)) * np.sqrt(SPECTRUM)
    _, singular, basis = np.linalg.svd(X, full_matrices=False)
    gains = singular / np.where(singular > 1e-9, singular**2 + ridge, np.inf)
    fit = 2 * np.einsum("tkd,tk->td", basis, gains * singular * (basis @ THETA))
    moment, error = MATRIX + 0.04 * np.eye(D), fit - 2 * OOD_THETA

    def trace(moment, weights):
        return np.sum(np.sum(basis @ moment * basis, axis=-1) * weights, axis=-1)

    seen = moment + 0.09 * np.eye(D)
    draws = {
        "squared_bias": (fit - 2 * THETA) ** 2 @ SPECTRUM,
        "variance": 0.25 * trace(np.diag(SPECTRUM), gains**2),
        "gap_variance": 0.25 * trace(seen - np.diag(SPECTRUM), gains**2),
    }
    shifted_bias = np.sum(error @ moment * error, axis=1) + 0.09 * np.sum(fit**2, axis=1)
    draws["gap_signal"] = shifted_bias - draws["squared_bias"]
    draws["ood_risk"] = sum(draws.values())
    for name, second in [("id", np.diag(SPECTRUM)), ("ood", seen)] if ridge else []:
        unexplained = np.trace(second) - trace(second, gains * singular)
        draws[f"{name}_predictive_variance"] = 0.25 * (1 + unexplained / ridge)
    return draws


@pytest.mark.parametrize(
    ("n", "ridge"), [(1, 0), (1, 2), (2, 0.05), (4, 0), (9, 0.05), (15, 0), (15, 2)]
)
def test_against_brute_force_under_every_shift(n, ridge):
    risk = cell(n, ridge)
    for name, draws in brute_force(n, ridge).items():
        assert_mean(draws, risk[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)], ids=["64", "32"]
)
def test_against_the_isotropic_route(dtype):
    rows = np.array([1, 2, 3, 9, 10, 11, 12, 13, 14, 15, 40, 1000])
    ridges = np.array([0, 1e-12, 1e-6, 1e-2, 1, 1e3, 1e9])
    # Eigenvalues of 4 act as a quarter of the ridge, on half the coefficients.
    reference = rj.risk.expected(rows[:, None], D, ridges / 4, ood_cov=3.0, **scaled_by_two())
    for i, n in enumerate(rows):
        for j, ridge in enumerate(ridges):
            risk = cell(n, ridge, np.full(D, 4), UNIT / 2, 12 * np.eye(D), UNIT / 2, dtype)
            for name, value in fields(reference).items():
                np.testing.assert_allclose(risk[name], value[i, j], ACCURACY[dtype], 1e-37)
                assert risk[name].dtype == dtype


def scaled_by_two():
    return SCALES | {"input_noise_std": 0.15, "covariate_shift_std": 0.1}


def test_infinite_means_follow_the_rank():
    for n in range(7, 12):
        risk = cell(n, 0, cov=np.diag(2 * SPECTRUM))
        assert np.isinf(risk["variance"]) == np.isinf(risk["gap"]) == (abs(n - 9) <= 1)
        assert np.isinf(risk["id_predictive_variance"]) == (n <= 10)
        assert np.isfinite(risk["squared_bias"])
        assert risk["ood_predictive_variance"] == np.inf
    assert cell(11, 0)["variance"] == pytest.approx(0.25 * 9 / (11 - 9 - 1), rel=1e-7)
    assert cell(1, 0, np.zeros(D))["id_risk"] == 0


def test_a_cell_that_cannot_be_resolved_is_nan_and_so_is_a_bad_traced_value():
    # At d = n the integrand is heavy from 1 to 1 / ridge.
    for risk in (cell(9, 1e-200), cell(2.5, 1), cell(3, -1), cell(3, 1, -SPECTRUM)):
        assert all(np.isnan(value) for value in risk.values())


@pytest.mark.slow
def test_published_values_and_the_warning():
    i = np.arange(1.0, 5001)
    # From an independent implementation of the same integrals: nine digits of B and V.
    for spectrum, n, ridge, reference in [
        (i**-2, 10, 0, (4.65600774e-05, 0.943716899)),
        (np.exp((1 - i) / 2) * (i <= 200), 20, 0, (6.97412777e-06 / 25, 11.3143518)),
        (np.where(i <= 10, 1, 1e-6), 11, 0, (2.01775146e-05, 14.5984087)),
        (i**-2, 1000, 0, (4.09921289e-07, 1.21132426)),
        (1 / i, 1000, 1e-3, (5.31780945e-04, 0.536601352)),
    ]:
        risk = rj.risk.expected(n, 5000, float(ridge), noise_std=1.0, spectrum=spectrum)
        np.testing.assert_allclose([risk.squared_bias, risk.variance], reference, 1e-7)
    with pytest.warns(RuntimeWarning, match="1 of 1 cells are NaN"):
        rj.risk.expected(5000, 5000, 1e-200, noise_std=1.0, spectrum=1 / i)


@pytest.mark.parametrize(
    "route", [functools.partial(rj.risk.expected, ridge=1), rj.risk.optimal_ridge]
)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spectrum": [1, -1, 1]}, r"spectrum must be finite and at least 0, but is -1.0 at index"),
        ({"spectrum": [1, 1]}, "d must be 2, to match"),
        ({"theta": [1, 1]}, r"theta must have shape \(d,\)"),
        ({"ood_theta": [1, 1, 1]}, "theta must be given too"),
        ({"ood_cov": -np.eye(3)}, "positive semi-definite"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"n": [1, 2], "noise_std": [1, 2, 3]}, "do not broadcast"),
    ],
)
def test_bad_input(route, change, message):
    with pytest.raises(rj.InputError, match=message):
        route(**{"n": 2, "d": 3, "noise_std": 1, "spectrum": [1, 2, 3]} | change)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_best_ridge_is_the_least_of_several_minima():
    # The large eigenvalues want a large ridge, and the signal on the small ones a small ridge.
    spectrum, rivals = np.where(np.arange(D) < 4, 1, 1e-5), np.logspace(-7, 6, 53)
    best_of = jax.jit(lambda v: rj.risk.optimal_ridge(6, D, **v, **SCALES))
    minima = set()
    for small, turn in [(10, 1), (40, 1), (300, 1), (40, -1), (40, 30)]:
        theta = np.where(spectrum == 1, 0.05, small)
        moment, relation = np.diag(spectrum), turn * theta
        best = best_of({"spectrum": spectrum, "theta": theta, "ood_theta": relation})
        at = functools.partial(
            cell, 6, spectrum=spectrum, theta=theta, cov=moment, ood_theta=relation
        )
        scanned = [at(ridge) for ridge in rivals]
        for name, found in [("id_risk", best.id_ridge), ("ood_risk", best.ood_ridge)]:
            curve, found = np.array([risk[name] for risk in scanned]), min(float(found), 1e12)
            minima.add(int(np.sum((curve[1:-1] < curve[:-2]) & (curve[1:-1] < curve[2:]))))
            nearby = [at(found * factor)[name] for factor in (0.999, 1.001)]
            assert at(found)[name] <= min(*curve, *nearby) * (1 + 1e-10)
    assert 2 in minima


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ACCURACY)
def test_the_best_ridge_against_the_isotropic_route(dtype):
    rows, scales = np.array([[1], [2], [11], [12], [14], [400]]), dict(SCALES)
    scales["noise_std"] = np.array([0, 1e-3, 0.5, 100], dtype)
    found = rj.risk.optimal_ridge(rows, D, spectrum=np.ones(D, dtype), ood_cov=3.0, **scales)
    scales["noise_std"] = scales["noise_std"].astype(float)
    reference = rj.risk.optimal_ridge(rows, D, ood_cov=3.0, **scales)
    # The bias is flat at ridge 0, where its slope is a difference of terms near 1 / tr(Sigma), and
    # it bends as 1 / tr(Sigma)^2. So an error in those terms moves the root by that much of D.
    floor = D * (1e-9 if dtype is np.float64 else 16 * np.finfo(dtype).eps)
    for name, value in fields(reference).items():
        np.testing.assert_allclose(fields(found)[name], value, ACCURACY[dtype], floor)


@pytest.mark.slow
def test_gradients():
    def risk(ridge, root, theta, factor, ood_theta):
        vectors = {"spectrum": root**2, "ood_cov": factor @ factor.T, "ood_theta": ood_theta}
        return rj.risk.expected(np.array([3, 20]), D, ridge, theta=theta, **vectors, **SCALES)

    root, factor = np.sqrt(SPECTRUM + 0.01), np.linalg.cholesky(MATRIX)
    assert_gradients(risk, 0.3, root, THETA, factor, OOD_THETA)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_gradients_of_one_row_and_of_the_best_ridge():
    def results(root, theta):
        vectors = {"spectrum": root**2, "theta": theta, **SCALES}
        return rj.risk.expected(1, D, 0.3, **vectors), rj.risk.optimal_ridge(5, D, **vectors)

    assert_gradients(results, np.sqrt(SPECTRUM + 0.01), THETA)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ACCURACY)
def test_the_contract(dtype):
    def call(n, spectrum):
        return rj.risk.expected(n, D, 0.1, spectrum=spectrum, theta=spectrum, **SCALES)

    # One row and a heavy tail share a batch.
    cases = [(np.array(n), (SPECTRUM + floor).astype(dtype)) for n, floor in ((1, 1), (12, 1e-3))]
    with jax.enable_x64(dtype == np.float64):
        rj.testing.check_contract(call, *cases, dtypes=[dtype], gradient="finite")
