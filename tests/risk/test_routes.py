"""What all routes share: agreement with brute force, and the handling of bad input."""

from functools import partial

import jax
import numpy as np
import pytest
from oracles import assert_mean, fields, simulate

import reliability_jax as rj

HALVES = {"noise_std": 0.5, "input_noise_std": 0.5}
ROUTES = {
    "expected": rj.risk.expected,
    "sample": lambda *args, **kwargs: rj.risk.sample(jax.random.key(0), *args, trials=2, **kwargs),
    "asymptotic": rj.risk.asymptotic,
}


@pytest.mark.parametrize(("d", "ridge"), [(5, 0), (30, 0), (14, 0.5), (15, 0.5), (30, 8)])
@pytest.mark.optimised
def test_expected_and_sample_against_brute_force(d, ridge):
    rng, trials, identity = np.random.default_rng(0), 3000, np.eye(d)
    X, theta = rng.standard_normal((trials, 14, d)), np.full(d, 2 / d**0.5)
    real = simulate(rng, X, theta, ridge, id_root=identity, ood_root=1.25 * identity, **HALVES)
    scales = {"covariate_shift_std": 0.75, "signal_norm": 2, **HALVES}
    expected = fields(rj.risk.expected(14, d, ridge, **scales))
    sampled = fields(rj.risk.sample(jax.random.key(0), 14, d, ridge, trials=trials, **scales))
    for name, draws in real.items():
        assert_mean(draws, expected[name])
        assert_mean(draws - sampled[name], 0)


@pytest.mark.parametrize(("d", "ridge"), [(4, 0), (12, 0), (12, 0.5)])
def test_conditional_against_brute_force_on_correlated_designs(d, ridge):
    rng = np.random.default_rng(0)
    theta, (id_root, ood_root) = rng.standard_normal(d), rng.standard_normal((2, d, d))
    X = rng.laplace(size=(8, d)) @ id_root
    roots = {"id_root": id_root, "ood_root": ood_root}
    real = simulate(rng, np.tile(X, (3000, 1, 1)), theta, ridge, **roots, **HALVES)
    moments = {"id_cov": id_root.T @ id_root, "ood_cov": ood_root.T @ ood_root}
    risk = fields(rj.risk.conditional(X, theta, ridge, **moments, **HALVES))
    for name, draws in real.items():
        assert_mean(draws, risk[name])


def test_asymptotic_against_brute_force():
    rng, n, d = np.random.default_rng(0), 80, 120
    spectrum, theta = 1 / np.arange(1.0, d + 1), rng.standard_normal(d) / 3
    X, root = rng.standard_normal((150, n, d)) * spectrum**0.5, np.diag(spectrum**0.5)
    real = simulate(rng, X, theta, 0.5, id_root=root, ood_root=2 * root, **HALVES)
    vectors = {"spectrum": spectrum, "theta": theta, "ood_cov": 4 * spectrum}
    risk = fields(rj.risk.asymptotic(n, d, 0.5, **vectors, **HALVES))
    for name, draws in real.items():
        assert_mean(draws, risk[name])  # the Monte Carlo error here exceeds the O(1 / n) bias


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"d": [3, -1]}, r"d must be .* at index \[1\]"),
        ({"d": np.nan}, "d must be"),
        ({"ridge": -1}, "ridge must be {least}, but is -1"),
        ({"ridge": np.inf}, "ridge must be"),
        ({"noise_std": np.nan}, "noise_std must be"),
        ({"input_noise_std": -1}, "input_noise_std must be"),
        ({"d": [1, 2], "ridge": [1, 2, 3]}, r"d \(2,\), ridge \(3,\)"),
        ({"d": [1, 2], "signal_norm": [1, 2, 3]}, r"signal_norm \(3,\)"),
    ],
)
def test_concrete_bad_values_raise_even_inside_jit(route, change, message):
    call = partial(ROUTES[route], **{"n": 5, "d": 3, "ridge": 1, "noise_std": 1} | change)
    # The limit ends at -(sqrt(5) - sqrt(3))^2.
    least = "above -0.254033, .*" if route == "asymptotic" else "finite and at least 0"
    for run in (call, jax.jit(call)):
        with pytest.raises(ValueError, match=message.format(least=least)):
            run()


@pytest.mark.parametrize("route", ROUTES)
def test_a_traced_bad_value_spoils_only_its_own_cell(route):
    bound = {} if route == "asymptotic" else {"max_size": 8}
    risk = jax.jit(jax.vmap(lambda d, r, s: ROUTES[route](5, d, r, noise_std=s, **bound)))
    result = risk(np.array([3, 0, 3, 3]), np.array([1.0, 1, -1, 1]), np.array([1.0, 1, 1, -1]))
    reference = fields(ROUTES[route](5, 3, 1.0, noise_std=1.0))
    for name, values in fields(result).items():
        np.testing.assert_allclose(values[0], reference[name], rtol=1e-9)
        assert np.isnan(values[1:]).all()


def test_size_limits():
    expected = partial(rj.risk.expected, ridge=1.0, noise_std=1)
    with pytest.raises(ValueError, match="give max_size"):
        jax.jit(expected)(5, 3)
    with pytest.raises(ValueError, match="d must be a whole number"):
        expected(5, 2.5)
    with pytest.raises(ValueError, match="from 1 to 8, but is 9"):
        expected(5, 9, max_size=8)
    with pytest.raises(ValueError, match=r"min\(n, d\) must be .* 100,000"):
        expected(10**6, 10**6)
    assert np.isnan(jax.jit(partial(expected, max_size=8))(5, 9).id_risk)
