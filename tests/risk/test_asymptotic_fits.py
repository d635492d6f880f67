"""The limit for random features, averaged fits, a changed relation and a negative ridge."""

from functools import partial

import jax
import numpy as np
import pytest
from oracles import STANDARD_ERRORS, assert_gradients, fields
from scipy.optimize import brentq

import reliability_jax as rj

SCALES = {"noise_std": 0.7, "input_noise_std": 0.3, "covariate_shift_std": 0.5}


def population(copies, zeros):
    """Four eigenvalues, each `copies` times. Any count of copies has the same limit."""
    spectrum = np.repeat([3, 1, 0.5, 0.0 if zeros else 0.25], copies)
    theta, ood_theta, mean = (
        np.repeat(each, copies) / copies**0.5
        for each in ([1, -0.5, 0.8, 0.6], [0.7, 0, 1, -0.2], [0.5, 0.5, -1, 1])
    )
    # The mean's share of a trace falls as 1 / copies, and its share of the bias stays.
    ood_cov = np.diag(np.repeat([1, 2, 0.3, 0.8], copies)) + np.outer(mean, mean)
    return {"spectrum": spectrum, "theta": theta, "ood_cov": ood_cov, "ood_theta": ood_theta}


def simulated(rng, n, ridge, features, members, subsample, spectrum, theta, ood_cov, ood_theta):
    """The fields for one draw of the design, rows and projections, from their definitions."""
    d, noise, jitter = len(theta), SCALES["noise_std"] ** 2, SCALES["input_noise_std"] ** 2
    X, identity = rng.standard_normal((n, d)) * spectrum**0.5, np.eye(d)
    hats, doubt = np.zeros((members, d, n)), np.zeros((d, d))
    for hat in hats:
        rows = rng.permutation(n)[:subsample]
        P = rng.standard_normal((d, features)) / features**0.5 if features else identity
        Z = X[rows] @ P
        # 1e-7 stands for ridge 0, and leaves a flat direction a variance of 1e7.
        inverse = P @ np.linalg.inv(Z.T @ Z + (ridge or 1e-7) * np.eye(Z.shape[1]))
        hat[:, rows] = inverse @ Z.T
        doubt += noise * inverse @ P.T / members
    hat = hats.mean(axis=0)
    mean, scatter = hat @ X @ theta, noise * hat @ hat.T
    for own in hats - hat:
        doubt += (np.outer(own @ (X @ theta), own @ (X @ theta)) + noise * own @ own.T) / members
    C = ood_cov + SCALES["covariate_shift_std"] ** 2 * identity
    bias, variance = spectrum @ (mean - theta) ** 2, spectrum @ scatter.diagonal()
    ood_bias = (mean - ood_theta) @ C @ (mean - ood_theta) + jitter * mean @ mean
    ood_variance = np.sum((C + jitter * identity) * scatter)
    return {
        "squared_bias": bias,
        "variance": variance,
        "ood_risk": ood_bias + ood_variance,
        "gap_signal": ood_bias - bias,
        "gap_variance": ood_variance - variance,
        "id_predictive_variance": noise + spectrum @ doubt.diagonal(),
        "ood_predictive_variance": noise + np.sum((C + jitter * identity) * doubt),
    }


# n, ridge, features and subsample in units of d / 4; members; whether a quarter of the inputs is 0.
FITS = {
    "few features": (6, 0, 2, 6, 1, False),
    "few rows": (2, 0, 6, 2, 1, False),
    "features at the peak": (3, 1, 3, 3, 1, True),
    "every direction learned": (8, 0, 6, 8, 1, True),
    "averaged features": (6, 0, 2, 4, 3, True),
    "averaged, with a ridge": (4, 0.5, 5, 2, 3, False),
    "averaged rows": (6, 0, None, 2, 3, False),
    "averaged rows, with a ridge": (8, 1, None, 6, 2, True),
    "negative, tall": (12, -0.4, None, 12, 1, False),
    "negative, wide": (1, -0.3, None, 1, 1, False),
    "negative, few features": (8, -0.5, 1, 5, 2, False),
    "negative, few rows": (2, -0.15, 8, 1, 2, False),
    "negative, every direction learned": (12, -0.15, 10, 12, 2, True),
}


def assert_matches_simulation(fit, copies, trials):
    *sizes, members, zeros = FITS[fit]
    n, ridge, features, subsample = (size and size * copies for size in sizes)
    rng, vectors = np.random.default_rng(0), population(copies, zeros)
    draws = [
        simulated(rng, n, ridge, features, members, subsample, **vectors) for _ in range(trials)
    ]
    shape = {"features": features, "members": float(members), "subsample": subsample}
    limit = fields(rj.risk.asymptotic(n, 4 * copies, ridge, **shape, **vectors, **SCALES))
    for name in draws[0]:
        values = np.array([draw[name] for draw in draws])
        if limit[name] == np.inf:
            # A flat direction, or one that a negative ridge gives a negative precision.
            assert name.endswith("predictive_variance")
            assert ridge < 0 or values.min() > 1e5
            continue
        # The finite-size term is 1 / (gap - 1) for 1 / gap, at each of up to two gaps between
        # sizes, which are 2 copies or more. A difference of risks inherits theirs.
        size = limit["ood_risk"] if name.startswith("gap") else limit[name]
        slack = STANDARD_ERRORS * values.std() / trials**0.5 + size / copies + 1e-9
        assert abs(values.mean() - limit[name]) < slack, name


@pytest.mark.parametrize(
    "fit", ["averaged features", "averaged, with a ridge", "negative, few features"]
)
def test_every_field_against_simulation(fit):
    assert_matches_simulation(fit, copies=16, trials=100)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("fit", FITS)
def test_every_field_against_a_larger_simulation(fit):
    assert_matches_simulation(fit, copies=50, trials=100)


def test_isotropic_features_have_their_closed_forms_at_ridge_zero():
    n, d, p = 100, 300, np.array([20.0, 90, 110, 250, 400])
    risk = rj.risk.asymptotic(n, d, 0, noise_std=1, features=p)
    # Too few features: least squares, with the unreached signal as noise. Else Bach (2023).
    bias = np.where(p < n, (1 - p / d) * n / (n - p), (1 - n / d) * p / (p - n))
    variance = np.where(p < n, p / (n - p), n / (d - n) + n / (p - n))
    np.testing.assert_allclose([risk.squared_bias, risk.variance], [bias, variance], 1e-13)


def test_averaged_rows_mix_two_risks():
    n, k, ridge, members = 90, 30, 0.3, np.array([1, 2, 7, np.inf])
    s, theta = 1 / np.arange(1.0, 51), np.cos(np.arange(50))
    kappa = brentq(lambda x: k - ridge / x - np.sum(s / (s + x)), 1e-9, 9, xtol=1e-16)
    f, b = np.sum((s / (s + kappa)) ** 2), np.sum(s * (kappa * theta / (s + kappa)) ** 2)
    one, all_ = ((b + f / m) / (1 - f / m) for m in (k, n))
    risk = rj.risk.asymptotic(
        n, 50, ridge, noise_std=1, spectrum=s, theta=theta, members=members, subsample=k
    )
    np.testing.assert_allclose(risk.id_risk, one / members + (1 - 1 / members) * all_, 1e-12)


@jax.jit
def _full(n, ridge, features, members, subsample, spectrum, theta, ood_cov, ood_theta):
    vectors = {"spectrum": spectrum, "theta": theta, "ood_cov": ood_cov, "ood_theta": ood_theta}
    shape = {"features": features, "members": members, "subsample": subsample}
    return rj.risk.asymptotic(n, 4, ridge, **shape, **vectors, **SCALES)


VECTORS = np.array([[3, 1, 0.5, 0.25], [1, -0.5, 0.8, 0.6], [1, 2, 0.3, 0.8], [0.7, 0, 1, -0.2]])


@pytest.mark.slow
def test_endless_features_and_equal_members_are_the_plain_fit():
    n, ridge = np.array([[2.0], [9]]), np.array([-0.05, 0, 0.7])
    vectors = dict(zip(["spectrum", "theta", "ood_cov", "ood_theta"], VECTORS, strict=True))
    plain = fields(rj.risk.asymptotic(n, 4, ridge, **vectors, **SCALES))
    for name, values in fields(_full(n, ridge, 1e200, 5.0, n, *VECTORS)).items():
        np.testing.assert_allclose(values, plain[name], 1e-12, 1e-15)


def test_the_peak_is_infinite_until_the_members_are_endless():
    risk = rj.risk.asymptotic(100, 200, 0, noise_std=1, features=100, members=[1, 9, np.inf])
    assert (np.array([risk.squared_bias, risk.variance, risk.ood_risk])[:, :2] == np.inf).all()
    # Endless members act like the plain fit with the same kappa.
    np.testing.assert_allclose([risk.squared_bias[2], risk.variance[2]], [0.5, 1])


@pytest.mark.slow
def test_float32_keeps_its_digits_at_every_peak():
    d, features = (
        np.array([500, 1000, 3000])[:, None, None],
        np.c_[[499, 500, 999, 1000, 1001, 1e9]],
    )
    ridges = np.logspace(-12, 6, 10)
    call = partial(rj.risk.asymptotic, 1000, d, features=features, members=3, **SCALES)
    low, high = (fields(call(ridges.astype(dtype))) for dtype in ("f4", "f8"))
    for name, values in low.items():
        assert values.dtype == "f4"
        np.testing.assert_allclose(values, high[name], rtol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_gradients_in_every_argument():
    # Short of features, of rows, of both alike and of neither; then below ridge 0.
    features, subsample = [2.0, 7, 3, 8, 1, 9], [6.0, 2, 3, 7, 6, 8]
    ridge = [0.3, 0.3, 0.1, 0.3, -0.2, -0.02]
    assert_gradients(_full, 9.0, ridge, features, 2.5, subsample, *VECTORS)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_gradients_at_ridge_zero_and_at_the_peak_of_endless_members():
    def risk(ridge, size, spectrum):
        features, members = size * np.array([2, 7, 3]), np.array([2, 2, np.inf])
        rows, ridges = size * np.array([6, 2, 3]), ridge * np.array([1, 1, 0])
        return _full(9.0, ridges, features, members, rows, spectrum, *VECTORS[1:]).ood_risk

    assert_gradients(risk, 0.0, 1.0, VECTORS[0])


def test_the_slope_in_a_negative_ridge_with_features():
    def risk(ridge):
        return rj.risk.asymptotic(8, 4, ridge, noise_std=1, features=[1, 12], members=2).id_risk

    assert_gradients(risk, -0.1)


@pytest.mark.parametrize(("n", "d"), [(100, 25), (25, 100)])
def test_the_limit_ends_at_the_edge_of_marchenko_and_pastur(n, d):
    with pytest.raises(rj.InputError, match=r"above -25, .* but is -26.0 at index \[1\]"):
        rj.risk.asymptotic(n, d, [-1, -26], noise_std=1)
    ridges = -25 * np.array([0.5, 1 - 1e-9, 1 + 1e-9, 1.5, 4, 9, 10, 1e9])
    risk = jax.jit(partial(rj.risk.asymptotic, n, d, noise_std=1))(ridges)
    for values in fields(risk).values():
        np.testing.assert_array_equal(np.isnan(values), ridges < -25)
    # The mean of x / (x + ridge)^2 over that law, by the midpoint rule in an angle.
    angle = (np.arange(200) + 0.5) * np.pi / 200
    x = 125 + 100 * np.cos(angle)
    weight = np.sin(angle) ** 2 / x
    variance = 25 * np.average(x / (x - 12.5) ** 2, weights=weight)
    assert risk.variance[0] == pytest.approx(variance, rel=1e-12)
    assert np.isfinite(risk.id_predictive_variance[0]) == (d < n)


@pytest.mark.parametrize(("n", "features"), [(8, 1), (1, 8), (2, 3), (12, 9)])
def test_with_features_it_ends_at_the_lowest_ridge_that_any_kappa_gives(n, features):
    s = VECTORS[0]
    kappa = np.linspace(-0.25, 4, 400_001)[1:]
    f = np.sum(s / (s + kappa[:, None]), axis=1)
    curve = (kappa * (n - f) * (1 - f / features))[::-1]
    least = curve[np.argmax(np.diff(curve) > 0)]
    with pytest.raises(rj.InputError, match="ridge must be above") as error:
        rj.risk.asymptotic(n, 4, -99.0, noise_std=1, spectrum=s, features=features)
    assert float(str(error.value).split()[4][:-1]) == pytest.approx(least, rel=1e-5)
    ridges = least * np.r_[0.999, np.geomspace(1.001, 1e4, 200)]
    risk = _full(float(n), ridges, float(features), 1.0, float(n), *VECTORS)
    np.testing.assert_array_equal(np.isnan(risk.id_risk), ridges < least)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": 0}, "features must be finite and positive"),
        ({"members": 0.5}, "members must be at least 1"),
        ({"members": np.nan}, "members must be at least 1"),
        ({"subsample": -1}, "subsample must be finite and positive"),
        ({"subsample": 4, "n": [5, 3]}, r"subsample must be at most n, but is 4.0 at index \[1\]"),
        ({"features": [1, 2], "members": [1, 2, 3]}, r"features \(2,\), members \(3,\)"),
        ({"ood_theta": [1, 1, 1]}, "theta must be given too"),
        ({"ridge": -1e-30, "subsample": 3}, "ridge must be at least 0, where the limit ends"),
        ({"ridge": -1e-30, "features": 3}, "ridge must be at least 0, where the limit ends"),
        ({"ridge": -1e-30, "features": 2, "n": 2}, "ridge must be at least 0, where"),
    ],
)
def test_bad_input_raises_even_inside_jit(change, message):
    call = partial(rj.risk.asymptotic, **{"n": 5, "d": 3, "ridge": 1, "noise_std": 1} | change)
    for run in (call, jax.jit(call)):
        with pytest.raises(rj.InputError, match=message):
            run()


def test_a_traced_bad_value_spoils_only_its_own_cell():
    good, bad = [9.0, 0, 6, 2, 7], [-1, -9, 0, 0.5, 10]
    cells = np.where(np.eye(6, 5, dtype=bool), bad, good)
    for values in fields(_full(*cells.T, *VECTORS)).values():
        np.testing.assert_array_equal(np.isnan(values), np.arange(6) < 5)
