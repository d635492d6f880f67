"""The gallery's models against exact answers: in float32, and as one program for all data sets."""

import ast
import re
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import STANDARD_ERRORS
from scipy import special, stats

import reliability_jax as rj

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[2] / "docs" / "gallery.md"
SETS, DRAWS = 2, 4000


@pytest.fixture(scope="module")
def page():
    """Its functions, without the code that fits them."""
    code = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)))
    code.body = [
        n for n in code.body if isinstance(n, ast.Import | ast.ImportFrom | ast.FunctionDef)
    ]
    names = {}
    exec(compile(code, PAGE.name, "exec"), names)
    return SimpleNamespace(**names)


@pytest.fixture
def random():
    return np.random.default_rng(1)


def each_fit(analyse, *data):
    """For each data set: its arrays, and then what `analyse` found, the `info` first."""
    with jax.enable_x64(False):
        keys = jax.random.split(jax.random.key(0), (2, SETS))
        found = jax.device_get(jax.jit(jax.vmap(analyse))(*keys, *data))
    assert found[0].ok.all(), rj.infer.summary(found[0])
    return [jax.tree.map(lambda leaf, i=i: leaf[i], (*data, *found)) for i in range(SETS)]


def grid(*ranges, points=36):
    """Each parameter's values at the nodes, `(nodes, 1)`, and the log of a cell's volume."""
    axes = [np.linspace(*ends, points) for ends in ranges]
    nodes = [values.reshape(-1, 1) for values in np.meshgrid(*axes)]
    return *nodes, np.log([axis[1] - axis[0] for axis in axes]).sum()


def assert_average(found, expected, std, ess):
    """Within the Monte Carlo error of the fit, and of drawing from it."""
    slack = STANDARD_ERRORS * std * np.sqrt(1 / ess + 1 / DRAWS)
    np.testing.assert_array_less(np.abs(found - expected), slack)


def assert_moments(draws, weights, means, variances=0, ess=np.inf):
    """Against a weighted mixture, whose components have these means and variances."""
    mean = weights @ means
    variance, squares = weights @ ((means - mean) ** 2 + variances), (draws - mean) ** 2
    assert_average(draws.mean(axis=0, dtype=float), mean, variance**0.5, ess)
    assert_average(squares.mean(axis=0), variance, squares.std(axis=0), ess)


def assert_chances(shares, chances, ess):
    """An event too rare for the normal approximation is allowed the error of a commoner one."""
    assert_average(shares, chances, np.sqrt(chances * (1 - chances) + 1 / ess), ess)


def assert_evidence(info, logs):
    slack = STANDARD_ERRORS * info.log_evidence_standard_error
    np.testing.assert_allclose(info.log_evidence, special.logsumexp(logs), atol=slack)


@pytest.mark.exhaustive
def test_a_known_and_a_new_clinic_against_conjugacy_given_the_spread(page, random):
    clinic, asked = np.repeat(np.arange(8), 5), np.array([0, 8])

    def analyse(fit_key, draw_key, score):
        data = {"clinic": clinic, "score": score}
        joint = rj.log_joint(page.clinics, data, rows=tuple(data))
        posterior, info = rj.infer.nuts(fit_key, joint, target_acceptance=0.9)
        new = {"clinic": asked, "count": 9}
        patients = rj.predict(draw_key, posterior, joint, new, redraw="offset", draws=DRAWS)
        return info, patients.members.loc

    def given(spread, score):
        def cov(a, b):
            return 4 + spread**2 * np.equal.outer(a, b)

        own, cross = cov(clinic, clinic) + np.eye(40), cov(clinic, asked)
        gain = np.linalg.solve(own, cross).T
        log = stats.multivariate_normal(cov=own).logpdf(score) + stats.halfnorm.logpdf(spread)
        return log, gain @ score, np.diag(cov(asked, asked) - gain @ cross)

    scores = random.normal(random.normal(1, 0.8, (SETS, 8))[:, clinic])
    for score, info, centres in each_fit(analyse, scores):
        nodes = [given(spread, score) for spread in np.arange(0.025, 5, 0.05)]
        logs, means, variances = map(np.array, zip(*nodes, strict=True))
        assert_moments(centres, special.softmax(logs), means, variances, info.ess)


def test_a_forecast_against_the_kalman_filter(page, random):
    def analyse(fit_key, draw_key, y):
        joint = rj.log_joint(page.trend, {"y": y})
        posterior, info = rj.infer.laplace(fit_key, joint)
        forecast = rj.predict(draw_key, posterior, joint, {"future": 5}, draws=DRAWS)
        return info, forecast.members.loc

    move = np.array([[1, 1], [0, 1]])

    def advanced(mean, cov):
        return move @ mean, move @ cov @ move.T + np.diag([0.3**2, 0])

    series = random.normal(random.normal(0.2, 0.3, (SETS, 30)).cumsum(axis=1), 0.5)
    for y, info, levels in each_fit(analyse, series):
        mean, cov, evidence = np.zeros(2), np.diag([0, 1]), 0  # of the level and the drift
        for value in y:
            mean, cov = advanced(mean, cov)
            variance = cov[0, 0] + 0.5**2
            evidence += stats.norm.logpdf(value, mean[0], variance**0.5)
            gain = cov[0] / variance
            mean, cov = mean + gain * (value - mean[0]), cov - np.outer(gain, cov[0])
        # A rounding of each of the 61 terms, at the size of their sum.
        np.testing.assert_allclose(info.log_evidence, evidence, 61 * np.finfo("f").eps)
        for step in range(29, 35):
            assert_moments(levels[:, step], np.ones(1), mean[:1], cov[0, 0])
            mean, cov = advanced(mean, cov)


@pytest.mark.exhaustive
def test_a_mixture_and_its_labels_against_quadrature(page, random):
    def analyse(fit_key, draw_key, marker):
        joint = rj.log_joint(page.carriers, {"marker": marker}, rows="marker")
        posterior, info = rj.infer.importance(fit_key, joint)
        return info, posterior.sample(draw_key, DRAWS)

    share, base, gap, cell = grid((0.05, 0.85), (-1.5, 1.5), (1, 5))
    prior = stats.beta(4, 4).logpdf(share) + stats.norm.logpdf(base)
    prior += stats.lognorm(0.3, scale=np.e).logpdf(gap) + cell
    markers = random.normal(3 * (random.random((SETS, 60)) < 0.4))
    for marker, info, draws in each_fit(analyse, markers):
        carrying = share * stats.norm.pdf(marker - base - gap)
        either = carrying + (1 - share) * stats.norm.pdf(marker - base)
        logs = prior[:, 0] + np.log(either).sum(axis=1)
        weights, found = special.softmax(logs), np.c_[draws["share"], draws["base"], draws["gap"]]
        assert_evidence(info, logs)
        assert_moments(found, weights, np.c_[share, base, gap], ess=info.ess)
        assert_chances(draws["carrier"].mean(0), weights @ (carrying / either), info.ess)


@pytest.mark.exhaustive
def test_hidden_paths_against_the_forward_backward_algorithm(page, random):
    def analyse(fit_key, draw_key, cases):
        joint = rj.log_joint(page.outbreaks, {"cases": cases})
        posterior, info = rj.infer.importance(fit_key, joint)
        return info, posterior.sample(draw_key, DRAWS)

    *free, cell = grid((-5.5, 0.5), (0, 1.8), (0.6, 2.8), points=28)
    switch, calm, excess = special.expit(free[0]), np.exp(free[1]), np.exp(free[2])
    prior = stats.beta(2, 10).logpdf(switch) + np.log(switch * (1 - switch)) + cell
    prior += stats.norm.logpdf(free[1], 1, 0.5) + stats.norm.logpdf(free[2], 2, 0.5)

    def moved(chances):
        return (1 - switch) * chances + switch * chances[:, ::-1]

    counts = random.poisson(np.repeat([3, 9, 3, 9], [20, 10, 15, 5]), (SETS, 50))
    for cases, info, draws in each_fit(analyse, counts):
        emitted = stats.poisson.pmf(cases[:, None, None], np.c_[calm, calm + excess])
        forward, backward = [np.eye(2)[:1]], [np.ones(2)]
        for early, late in zip(emitted, emitted[::-1], strict=True):
            forward.append(moved(forward[-1]) * early)
            backward.append(moved(backward[-1] * late))
        likelihood = forward[-1].sum(axis=1)
        logs = prior[:, 0] + np.log(likelihood)
        weights = special.softmax(logs)
        smoothed = [(f * b)[:, 1] for f, b in zip(forward[1:], backward[-2::-1], strict=True)]
        found = np.c_[draws["switch"], draws["calm"], draws["excess"]]
        assert_evidence(info, logs)
        assert_moments(found, weights, np.c_[switch, calm, excess], ess=info.ess)
        assert_chances(draws["state"].mean(0), np.array(smoothed) / likelihood @ weights, info.ess)


def test_survival_beyond_the_trial_against_quadrature(page, random):
    treated = np.arange(80) % 2

    def analyse(fit_key, draw_key, lifetime):
        data = {"treated": treated} | page.two_years({"time": lifetime})
        joint = rj.log_joint(page.trial, data, rows=tuple(data))
        posterior, info = rj.infer.importance(fit_key, joint)
        new = {"treated": [0, 1], "censored": [False, False]}
        arms = rj.predict(draw_key, posterior, joint, new, draws=DRAWS)
        return info, posterior.sample(jax.random.clone(draw_key), DRAWS), 1 - arms.cdf(3.0)

    log_shape, base, effect, cell = grid((-0.5, 0.9), (-0.9, 0.9), (-0.6, 1.7))
    prior = stats.norm.logpdf(np.c_[log_shape, base, effect], 0, [0.3, 0.5, 0.5]).sum(axis=1) + cell
    shape, scales = np.exp(log_shape), np.exp(np.c_[base, base + effect])
    lifetimes = random.weibull(1.3, (SETS, 80)) * np.exp(0.6 * treated)
    for lifetime, info, draws, alive in each_fit(analyse, lifetimes):
        hazard = (np.minimum(lifetime, 2) / scales[:, treated]) ** shape
        logs = prior + ((lifetime <= 2) * np.log(hazard * shape / lifetime) - hazard).sum(axis=1)
        weights = special.softmax(logs)
        found = np.c_[draws["shape"], draws["base"], draws["effect"]]
        assert_evidence(info, logs)
        assert_moments(found, weights, np.c_[shape, base, effect], ess=info.ess)
        assert_chances(alive, weights @ np.exp(-((3 / scales) ** shape)), info.ess)


def test_imputed_doses_against_conjugacy_given_the_parameters(page, random):
    def analyse(fit_key, draw_key, dose, response):
        joint = rj.log_joint(page.doses, {"dose": dose, "response": response})
        posterior, info = rj.infer.hmc(fit_key, joint)
        return info, posterior.sample(draw_key, DRAWS)

    usual, slope, _ = grid((-1, 3), (0, 1.6), points=80)
    true = random.normal(1, 1, (SETS, 30))
    data = np.where(random.random(true.shape) < 0.2, np.nan, true), random.normal(0.8 * true, 0.5)
    for dose, response, info, draws in each_fit(analyse, *data):
        lost, variance = np.isnan(dose), slope**2 + 0.5**2
        whole = stats.norm.logpdf(dose, usual) + stats.norm.logpdf(response, slope * dose, 0.5)
        rows = np.where(lost, stats.norm.logpdf(response, slope * usual, variance**0.5), whole)
        prior = stats.norm.logpdf(np.c_[usual, slope], 0, 2)
        weights = special.softmax(np.c_[prior, rows].sum(axis=1))
        found = np.c_[draws["usual"], draws["slope"]]
        assert_moments(found, weights, np.c_[usual, slope], ess=info.ess)
        means = usual + slope * (response[lost] - slope * usual) / variance
        assert_moments(draws["dose"][:, lost], weights, means, 0.5**2 / variance, info.ess)
        assert (draws["dose"][:, ~lost] == dose[~lost].astype("f")).all()


@pytest.mark.exhaustive
def test_amortised_vi_against_probabilistic_pca(page, random):
    people = 1000

    def analyse(fit_key, draw_key, answers):
        joint = rj.log_joint(page.traits, {"answers": answers}, rows="answers")
        posterior, info = rj.infer.vi(fit_key, joint, family=page.encoder, batch_size=100)
        traits = posterior.sample(draw_key, 1000)["trait"]
        return info, posterior.model_params, jnp.mean(traits, axis=0), jnp.std(traits, axis=0)

    true = np.multiply.outer(random.normal(size=(SETS, people)), [1.5, 1.0, 0.5, -0.5])
    for answers, info, params, means, stds in each_fit(analyse, random.normal(true, 0.7)):
        values, vectors = np.linalg.eigh(answers.T @ answers / people)
        noise, axis = values[:3].mean(), vectors[:, 3] * np.sign(vectors[:, 3] @ params["loadings"])
        loadings, std = axis * (values[3] - noise) ** 0.5, (noise / values[3]) ** 0.5
        # The decaying rate averages over 100 minibatches or more, and one row's error is below 1.5.
        slack = STANDARD_ERRORS * 1.5 / (100 * 100) ** 0.5
        np.testing.assert_allclose(params["loadings"], loadings, atol=slack)
        np.testing.assert_allclose(params["noise"], noise**0.5, atol=slack)
        # To within the 0.3 standard deviations that count as converged.
        np.testing.assert_allclose(means, answers @ loadings / values[3], atol=0.3 * std)
        np.testing.assert_allclose(stds.mean(), std, 0.1)
        cov = np.outer(loadings, loadings) + noise * np.eye(4)
        best = stats.multivariate_normal(cov=cov).logpdf(answers).sum()
        error = STANDARD_ERRORS * info.elbo_standard_error
        assert best - error - people * 0.3**2 / 2 < info.elbo < best + error
