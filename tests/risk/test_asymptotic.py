from functools import partial

import jax
import numpy as np
import pytest
from oracles import assert_gradients, fields

import reliability_jax as rj

HALVES = {"noise_std": 0.5, "input_noise_std": 0.5}


def first_correction(n, d, ridge):
    """The 1 / n term of each field under HALVES, from random matrix theory.

    For real Gaussian X, the mean of sum f(x) over the eigenvalues of X'X / n exceeds its limit by
    (f(a) + f(b)) / 4, less half of f's mean under the arcsine law between the spectrum's edges.
    """
    angles = np.r_[0, (np.arange(200) + 0.5) / 200, 1].reshape(-1, 1, 1, 1) * np.pi
    x, r = 1 + d / n + 2 * (d / n) ** 0.5 * np.cos(angles), ridge / n

    def excess(f):
        return (f[0] + f[-1]) / 4 - f[1:-1].mean(axis=0) / 2

    bias, fitted = excess((r / (x + r)) ** 2) / d, excess((x / (x + r)) ** 2) / d
    variance, doubt = excess(x / (x + r) ** 2) / (4 * n), excess(1 / (x + r)) / (4 * n)
    gap = (fitted + variance) / 4
    return {
        "squared_bias": bias,
        "variance": variance,
        "id_risk": bias + variance,
        "ood_risk": bias + variance + gap,
        "gap": gap,
        "gap_signal": fitted / 4,
        "gap_variance": variance / 4,
        "id_predictive_variance": doubt,
        "ood_predictive_variance": 1.25 * doubt,
    }


@pytest.mark.slow
def test_the_error_against_the_exact_mean_falls_as_one_over_n():
    n = np.array([200, 2000]).reshape(2, 1, 1)
    grid = (n, n * np.array([[1], [2], [6]]) // 2, n * np.array([0.05, 1]))
    limit, exact = (
        fields(route(*grid, **HALVES)) for route in (rj.risk.asymptotic, rj.risk.expected)
    )
    first = first_correction(*grid)
    for name in limit.keys() - {"noise_variance"}:
        small, large = abs(limit[name] / exact[name] - 1).max(axis=(1, 2))
        assert small / large == pytest.approx(10, rel=0.05)
        # Less its derived first term, the error falls as 1 / n^2, which any other term would spoil.
        small, large = abs((exact[name] - limit[name] - first[name]) / exact[name]).max(axis=(1, 2))
        assert small / large == pytest.approx(100, rel=0.05), name


def test_ridge_zero():
    risk = rj.risk.asymptotic(100, [50, 100, 400], 0, **HALVES)
    np.testing.assert_allclose(risk.squared_bias, [0, 0, 0.75], atol=1e-15)
    np.testing.assert_allclose(risk.variance, [0.25, np.inf, 0.25 / 3])
    np.testing.assert_allclose(risk.gap_signal, [0.25, 0.25, 0.0625])
    np.testing.assert_allclose(risk.id_predictive_variance, [0.5, np.inf, np.inf])


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("d", [60, 240])
@pytest.mark.optimised
def test_a_power_law_with_non_gaussian_designs(d):
    rng, n, ridges = np.random.default_rng(0), 120, np.array([1e-3, 1.0])
    spectrum, theta = np.arange(1.0, d + 1) ** -1.0, np.arange(1.0, d + 1) ** -0.3
    root = rng.standard_normal((d, d)) / d
    shared = {"ood_cov": root @ root.T + np.diag(spectrum), **HALVES}
    X = rng.choice([-1.0, 1.0], (100, n, d)) * np.sqrt(spectrum)
    conditional = partial(rj.risk.conditional, theta=theta, ridge=ridges, id_cov=spectrum, **shared)
    real = fields(jax.vmap(conditional)(X))
    limit = fields(rj.risk.asymptotic(n, d, ridges, spectrum=spectrum, theta=theta, **shared))
    for name, draws in real.items():
        # Monte Carlo error, plus the O(1 / n) of the limit; here that is at most 3 / |n - d|.
        slack = 5 * draws.std(axis=0) / 10 + 3 / abs(n - d) * abs(limit[name])
        np.testing.assert_array_less(abs(draws.mean(axis=0) - limit[name]), slack, name)


def test_zero_eigenvalues_are_absent_features():
    ridges, theta = [0, 0.5], np.r_[np.full(30, 30**-0.5), np.zeros(20)]
    padded = rj.risk.asymptotic(
        40, 50, ridges, noise_std=1, spectrum=1.0 * (theta > 0), theta=theta
    )
    plain = rj.risk.asymptotic(40, 30, ridges, noise_std=1)
    for name, values in fields(plain).items():
        np.testing.assert_allclose(fields(padded)[name], values, rtol=1e-12)


def test_float32_keeps_its_digits_at_the_peak():
    d, ridges = np.array([[1], [999], [1000], [1001], [10**6]]), np.logspace(-6, 6, 13)
    low, high = (rj.risk.asymptotic(1000, d, ridges.astype(t), **HALVES) for t in ("f4", "f8"))
    for name, values in fields(low).items():
        np.testing.assert_allclose(values, fields(high)[name], rtol=1e-5)


def test_gradients_pass_through_the_root():
    @jax.jit
    def risk(n, ridge, spectrum, theta):
        return rj.risk.asymptotic(n, 4, ridge, spectrum=spectrum, theta=theta, **HALVES)

    vector = np.array([2, 1, 0.5, 0.2])
    assert_gradients(risk, [2.0, 9.0], 0.3, vector, vector)


def test_gradient_at_ridge_zero():
    slopes = jax.grad(lambda d: rj.risk.asymptotic(100, d, 0, noise_std=1).id_risk.sum())
    np.testing.assert_allclose(slopes(np.array([50.0, 200.0])), [100 / 50**2, 1 / 400 - 1 / 100])


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ({"spectrum": np.ones(4)}, "d must be 4"),
        ({"spectrum": np.ones(3), "theta": np.ones(2)}, "theta must have shape"),
        ({"spectrum": 1.0}, "spectrum must have shape"),
        ({"spectrum": [1, -1, 1]}, "spectrum must be finite and at least 0"),
    ],
)
def test_bad_vectors(vectors, message):
    with pytest.raises(ValueError, match=message):
        rj.risk.asymptotic(5, 3, 1, noise_std=1, **vectors)
