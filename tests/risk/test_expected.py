import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients, fields, wishart_means

import reliability_jax as rj
from reliability_jax.risk import _wishart

HALVES = {"noise_std": 0.5, "input_noise_std": 0.5}
SIZES = np.array([1, 2, 3, 50, 65, 501, 1997, 1999, 2000])
N, D = SIZES[:, None, None], SIZES[None, :, None]
RIDGES = np.logspace(-6, 6, 13)


def test_reference_values():
    risk = rj.risk.expected(100, [50, 100, 101, 200, 20], [1, 1, 0.01, 50, 5], **HALVES)
    reference = [
        [0.2362585385, 0.5355231318, 0.4950010331, 0.5562512914],
        [1.1799540755, 1.6762959062, 2.6823344107, 3.2904180134],
        [11.9412299565, 15.1677351087, 44.7018010259, 55.8147512824],
        [0.6408096192, 0.7306072144, 0.8908096192, 1.0510120240],
        [0.0586532372, 0.2939899279, 0.3086532372, 0.3233165466],
    ]
    names = ["id_risk", "ood_risk", "id_predictive_variance", "ood_predictive_variance"]
    np.testing.assert_allclose(np.stack([fields(risk)[k] for k in names], 1), reference, rtol=1e-9)
    np.testing.assert_allclose(risk.id_honesty[3:], 1, rtol=1e-9)  # the best prior
    assert risk.ood_honesty[4] == pytest.approx(1.68, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d"), [(1, 1), (2, 1), (2, 2), (3, 4), (6, 6), (7, 5), (4, 40)])
def test_against_the_joint_density_in_high_precision(n, d):
    ridges = np.array([1e-30, 1e-17, 1e-12, 1e-6, 1e-2, 1.0, 1e2, 1e6])
    functions = [lambda x, r=r, k=k: x**k / (x + r) ** 2 for k in range(3) for r in ridges]
    flat, variance, fitted = np.reshape(wishart_means(n, d, functions), (3, -1))
    missed = d - min(n, d)
    risk = rj.risk.expected(n, d, ridges, noise_std=1, input_noise_std=1)
    tolerance = np.where(ridges >= 1e-12, 1e-9, 1e-7)
    for actual, reference in [
        (risk.variance, variance),
        (risk.gap_signal, fitted / d),
        (risk.id_predictive_variance, 1 + missed / ridges + variance + ridges * flat),
    ]:
        np.testing.assert_array_less(abs(actual / reference - 1), tolerance)
    # Below 1e-16, a bias of the order of the ridge is only right to an absolute 1e-16.
    np.testing.assert_allclose(risk.squared_bias, (missed + ridges**2 * flat) / d, 1e-9, 1e-16)


@pytest.mark.slow
def test_large_ridge_gives_the_wishart_moments():
    ridge = 1e9
    risk = rj.risk.expected(N, D, ridge, noise_std=1, input_noise_std=1)
    n, d = N.astype(float), D.astype(float)
    first, second = n * d, n * d * (n + d + 1)
    third = n * d * (n * n + d * d + 3 * n * d + 3 * n + 3 * d + 4)
    np.testing.assert_allclose(risk.variance * ridge**2, first - 2 * second / ridge, rtol=1e-9)
    np.testing.assert_allclose(
        risk.gap_signal * d * ridge**2, second - 2 * third / ridge, rtol=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d"), [(2000, 1994), (20_000, 20_010), (10**7, 3), (5, 10**7)])
@pytest.mark.optimised
def test_large_sizes_meet_the_inverse_wishart_mean(n, d):
    risk = rj.risk.expected(n, d, 1e-15, noise_std=1)
    assert risk.variance == pytest.approx(min(n, d) / (abs(n - d) - 1), rel=1e-9)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.optimised
def test_accuracy_over_the_stated_range(monkeypatch):
    def run(dtype, traced):
        def risk(n, d):
            return rj.risk.expected(n, d, RIDGES.astype(dtype), max_size=2000, **HALVES)

        return fields((jax.jit(risk) if traced else risk)(N, D))

    results = {(dtype, traced): run(dtype, traced) for dtype in ("f4", "f8") for traced in (0, 1)}
    monkeypatch.setattr(_wishart, "_LARGEST_STEP", 0.17)
    monkeypatch.setattr(_wishart, "_MARGIN", 9)
    converged = run("f8", traced=False)
    for (dtype, _), result in results.items():
        for name, values in result.items():
            assert values.dtype == dtype
            np.testing.assert_allclose(values, converged[name], {"f4": 1e-3, "f8": 1e-9}[dtype])


def test_closed_forms_at_ridge_zero():
    inf = np.inf
    risk = rj.risk.expected(10, [4, 8, 9, 10, 11, 12, 40], 0, signal_norm=2, **HALVES)
    variance = np.array([4 / 5, 8, inf, inf, inf, 10, 10 / 29]) / 4
    bias = 4 * np.array([0, 0, 0, 0, 1 / 11, 1 / 6, 3 / 4])
    np.testing.assert_allclose(risk.variance, variance, rtol=1e-15)
    np.testing.assert_allclose(risk.squared_bias, bias, rtol=1e-15)
    np.testing.assert_allclose(risk.gap, (4 - bias + variance) / 4, rtol=1e-15)
    np.testing.assert_allclose(risk.id_predictive_variance, [0.45, 2.25, inf, inf, inf, inf, inf])


def test_an_infinite_term_with_no_weight_adds_nothing():
    assert rj.risk.expected(10, 10, 0, noise_std=0, input_noise_std=0.5).ood_risk == 0.25
    assert rj.risk.expected(10, 10, 0, noise_std=1).gap == 0


def test_covariate_shift_scales_the_risk_and_input_noise_does_not():
    shifted = rj.risk.expected(20, 5, 0, noise_std=0.5, covariate_shift_std=2)
    noisy = rj.risk.expected(20, 5, 0, noise_std=0.5, input_noise_std=2)
    assert shifted.ood_risk == pytest.approx(5 * shifted.id_risk)
    assert noisy.ood_risk == pytest.approx(shifted.ood_risk + 4)
    assert noisy.ood_predictive_variance == shifted.ood_predictive_variance


@pytest.mark.slow
def test_gradients_in_every_argument():
    def risk(ridge, noise, jitter, drift, signal):
        scales = {"input_noise_std": jitter, "covariate_shift_std": drift, "signal_norm": signal}
        return rj.risk.expected(12, [5, 12, 30], ridge, noise_std=noise, **scales)

    for order in (1, 2):
        assert_gradients(risk, 0.7, 0.5, 0.4, 0.3, 1.5, order=order)


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-4), ("f8", 1e-9)])
def test_gradients_at_ridge_zero(dtype, rtol):
    def masked(ridge, noise):
        risk = rj.risk.expected(20, [12, 20], ridge, noise_std=noise).id_risk
        return jnp.where(jnp.isfinite(risk), risk, 0).sum()

    slopes = jax.grad(masked, (0, 1))(np.zeros((), dtype), np.ones((), dtype))
    inverse_square = 12 * 19 / (8 * 7 * 5)  # E tr S^-2
    np.testing.assert_allclose(slopes, [-2 * inverse_square, 2 * 12 / 7], rtol)


@pytest.mark.slow
def test_broadcasting_equals_single_calls(monkeypatch):
    monkeypatch.setattr(_wishart, "_BLOCK", 1000)  # several blocks, the last one short
    n, d = np.array([3, 9, 20]).reshape(3, 1, 1), np.array([2, 9, 14, 15, 16])
    ridge, noise = np.array([[0.5], [4.0]]) + d / 10, np.array([1.0, 2.0]).reshape(2, 1, 1, 1)
    whole = rj.risk.expected(n, d, ridge, noise_std=noise).id_risk
    cells = np.broadcast_arrays(n, d, ridge, noise)
    single = np.vectorize(lambda n, d, r, s: float(rj.risk.expected(n, d, r, noise_std=s).id_risk))
    np.testing.assert_allclose(whole, single(*cells), rtol=1e-9)
    np.testing.assert_allclose(rj.risk.expected(*cells[:3], noise_std=cells[3]).id_risk, whole)
