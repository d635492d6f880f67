"""A site's distribution as a predictive: vector rows, masks, censoring and mixtures."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from oracles import assert_gradients, assert_mean
from scipy import special, stats

import reliability_jax as rj
from reliability_jax.joint._distributions import as_predictive

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, SLOPES = RNG.standard_normal((3, 3)), np.array([0.3, 1.0, -0.5, 0.8])
SCORES = SLOPES[:, None, None] * X
FACTOR = np.array([[1, 0, 0], [0.5, 1, 0], [-0.3, 0.2, 0.7]])
COVARIANCE = FACTOR @ FACTOR.T
REAL, COUNTS = RNG.standard_normal((3, 3)), np.array([[1, 0, 3], [2, 2, 5], [0, 1, 0]])


def predicted(site, y, *, new=None, draws=4, collapse=False, **extra):
    """`site(score, y, **extra)` writes the site, and the posterior is the four slopes."""

    def model(x, y, extra):
        site(numpyro.sample("slope", dist.Normal()) * x, y, **extra)

    arguments = {"x": X if np.ndim(y) > 1 else X[0], "y": y, "extra": extra}
    joint = rj.log_joint(model, arguments)
    posterior = rj.Posterior.from_draws(joint, {"slope": SLOPES})
    return rj.predict(KEY, posterior, joint, new or {"y": y}, draws=draws, collapse=collapse)


def of(family):
    return lambda score, y, **extra: numpyro.sample("y", family(score, **extra), obs=y)


def in_plates(score, y):
    with numpyro.plate("rows", 3, dim=-2), numpyro.plate("outputs", 3):
        numpyro.sample("y", dist.Normal(score, 2), obs=y)


def two_bumps(score):
    bumps = dist.MultivariateNormal(jnp.stack([score, -score], -2), COVARIANCE)
    return dist.MixtureSameFamily(dist.Categorical(jnp.array([0.3, 0.7])), bumps)


def normal(score, y, keep=slice(None), covariance=COVARIANCE):
    return stats.multivariate_normal(score[keep], covariance[keep, keep]).logpdf(y[keep])


def separate(score, y, keep=slice(None)):
    return stats.norm(score, 2).logpdf(y)[keep].sum()


def mixed(oracle, y, *options):
    logs = [[oracle(s, own, *options) for s, own in zip(draw, y, strict=True)] for draw in SCORES]
    return special.logsumexp(logs, axis=0) - np.log(4)


LOW_RANK = np.outer(FACTOR[:, 0], FACTOR[:, 0]) + np.eye(3)
WITH_MARGINALS = {
    "normal": (of(lambda s: dist.MultivariateNormal(s, COVARIANCE)), normal, REAL),
    "low rank": (
        of(lambda s: dist.LowRankMultivariateNormal(s, FACTOR[:, :1], jnp.ones(3))),
        lambda s, y, keep=slice(None): normal(s, y, keep, LOW_RANK),
        REAL,
    ),
    "student": (
        of(lambda s: dist.MultivariateStudentT(4.0, s, FACTOR)),
        lambda s, y, k=slice(None): stats.multivariate_t(s[k], COVARIANCE[k, k], 4).logpdf(y[k]),
        REAL,
    ),
    "mixture": (
        of(two_bumps),
        lambda s, *rest: np.log(0.3 * np.exp(normal(s, *rest)) + 0.7 * np.exp(normal(-s, *rest))),
        REAL,
    ),
    "to_event": (of(lambda s: dist.Normal(s, 2).to_event(1)), separate, REAL),
    "no plate": (of(lambda s: dist.Normal(s, 2)), separate, REAL),
    "two plates": (in_plates, separate, REAL),
    "labels": (
        of(lambda s: dist.Bernoulli(logits=s).to_event(1)),
        lambda s, y, k=slice(None): stats.bernoulli(special.expit(s)).logpmf(y)[k].sum(),
        COUNTS % 2,
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("normal", "no plate") else pytest.mark.slow)
        for name in WITH_MARGINALS
    ],
)
def test_a_vector_row_has_one_likelihood_and_may_have_gaps(name):
    site, oracle, y = WITH_MARGINALS[name]
    predictive = predicted(site, y)
    assert (predictive.row_shape, predictive.event_shape) == ((3,), (3,))
    assert predictive.values.shape == (4, 3, 3)
    whole, rest = mixed(oracle, y), mixed(oracle, y, slice(None, None, 2))
    gappy = np.array(y, float)
    np.testing.assert_allclose(rj.metrics.nll(predictive, gappy, per_row=True), -whole, 1e-10)
    gappy[0, 1] = np.nan
    found = rj.metrics.nll(predictive, gappy, per_row=True)
    np.testing.assert_allclose(found, -np.r_[rest[0], whole[1:]], 1e-10)


@pytest.mark.slow
def test_the_likelihood_of_a_vector_against_the_conjugate_answer():
    covariance = np.array([[1, 0.5], [0.5, 1]])

    def model(y=None):
        mu = numpyro.sample("mu", dist.Normal().expand([2]).to_event(1))
        numpyro.sample("y", dist.MultivariateNormal(mu, covariance), obs=y)

    joint = rj.log_joint(model, {"y": np.array([[1.0, 0], [2, 2]])}, rows=("y",))
    spread = np.linalg.inv(np.eye(2) + 2 * np.linalg.inv(covariance))
    centre = spread @ np.linalg.solve(covariance, [3.0, 2])
    posterior, y = rj.GaussianPosterior(joint, centre, np.linalg.cholesky(spread)), [[0.0, 1.0]]
    keys = jax.random.split(KEY, 20)
    batch = jax.vmap(lambda key: rj.predict(key, posterior, joint, {"y": np.array(y)}))(keys)
    assert_mean(np.exp(-rj.metrics.nll(batch, y)), np.exp(-2.71174))
    for metric in (rj.metrics.nll, rj.metrics.rmse, rj.metrics.coverage):
        assert metric(batch, y).shape == (20,)


def test_one_vector_predicted_without_data_scores_any_number_of_rows():
    def model(y=None):
        centre = numpyro.sample("slope", dist.Normal()) * X[0]
        numpyro.sample("y", dist.MultivariateNormal(centre, COVARIANCE), obs=y)

    joint = rj.log_joint(model, {"y": REAL}, rows=("y",))
    predictive = rj.predict(KEY, rj.Posterior.from_draws(joint, {"slope": [1.0]}), joint, {})
    wanted = stats.multivariate_normal(X[0], COVARIANCE).logpdf(REAL)
    assert predictive.mean.shape == (3,)
    np.testing.assert_allclose(predictive.log_prob(REAL), wanted, 1e-10)
    np.testing.assert_allclose(rj.metrics.nll(predictive, REAL, per_row=True), -wanted, 1e-10)


@pytest.mark.slow
def test_proportions_and_counts_with_a_total_for_each_row():
    shares = special.softmax(REAL, axis=1)
    simplex = predicted(of(lambda s: dist.Dirichlet(jnp.exp(s))), shares)
    wanted = mixed(lambda s, y: stats.dirichlet(np.exp(s)).logpdf(y), shares)
    np.testing.assert_allclose(simplex.log_prob(shares), wanted, 1e-10)
    with pytest.raises(rj.InputError, match="give a row with a missing one the weight 0"):
        rj.metrics.nll(simplex, np.where(np.eye(3), np.nan, shares))

    site = of(lambda s, totals: dist.Multinomial(totals, logits=s))
    counts = predicted(site, COUNTS, totals=COUNTS.sum(1), draws=2000)
    wanted = mixed(lambda s, y: stats.multinomial(y.sum(), special.softmax(s)).logpmf(y), COUNTS)
    np.testing.assert_allclose(rj.metrics.nll(counts, COUNTS, per_row=True), -wanted, 1e-10)
    mean = special.softmax(SCORES, axis=-1).mean(0) * COUNTS.sum(1)[:, None]
    np.testing.assert_allclose(counts.mean, mean, 1e-10)
    assert_mean(np.reshape(counts.values, (-1, 9)), mean.ravel())
    taken = rj.take_rows(counts, [2, 0])
    np.testing.assert_allclose(taken.log_prob(COUNTS[[2, 0]]), wanted[[2, 0]], 1e-10)


def test_entries_that_are_no_event_have_their_own_densities():
    predictive = predicted(WITH_MARGINALS["no plate"][0], REAL)
    wanted = np.log(stats.norm(SCORES, 2).pdf(REAL).mean(0))
    np.testing.assert_allclose(predictive.log_prob(REAL), wanted, 1e-10)
    rows = np.array([2, 2])
    np.testing.assert_allclose(rj.take_rows(predictive, rows).log_prob(REAL[rows]), wanted[rows])


def test_collapsed_vectors_are_scored_entry_by_entry():
    site = WITH_MARGINALS["normal"][0]
    law = stats.norm(SCORES.mean(0), np.sqrt(SCORES.var(0) + np.diag(COVARIANCE)))
    for collapsed in (predicted(site, REAL, collapse=True), predicted(site, REAL).collapse()):
        np.testing.assert_allclose(collapsed.log_prob(REAL), law.logpdf(REAL), 1e-10)
        np.testing.assert_allclose(rj.metrics.nll(collapsed, REAL), -law.logpdf(REAL).mean(1))
        assert rj.metrics.crps(collapsed, REAL).shape == (3,)


@pytest.mark.slow
def test_rows_of_counts_can_be_taken_in_any_order_and_again():
    counts = predicted(of(lambda s: dist.Poisson(jnp.exp(s))), COUNTS[0])
    rows, y = np.array([2, 0, 2, 2]), np.array([0, 1, 2, 3])
    wanted = np.log(stats.poisson(np.exp(SCORES[:, 0, rows])).pmf(y).mean(0))

    def taken(predictive, rows):
        return rj.take_rows(predictive, rows).log_prob(y)

    np.testing.assert_allclose(taken(counts, rows), wanted, 1e-10)
    batch = jax.tree.map(lambda x: jnp.stack([x, x]), rj.take_rows(counts, slice(None, None, -1)))
    np.testing.assert_allclose(jax.jit(taken)(batch, 2 - rows), [wanted, wanted], 1e-10)
    np.testing.assert_allclose(taken(rj.Mixture(batch), 2 - rows), wanted, 1e-10)


MASKS = {
    "handler": lambda fn, y, mask: numpyro.handlers.mask(numpyro.sample, mask)("y", fn, obs=y),
    "method": lambda fn, y, mask: numpyro.sample("y", fn.mask(mask), obs=y),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "family", "oracle"),
    [("handler", dist.Normal, stats.norm), ("method", dist.Laplace, stats.laplace)],
)
def test_the_model_s_mask_hides_only_what_is_missing(how, family, oracle):
    mask, y = np.array([True, False, True]), REAL[0]
    predictive = predicted(lambda s, y, mask: MASKS[how](family(s), y, mask), y * mask, mask=mask)
    losses, missing = -np.log(oracle(SCORES[:, 0]).pdf(y).mean(0)), np.where(mask, y, np.nan)
    np.testing.assert_allclose(rj.metrics.nll(predictive, y), losses.mean(), 1e-10)
    for nll in (rj.metrics.nll, jax.jit(rj.metrics.nll)):
        np.testing.assert_allclose(nll(predictive, missing), losses[mask].mean(), 1e-10)
    taken = rj.take_rows(predictive, slice(1, None))
    np.testing.assert_allclose(rj.metrics.nll(taken, missing[1:]), losses[2], 1e-10)
    threshold = rj.conformal.split(predictive, missing, alpha=0.4).threshold
    np.testing.assert_allclose(threshold, abs(y - predictive.mean)[mask].max())
    for call, targets in ((rj.metrics.nll, np.roll(missing, 1)), (rj.metrics.pit, missing)):
        with pytest.raises(rj.InputError, match="y must be finite"):
            call(predictive, targets)


@pytest.mark.slow
def test_padding_is_left_out_and_true_values_count():
    def model(y, mask):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())).mask(mask), obs=y)

    def scores(seen, mask, y, weights=None, collapse=False):
        found = rj.predict(KEY, posterior, joint, {"y": seen, "mask": mask}, collapse=collapse)
        threshold = rj.conformal.split(found, y, alpha=0.3, weights=weights).threshold
        metrics = rj.metrics.nll, rj.metrics.rmse, rj.metrics.coverage
        return jnp.stack([*(score(found, y, weights=weights) for score in metrics), threshold])

    def of_rows(y):
        errors = abs(y - 1.25)
        threshold = np.sort(errors)[int(np.ceil(0.7 * (len(y) + 1))) - 1]
        covered = np.mean(errors < stats.norm.ppf(0.95))
        return [-stats.norm.logpdf(errors).mean(), np.mean(errors**2) ** 0.5, covered, threshold]

    truth, mask = np.array([1.0, 2, 3, 5, -1, 0]), np.arange(6) < 3
    padded, every = truth * mask, np.ones(6, bool)
    joint = rj.log_joint(model, {"y": padded, "mask": mask})
    posterior = rj.Posterior.from_draws(joint, {"mu": [1.25]})
    cases = [  # what the model sees, its mask, the targets, and those that count
        (padded, mask, padded, truth[:3]),
        (padded, mask, truth, truth),
        (truth, mask, truth, truth),
        (padded, ~every, padded, padded),
        (truth, np.arange(6) < 5, truth, truth[:5]),
    ]
    *given, counted = zip(*cases, strict=True)
    found = jax.jit(jax.vmap(scores))(*map(np.array, given))
    np.testing.assert_allclose(found, list(map(of_rows, counted)), 1e-10)
    np.testing.assert_allclose(scores(padded, mask, padded, None, True), of_rows(truth[:3]), 1e-10)
    np.testing.assert_allclose(scores(padded, mask, padded, every, True), of_rows(padded), 1e-10)


def test_a_mask_on_components():
    mask = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
    site = of(lambda s, mask: dist.Normal(s, 2).mask(mask).to_event(1))
    predictive = predicted(site, REAL * mask, mask=mask)
    wanted = mixed(separate, REAL, slice(None, None, 2))[0] + mixed(separate, REAL)[2]
    for y in (np.where(mask, REAL, np.nan), REAL * mask):
        np.testing.assert_allclose(rj.metrics.nll(predictive, y), -wanted / 2, 1e-10)
    with pytest.raises(rj.InputError, match="hold its padding"):
        rj.conformal.split(predictive, REAL * mask, alpha=0.5)


@pytest.mark.slow
def test_a_censored_site_predicts_the_time_itself():
    flags, y, times = np.array([0, 1, 0], bool), np.exp(REAL[0]), np.exp(SCORES[:, 0])
    site = of(lambda s, flags: dist.RightCensoredDistribution(dist.Exponential(jnp.exp(-s)), flags))
    predictive, law = predicted(site, y, flags=~flags, new={"extra": {"flags": flags}}), stats.expon
    wanted = np.where(flags, law(0, times).sf(y), law(0, times).pdf(y)).mean(0)
    np.testing.assert_allclose(rj.metrics.nll(predictive, y, per_row=True), -np.log(wanted), 1e-10)
    np.testing.assert_allclose(predictive.mean, times.mean(0))
    np.testing.assert_allclose(predictive.variance, (times**2).mean(0) + times.var(0))
    for metric in (rj.metrics.rmse, rj.metrics.crps, rj.metrics.coverage):
        with pytest.raises(rj.InputError, match="only bounds"):
            metric(predictive, y)
    assert np.isnan(jax.jit(rj.metrics.rmse)(predictive, y))
    assert np.isfinite(rj.metrics.rmse(predictive, y, weights=~flags))
    errors = y + flags - times.mean(0)  # with a true time in place of the bound
    np.testing.assert_allclose(rj.metrics.rmse(predictive, y + flags), np.mean(errors**2) ** 0.5)

    def between(score, y):
        time = dist.Exponential(jnp.exp(-score[0]))
        numpyro.sample("y", dist.IntervalCensoredDistribution(time, False, flags), obs=y)

    bounds = np.c_[y, np.where(flags, np.inf, y + 1)]
    predictive = predicted(between, np.c_[y, y + 1])
    wanted = np.log((law(0, times).sf(bounds[:, 0]) - law(0, times).sf(bounds[:, 1])).mean(0))
    np.testing.assert_allclose(predictive.log_prob(bounds), wanted, 1e-10)
    np.testing.assert_allclose(rj.take_rows(predictive, [1]).log_prob(bounds[1:2]), wanted[1:2])
    np.testing.assert_allclose(predictive.mean, times.mean(0))
    with pytest.raises(rj.InputError, match="pairs of bounds"):
        rj.metrics.nll(predictive, bounds)


def mixing(score):
    return dist.Categorical(logits=jnp.stack([score, 0 * score], -1))


def same(family):
    return of(lambda s: dist.MixtureSameFamily(mixing(s), family(s[:, None] + jnp.array([[0, 2]]))))


def either(score):
    parts = [dist.Normal(score), dist.Gamma(3.0, jnp.exp(score))]
    return dist.MixtureGeneral(mixing(score), parts, support=dist.constraints.real)


@pytest.mark.parametrize(
    ("site", "parts"),
    [
        (same(dist.Normal), lambda s: (stats.norm(s), stats.norm(s + 2))),
        pytest.param(
            of(either),
            lambda s: (stats.norm(s), stats.gamma(3, 0, np.exp(-s))),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            same(lambda s: dist.Poisson(jnp.exp(s))),
            lambda s: (stats.poisson(np.exp(s)), stats.poisson(np.exp(s + 2))),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["normal", "general", "poisson"],
)
def test_a_mixture_with_weights_for_each_row_is_exact(site, parts):
    y, share, (first, second) = COUNTS[1], special.expit(SCORES[:, 0]), parts(SCORES[:, 0])
    predictive, is_count = predicted(site, y), hasattr(first, "pmf")

    def both(value):
        return np.mean(share * value(first) + (1 - share) * value(second), axis=0)

    density = both(lambda law: law.pmf(y) if is_count else law.pdf(y))
    np.testing.assert_allclose(predictive.log_prob(y), np.log(density), 1e-10)
    np.testing.assert_allclose(predictive.mean, mean := both(lambda law: law.mean()), 1e-10)
    np.testing.assert_allclose(predictive.variance, both(lambda law: law.moment(2)) - mean**2, 1e-9)
    for place in (-1.5, 2.5):
        np.testing.assert_allclose(predictive.cdf(place), both(lambda d, x=place: d.cdf(x)), 1e-10)
    levels = np.array([0, 1e-6, 0.4, 0.999, 1])[:, None]
    found = np.array(predictive.quantile(levels))
    assert (found[[0, -1]] == [[-np.inf], [np.inf]]).all()
    for level, value in zip(levels[1:-1], found[1:-1], strict=True):
        assert (both(lambda law, x=value: law.cdf(x)) >= level * (1 - 1e-10)).all()
        assert (both(lambda law, x=value: law.cdf(x - 1e-7)) < level).all()
    assert predictive.is_continuous != is_count


@pytest.mark.slow
def test_the_quantile_of_a_mixture_has_a_gradient():
    def median(x):
        return predicted(same(dist.Normal), REAL[0], new={"x": x}).quantile(0.5).sum()

    assert_gradients(jax.jit(median), X[0])


def test_a_mixture_of_bernoullis_has_a_mean_and_a_summed_label_gives_classes():
    predictive = predicted(same(lambda s: dist.Bernoulli(logits=s)), COUNTS[0] % 2)
    share = special.expit(SCORES[:, 0])
    wanted = share**2 + (1 - share) * special.expit(SCORES[:, 0] + 2)
    np.testing.assert_allclose(predictive.mean, wanted.mean(0), 1e-10)
    parts = [dist.Bernoulli(logits=SCORES[0, 0] + shift) for shift in (0, 2)]
    site = {"fn": dist.MixtureGeneral(mixing(SCORES[0, 0]), parts), "is_summed_out": True}
    np.testing.assert_allclose(as_predictive(KEY, site, (), float).probs[:, 1], wanted[0], 1e-10)
