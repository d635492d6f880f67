"""Calls share two shapes, since each one compiles for seconds."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import logistic_oracle as oracle
import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import reliability_jax as rj
from reliability_jax.risk._link import ROUGH_SIGMOID, SIGMOID
from reliability_jax.risk._logits import Logits
from reliability_jax.risk._row_means import FINE, row_means

CELLS, FEATURES = 100, 150
INDEX = np.arange(1.0, FEATURES + 1)
FIGURES = [f.name for f in dataclasses.fields(rj.risk.LogisticRisk)[2:] if f.name[0] != "_"]
# The mixture is within 2.2e-9 of the sigmoid, and a score is a difference of a few such terms.
LINK = 1e-8


def isotropic(n, d, prior_std, signal_norm, input_noise_std=0.5, dtype=np.float64):
    """Up to CELLS cells, padded to that many."""
    given = np.broadcast_arrays(
        *map(np.atleast_1d, (n, d, prior_std, signal_norm, input_noise_std))
    )
    n, d, prior, signal, noise = (np.resize(x, CELLS).astype(dtype) for x in given)
    risk = rj.risk.logistic(n, d, prior_std=prior, signal_norm=signal, input_noise_std=noise)
    return jax.tree.map(lambda x: np.asarray(x)[: len(given[0])], risk)


def cell(risk, index):
    return jax.tree.map(lambda x: x[index], risk)


def shaped(n, prior_std, spectrum, theta):
    return rj.risk.logistic(
        n, FEATURES, prior_std=prior_std, spectrum=spectrum, theta=theta, input_noise_std=0.5
    )


@functools.cache
def whole_range():
    """n, d, prior_std and signal_norm: every corner of what users sweep, and then at random."""
    corners = np.meshgrid([1e-3, 0.3, 1e3], [1e-3, 1, 1e4], [0, 1, 100])
    drawn = 10 ** np.random.default_rng(0).uniform([-3, -3, -1], [3, 4, 2], (CELLS - 27, 3))
    ratio, prior, signal = np.vstack([np.reshape(corners, (3, -1)).T, drawn]).T
    return np.full(CELLS, 1000.0), 1000 * ratio, prior, signal


def test_the_mixtures_are_the_sigmoid():
    x = np.linspace(-40, 40, 4001)
    for mixture, bound in (SIGMOID, 2.2e-9), (ROUGH_SIGMOID, 4.5e-5):
        assert abs(mixture.blurred(jnp.asarray(x), jnp.zeros(())) - expit(x)).max() < bound


@pytest.mark.slow
def test_published_figures():
    risk = isotropic([400, 200, 4000], [100, 200, 800], [1, 1, np.inf], [2, 2, 5**0.5])
    table = [[0.2944, 0.7441, 0.1534], [0.3763, 1.2417, 0.2589]]
    np.testing.assert_allclose(np.c_[risk.id_error, risk.id_nll, risk.id_ece][:2], table, atol=5e-5)
    noisy = np.c_[risk.ood_error, risk.ood_nll, risk.ood_ece][0]
    np.testing.assert_allclose(noisy, [0.3193, 0.8979, 0.1912], atol=5e-5)
    m, q = 4 * risk.inflation[0], risk.weight_norm[0] ** 2
    np.testing.assert_allclose([m, q], [5.68731, 12.96325], atol=1e-5)
    # Sur and Candes: alpha and sigma at d / n = 0.2 and a signal variance of 5.
    alpha = risk.inflation[2]
    sigma = ((risk.weight_norm[2] ** 2 - 5 * alpha**2) / 0.2) ** 0.5
    np.testing.assert_allclose([alpha, sigma], [1.499, 4.744], atol=5e-4)

    risk = shaped(300, 0.1**-0.5, 1 / INDEX, np.full(FEATURES, 2 / np.sum(1 / INDEX) ** 0.5))
    found = [risk.id_error, risk.id_nll, risk.id_ece]
    np.testing.assert_allclose(found, [0.3102, 0.7734, 0.1618], atol=5e-5)


@pytest.mark.slow
def test_the_whole_range_is_solved_in_both_precisions():
    wide, narrow = (isotropic(*whole_range(), dtype=dtype) for dtype in (np.float64, np.float32))
    assert wide.ok.all()
    assert narrow.ok.all()
    for name in FIGURES:
        assert getattr(narrow, name).dtype == np.float32
        # `ok` promises three digits, and a difference of probabilities also has their rounding.
        np.testing.assert_allclose(
            getattr(narrow, name), getattr(wide, name), 1e-3, 1e-6, err_msg=name
        )
    assert (wide.id_ece >= abs(wide.id_overconfidence) - LINK).all()
    assert (wide.id_scaled_nll <= np.minimum(wide.id_nll, np.log(2)) + LINK).all()


def test_far_beyond_that_range_float32_is_right_or_flagged():
    drawn = 10 ** np.random.default_rng(1).uniform([0, -6, -9, -6], [7, 6, 9, 6], (CELLS, 4))
    drawn[:, 1] *= drawn[:, 0]
    # Squares that underflow, and a signal whose variance swamps the rest of a sum.
    drawn[:3] = [30, 28, 1e-9, 1e5], [284_100, 1.092, np.inf, 215_900], [1e6, 2, np.inf, 1e6]
    wide, narrow = (isotropic(*drawn.T, dtype=dtype) for dtype in (np.float64, np.float32))
    np.testing.assert_array_equal(narrow.problems["separable"], wide.problems["separable"])
    for name in FIGURES:
        found, expected = (getattr(risk, name)[narrow.ok] for risk in (narrow, wide))
        np.testing.assert_allclose(found, expected, 1e-3, 1e-6, err_msg=name)


def check_scores(risk, rho, m, q, squared_norm, rtol):
    close = functools.partial(np.testing.assert_allclose, rtol=rtol, atol=LINK)
    # A temperature is a ratio of scales, so it goes with the scale that it was found for.
    rescaled = q**0.5 / risk._id.scale
    for side, variance in ("id", q), ("ood", q + 0.25 * squared_norm):
        names = [f"{side}_{name}" for name in ("error", "nll", "ece", "overconfidence")]
        close([getattr(risk, name) for name in names], oracle.scores(rho, m, variance)[:4])
        scaled = oracle.scores(rho, m, variance, rescaled * risk.temperature)
        close([getattr(risk, f"{side}_scaled_{name}") for name in ("nll", "ece")], scaled[1:3])
        best = risk.temperature if side == "id" else risk.ood_temperature
        assert abs(oracle.scores(rho, m, variance, rescaled * best)[4]) < rtol


@pytest.mark.parametrize(
    "setting",
    [(1e4, 10, 10, 3), (400, 100, 0.2, 5), (400, 100, 1e-3, 100), (10, 1e4, 1e4, 100)],
    ids=["nearly calibrated", "crossing", "timid", "wild"],
)
def test_scores_against_adaptive_integration(setting):
    risk, rho = cell(isotropic(*setting), 0), setting[3] ** 2
    m, q = risk.inflation * rho, risk.weight_norm**2
    check_scores(risk, rho, m, q, q, 1e-6)

    radii, probabilities = np.array([0, 0.01, 0.5, 3]), np.array([0.01, 0.4999, 0.5, 0.9])
    attacked = [oracle.attacked(rho, m, q, radius * q**0.5) for radius in radii]
    np.testing.assert_allclose(risk.adversarial_accuracy(radii), attacked, atol=LINK)
    for curve, variance in (risk.id_reliability, q), (risk.ood_reliability, 1.25 * q):
        std = (rho - m**2 / variance) ** 0.5
        frequencies = [oracle.blurred(m / variance * o, std)[0] for o in logit(probabilities)]
        np.testing.assert_allclose(curve(probabilities), frequencies, atol=LINK)
        np.testing.assert_array_equal(curve([0, 1, 0, 1]), [0, 1, 0, 1])


def test_scores_of_any_one_fit_even_a_backward_one():
    random = np.random.default_rng(0)
    scale, unseen = 10 ** random.uniform([-2, -3], [3, 3], (12, 2)).T
    slope = scale * np.r_[-random.uniform(0, 2, 3), 10 ** random.uniform(-0.5, 1, 9)]
    scores = jax.jit(jax.vmap(lambda x: jnp.stack([x.error(), x.nll(), x.ece()])))
    laws = zip(slope**2 + unseen, slope * scale, scale**2, strict=True)
    expected = [oracle.scores(*law)[:3] for law in laws]
    np.testing.assert_allclose(scores(Logits(scale, slope, unseen)), expected, 1e-6, LINK)


def test_the_means_over_a_row_against_adaptive_integration():
    # Scale, slope, unseen variance and leverage: plain, timid, nearly separable, and hard margin.
    laws = np.array([[3.6, 1.6, 1.5, 2], [1e-3, 99, 30, 1e-6], [1e3, 4, 5, 2e3], [15, 3, 90, 1e10]])
    means = jax.jit(jax.vmap(lambda x: row_means(Logits(*x[:3]), x[3], 1.0, FINE)[:, 0]))(laws)
    for (scale, slope, unseen, v), (stiffness, drive, spread) in zip(laws, means, strict=True):
        rho, m = slope**2 + unseen, slope * scale
        found = [(m * stiffness + drive) / (rho + 1), spread, stiffness]
        np.testing.assert_allclose(found, oracle.hats(1, rho, m, scale**2, v), rtol=1e-6)


def test_separable_classes_are_flagged_with_no_figure():
    signals = np.array([0.0, 1.0, 100.0])
    edge = np.array([0.5, *map(oracle.separable_ratio, signals[1:])])
    sides = np.array([1 - 1e-3, 1 - 1e-6, 1 + 1e-6, 3])[:, None]
    setting = (1000 * edge * sides).ravel(), np.inf, np.tile(signals, 4)
    risk = isotropic(1000, *setting)
    np.testing.assert_array_equal(risk.ok, np.repeat([True, False, False, False], 3))
    np.testing.assert_array_equal(risk.problems["imprecise"], np.repeat([0, 1, 0, 0], 3))
    np.testing.assert_array_equal(risk.problems["separable"], np.repeat([0, 0, 1, 1], 3))
    assert "6 of 12 fits: The classes are separable" in risk.status.advice
    failed = cell(risk, 6)
    curves = failed.id_reliability, failed.ood_reliability, failed.adversarial_accuracy
    assert np.isnan([curve([0, 0.1, 0.5, 1]) for curve in curves]).all()
    assert np.isnan([getattr(risk, name)[3:] for name in FIGURES]).all()
    assert isotropic(1000, setting[0], 10.0, setting[2]).ok.all()


def test_with_no_signal_the_best_fit_says_a_half():
    risk = cell(isotropic(100, 50, 1.0, 0.0), 0)
    assert risk.ok
    assert risk.temperature == np.inf
    found = [risk.id_error, risk.ood_error, risk.id_scaled_nll, risk.id_scaled_ece]
    np.testing.assert_allclose(found, [0.5, 0.5, np.log(2), 0], atol=LINK)
    np.testing.assert_allclose(risk.id_reliability([0, 0.2, 0.9, 1]), 0.5, atol=LINK)


@pytest.mark.parametrize("prior_std", [1.0, np.inf])
def test_features_that_are_always_zero_change_nothing(prior_std):
    # All 150 would be separable. Inputs of twice the size match a prior and a signal of twice.
    risk = shaped(200, prior_std, 4.0 * (INDEX <= 50), np.full(FEATURES, 0.1))
    plain = cell(isotropic(200, 50, 2 * prior_std, 2 * 0.5**0.5, 0.25), 0)
    for name in set(FIGURES) - {"weight_norm"}:
        np.testing.assert_allclose(
            getattr(risk, name), getattr(plain, name), 1e-6, LINK, err_msg=name
        )
    assert not shaped(200, prior_std, 0 * INDEX, INDEX).ok


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"prior_std": 0.0}, "prior_std must be positive"),
        ({"prior_std": np.nan}, "prior_std must be positive"),
        ({"n": 0}, "n must be"),
        ({"signal_norm": -1}, "signal_norm must be"),
        ({"input_noise_std": np.inf}, "input_noise_std must be"),
        ({"spectrum": [1, -1]}, "spectrum must be"),
        ({"theta": [1, 2, 3]}, "d must be 3"),
        ({"n": [1, 2], "prior_std": [1, 2, 3]}, "do not broadcast"),
    ],
)
def test_bad_arguments_are_refused(bad, message):
    with pytest.raises(rj.InputError, match=message):
        rj.risk.logistic(**{"n": 10, "d": 2, "prior_std": 1.0} | bad)


def test_bad_arguments_of_the_curves_are_refused():
    risk = isotropic([100, 200], 50, 1.0, 1.0)
    with pytest.raises(rj.InputError, match="probability must be between 0 and 1"):
        risk.id_reliability(1.5)
    with pytest.raises(rj.InputError, match="radius must be"):
        risk.adversarial_accuracy(-1)
    with pytest.raises(rj.InputError, match="do not broadcast"):
        risk.adversarial_accuracy([0, 1, 2])


@pytest.mark.slow
def test_a_traced_bad_value_spoils_its_own_cell():
    settings = np.tile([100.0, 50, 1, 1, 0.5], (CELLS, 1))
    settings[range(5), range(5)] = -1

    def at(n, d, prior, signal, noise):
        return rj.risk.logistic(n, d, prior_std=prior, signal_norm=signal, input_noise_std=noise)

    risk = jax.jit(at)(*settings.T)
    np.testing.assert_array_equal(risk.ok, np.arange(CELLS) >= 5)
    np.testing.assert_array_equal(risk.problems["not_finite"], ~risk.ok)
    assert np.isnan([getattr(risk, name)[:5] for name in FIGURES]).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_gradients_against_finite_differences():
    @jax.jit
    def figures(x):
        n, prior, signal, noise, decay, tilt = x
        vectors = {"spectrum": INDEX**-decay * (INDEX < 140), "theta": INDEX**-tilt / 10}
        risk = rj.risk.logistic(
            n, FEATURES, prior_std=prior, signal_norm=signal, input_noise_std=noise, **vectors
        )
        curves = [risk.ood_reliability(0.8), risk.adversarial_accuracy(0.1)]
        return jnp.stack([getattr(risk, name) for name in FIGURES] + curves)

    backward = jax.jit(jax.jacrev(figures))
    for x in np.array(
        [
            [300, 3, 5, 0.5, 1, 0.2],
            [400, 0.2, 5, 0.2, 0.01, 0.01],
            [20, 1e4, 100, 0.01, 3, 1],
            [1e5, 1e-3, 30, 2, 0.5, 0.5],
            [340, np.inf, 1, 0.5, 0.01, 0.01],
        ]
    ):
        slopes = backward(x)
        assert np.isfinite(slopes).all()
        for index in np.flatnonzero(np.isfinite(x)):
            step = np.exp(1e-3 * np.outer([-2, -1, 1, 2], np.eye(6)[index]))
            difference = np.array([1, -8, 8, -1]) @ np.array([figures(x * s) for s in step]) / 12e-3
            # Values that are good to 1e-6, over a step of 1e-3.
            error = abs(slopes[:, index] * x[index] - difference)
            np.testing.assert_array_less(error, 1e-3 * (abs(difference) + abs(figures(x))) + 1e-5)
    assert np.isfinite(backward(np.array([100.0, 1, 0, 0, 1, 1]))).all()
    assert np.isnan(backward(np.array([100, np.inf, 1, 0.5, 1, 1]))[:, 0]).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_fixed_point_against_a_general_solver():
    def check(risk, n, prior_std, spectrum, theta, copies, rtol):
        rho = spectrum @ theta**2
        m, q = risk.inflation * rho, float(risk._id.scale) ** 2

        def leverage_gap(log_v):
            hats = oracle.hats(n, rho, m, q, np.exp(log_v))
            return np.log(oracle.moments(prior_std**-2, spectrum, theta, copies, *hats)[2]) - log_v

        v = np.exp(optimize.brentq(leverage_gap, -20, 35, xtol=1e-4))
        solved = oracle.solve(n, prior_std**-2, spectrum, theta, copies, (m, q, v))
        np.testing.assert_allclose([m, q, risk.weight_norm**2], solved[1:], rtol)
        check_scores(risk, *solved, rtol)

    edge = 1000 * oracle.separable_ratio(2.0)
    for d, prior_std, signal, rtol in [
        (1, 1e-3, 100, 1e-6),
        (1, 1e4, 100, 1e-6),
        (1, np.inf, 0.1, 1e-6),
        (1e6, 1e-3, 1, 1e-6),
        (1e6, 1e4, 100, 1e-6),
        (600, 1e4, 2, 1e-6),
        # The equations' error of 2e-8 grows by the inverse of the distance from the boundary.
        (edge * 0.99, np.inf, 2, 1e-5),
        (edge * 0.999, np.inf, 2, 1e-4),
        (edge * 1.001, 1e4, 2, 1e-4),
    ]:
        risk = cell(isotropic(1000, d, prior_std, signal), 0)
        check(risk, 1000, prior_std, np.ones(1), np.full(1, signal), d, rtol)
    for n, prior_std, spectrum, theta in [
        (50, 1e4, INDEX**-4, 100 / INDEX),
        (20, 30, np.exp(-INDEX / 2), np.ones(FEATURES)),
        (500, np.inf, (INDEX < 100) / INDEX**2, 1.0 * (INDEX > 1)),
    ]:
        check(shaped(n, prior_std, spectrum, theta), n, prior_std, spectrum, theta, 1, 1e-6)


def test_against_fits_scored_on_new_rows():
    n, trials, rows, radius = 300, 40, 2000, 0.1
    random, spectrum = np.random.default_rng(0), INDEX**-0.5
    theta = random.standard_normal(FEATURES) / 2
    risk = shaped(n, 1.0, spectrum, theta)

    def draw(count):
        X = random.standard_normal((count, FEATURES)) * spectrum**0.5
        return X, np.sign(X @ theta + random.logistic(size=count))

    def trial():
        w = LogisticRegression(fit_intercept=False, tol=1e-8).fit(*draw(n)).coef_[0]
        X, y = draw(rows)
        margins = y * (X @ w), y * ((X + 0.5 * random.standard_normal(X.shape)) @ w)
        losses = [np.logaddexp(0, -m / t).mean() for m in margins for t in (1, temperature)]
        survives = np.mean(margins[0] > radius * np.linalg.norm(w))
        return [*(np.mean(m < 0) for m in margins), *losses, survives, np.linalg.norm(w)]

    temperature = float(risk.temperature)
    draws = np.array([trial() for _ in range(trials)])
    limit = [risk.id_error, risk.ood_error, risk.id_nll, risk.id_scaled_nll, risk.ood_nll]
    limit += [
        risk.ood_scaled_nll,
        risk.adversarial_accuracy(np.full(4, radius))[0],
        risk.weight_norm,
    ]
    # Five standard errors, and the limit's own, which is of the order of 1 / d.
    bound = 5 * draws.std(axis=0, ddof=1) / trials**0.5 + np.array(limit) / FEATURES
    np.testing.assert_array_less(abs(draws.mean(axis=0) - np.array(limit)), bound)
