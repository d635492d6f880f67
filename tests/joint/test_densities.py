"""The replaced densities in float32, against mpmath. NumPyro's own must fail each test."""

import itertools
import pickle
from functools import cache

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import reliability_jax as rj
from reliability_jax.joint._densities import mended

EPS = float(np.finfo(np.float32).eps)


@pytest.fixture(autouse=True)
def _float32(_precision):
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"), mp.workdps(60):
        yield


def worst_error(log_prob, exact, rows, shared_slopes=False, cancelling=lambda *row: 0):
    """Of the value and its slopes in the parameters' logarithms, over what float32 allows.

    That is 64 roundings of the result, or of 10 where it is smaller, and of the change that moving
    each parameter by its own size would make. Each row is a target and then the parameters.
    With `shared_slopes`, a slope is a difference of terms as large as the other slopes.
    `cancelling` gives the size of two further terms that cancel in a slope, each rounded once.
    """
    rows = np.float32(rows)

    def with_slopes(target, parameters):
        value, slopes = jax.value_and_grad(lambda p: log_prob(target, *p))(parameters)
        return jnp.append(value, slopes * parameters)

    found = np.float64(jax.jit(jax.vmap(with_slopes))(rows[:, 0], rows[:, 1:]))
    errors, step = [], mp.mpf(10) ** -15

    def moved(fn, place):
        def slope(*p):
            sides = ([*p[:place], p[place] * (1 + s), *p[place + 1 :]] for s in (step, -step))
            return (fn(*next(sides)) - fn(*next(sides))) / (2 * step)

        return slope

    for (target, *parameters), results in zip(rows.tolist(), found, strict=True):
        at, places = [mp.mpf(p) for p in parameters], range(len(parameters))

        @cache
        def value(*p, target=target):
            return exact(mp.mpf(target), *p)

        shared = shared_slopes * sum(abs(moved(value, i)(*at)) for i in places)
        shared += cancelling(target, *parameters) / 32
        for fn, result in zip([value, *(moved(value, i) for i in places)], results, strict=True):
            scale = 10 + abs(fn(*at)) + sum(abs(moved(fn, i)(*at)) for i in places)
            errors.append(float(abs(result - fn(*at)) / (64 * EPS * (scale + shared))))
    return np.max(errors)


def choose(a, b):
    return mp.loggamma(a + b + 1) - mp.loggamma(a + 1) - mp.loggamma(b + 1)


def binomial(k, n, p, q=None):
    return choose(k, n - k) + k * mp.log(p) + (n - k) * mp.log(1 - p if q is None else q)


def negative_binomial(k, size, odds):
    return choose(k, size - 1) + k * mp.log(odds) - (k + size) * mp.log1p(odds)


def by_logit(k, n, z):
    return binomial(k, n, mp.sigmoid(z), mp.sigmoid(-z))


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def grid(*axes):
    return list(itertools.product(*axes))


N = 2**23
COUNTS, SIZES = (0, 1, 9, 40, 31_000, N - 5000), (0.01, 3, 1e4, 1e8)
MEANS, PROBS, LOGITS = (1e-6, 5, 30_900, N), (1e-20, 0.0037, 0.4, 0.9994), (-150, -5.6, 0.3, 7.4)


def pair(k):
    return jnp.stack([k, N - k])


def gamma(x, shape, rate):
    return shape * mp.log(rate * x) - rate * x - mp.loggamma(shape) - mp.log(x)


def beta(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b)


def beta_binomial(k, a, b):
    return choose(k, N - k) + log_beta(k + a, N - k + b) - log_beta(a, b)


def ordered(k, predictor, first, second):
    low, high = ([-mp.inf, first, second, mp.inf][int(k) + j] - predictor for j in (0, 1))
    upper = mp.sigmoid(-low) - mp.sigmoid(-high)
    return mp.log(upper if low > 0 else mp.sigmoid(high) - mp.sigmoid(low))


# By name: the distribution and its value for a target and parameters, the exact density, and rows.
LAWS = {
    "Poisson": (
        lambda k, mean: (dist.Poisson(mean), k),
        lambda k, mean: k * mp.log(mean) - mean - mp.loggamma(k + 1),
        grid(COUNTS, MEANS),
    ),
    "BinomialProbs": (
        lambda k, p: (dist.Binomial(N, p), k),
        lambda k, p: binomial(k, N, p),
        grid((*COUNTS, N), PROBS),
    ),
    "BinomialLogits": (
        lambda k, z: (dist.Binomial(N, logits=z), k),
        lambda k, z: by_logit(k, N, z),
        grid((*COUNTS, N), LOGITS),
    ),
    "BetaBinomial": (
        lambda k, a, b: (dist.BetaBinomial(a, b, N), k),
        beta_binomial,
        grid(COUNTS, SIZES, SIZES),
    ),
    "BetaNegativeBinomial": (
        lambda k, a, b, n: (dist.BetaNegativeBinomial(a, b, n), k),
        lambda k, a, b, n: choose(k, n - 1) + log_beta(a + k, b + n) - log_beta(a, b),
        grid(COUNTS[::2], SIZES[1::2], SIZES[::2], SIZES[1::2]),
    ),
    "GammaPoisson": (
        lambda k, size, rate: (dist.GammaPoisson(size, rate), k),
        lambda k, size, rate: negative_binomial(k, size, 1 / rate),
        grid(COUNTS, SIZES, (1e-4, 0.32, 2e7)),
    ),
    "NegativeBinomial2": (
        lambda k, mean, size: (dist.NegativeBinomial2(mean, size), k),
        lambda k, mean, size: negative_binomial(k, size, mean / size),
        grid(COUNTS, MEANS, SIZES),
    ),
    "NegativeBinomialProbs": (
        lambda k, size, p: (dist.NegativeBinomial(size, p), k),
        lambda k, size, p: negative_binomial(k, size, p / (1 - p)),
        grid(COUNTS, SIZES, PROBS),
    ),
    "NegativeBinomialLogits": (
        lambda k, size, z: (dist.NegativeBinomial(size, logits=z), k),
        lambda k, size, z: negative_binomial(k, size, mp.exp(z)),
        grid(COUNTS, SIZES, LOGITS),
    ),
    "MultinomialProbs": (
        lambda k, p: (dist.Multinomial(N, jnp.stack([p, 1 - p])), pair(k)),
        lambda k, p: binomial(k, N, p),
        grid(COUNTS, PROBS[:3]),
    ),
    "MultinomialLogits": (
        lambda k, z: (dist.Multinomial(N, logits=jnp.stack([z, 0])), pair(k)),
        lambda k, z: by_logit(k, N, z),
        grid(COUNTS, LOGITS[:3]),
    ),
    "DirichletMultinomial": (
        lambda k, a, b: (dist.DirichletMultinomial(jnp.stack([a, b]), N), pair(k)),
        beta_binomial,
        grid(COUNTS, SIZES, SIZES),
    ),
    "Gamma": (
        lambda x, shape, rate: (dist.Gamma(shape, rate), x),
        gamma,
        grid((1e-20, 1.0001, 40), SIZES, SIZES),
    ),
    "Beta": (  # which holds a Dirichlet
        lambda x, a, b: (dist.Beta(a, b), x),
        beta,
        grid((1e-20, 1e-4, 0.5, 0.9997), SIZES, SIZES),
    ),
    "VonMises": (
        lambda x, loc, size: (dist.VonMises(loc, size), x),
        lambda x, loc, size: size * mp.cos(x - loc) - mp.log(2 * mp.pi * mp.besseli(0, size)),
        grid((-3, 0.499, 0.501), [0.5], (*SIZES, 50, 60)),
    ),
    "OrderedLogistic": (
        lambda k, z, *cuts: (dist.OrderedLogistic(z, jnp.stack(cuts)), k.astype(int)),
        ordered,
        grid(range(3), (-150, -20, 0.3, 20, 150), [-1], (-0.999, 2)),
    ),
}


def densities(law, mend):
    def log_prob(*row):
        distribution, value = law(*row)
        return mend(distribution).log_prob(value)

    return log_prob


def assert_mended(law, exact, rows, **allowed):
    assert worst_error(densities(law, mended), exact, rows, **allowed) < 1
    assert not worst_error(densities(law, lambda same: same), exact, rows, **allowed) < 1, (
        "NumPyro no longer needs this replacement"
    )


ALLOWED = {
    # It keeps size / mean, and not the mean, so the size reaches the density by two paths.
    "NegativeBinomial2": {"shared_slopes": True},
    # A count less its mean, before and after the update.
    "BetaNegativeBinomial": {"cancelling": lambda k, a, b, n: min(a + k, b + n)},
}


def some_slow(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


QUICK = "Poisson", "BinomialLogits", "NegativeBinomial2", "Gamma", "Beta", "OrderedLogistic"


@pytest.mark.parametrize("name", some_slow(LAWS, QUICK))
def test_replaced_densities(name):
    assert_mended(*LAWS[name], **ALLOWED.get(name, {}))


def by_hazard(hazard):
    return -mp.expm1(-hazard), mp.exp(-hazard)


def symmetric(cdf):
    return lambda x, loc, scale: (cdf((x - loc) / scale), cdf((loc - x) / scale))


def student(z, df=4):
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + z**2), regularized=True) / 2
    return tail if z < 0 else 1 - tail


def gamma_tails(shape, x):
    if x > shape:
        try:
            above = mp.gammainc(shape, x, regularized=True)
        except mp.libmp.NoConvergence:
            # It gives up at a large shape, where the density falls fast enough to integrate.
            width = x / (x - shape + mp.sqrt(x))
            with mp.workdps(50):
                area = mp.quad(
                    lambda t: (1 + t / x) ** (shape - 1) * mp.exp(-t), [0, 10 * width, 200 * width]
                )
            above = mp.exp(gamma(x, shape, 1)) * area
        return 1 - above, above
    series = mp.hyp1f1(1, shape + 1, x, maxterms=10**6)
    below = mp.exp(shape * mp.log(x) - x - mp.loggamma(shape + 1)) * series
    return below, 1 - below


# By name: the distribution, both its tails, two parameters, and points from one tail to the other.
BASES = {
    "Exponential": (
        lambda a, b: dist.Exponential(a * b),
        lambda x, a, b: by_hazard(a * b * x),
        (1e-9, 0.4, 900),
    ),
    "Weibull": (dist.Weibull, lambda x, a, b: by_hazard((x / a) ** b), (1e-25, 0.4, 30)),
    "Gompertz": (dist.Gompertz, lambda x, a, b: by_hazard(a * mp.expm1(b * x)), (1e-9, 0.4, 4)),
    "Gumbel": (dist.Gumbel, lambda x, a, b: by_hazard(mp.exp((a - x) / b))[::-1], (-12, 0.4, 400)),
    "Gamma": (dist.Gamma, lambda x, a, b: gamma_tails(a, b * x), (1e-30, 0.4, 300)),
    "InverseGamma": (
        dist.InverseGamma,
        lambda x, a, b: gamma_tails(a, b / x)[::-1],
        (0.005, 0.4, 1e9),
    ),
    "Poisson": (
        lambda a, b: dist.Poisson(100 * a * b),
        lambda x, a, b: gamma_tails(x + 1, 100 * a * b)[::-1],
        (2, 250, 900),
    ),
    "Pareto": (dist.Pareto, lambda x, a, b: by_hazard(b * mp.log(x / a)), (1.4, 3, 1e15)),
    "HalfNormal": (
        lambda a, b: dist.HalfNormal(a * b),
        lambda x, a, b: (mp.erf(x / a / b / mp.sqrt(2)), 2 * mp.ncdf(-x / a / b)),
        (1e-9, 0.4, 400),
    ),
    "HalfCauchy": (
        lambda a, b: dist.HalfCauchy(a * b),
        lambda x, a, b: (mp.atan2(x, a * b) * 2 / mp.pi, mp.atan2(a * b, x) * 2 / mp.pi),
        (1e-9, 0.4, 1e9),
    ),
    "Mixture": (
        lambda a, b: dist.MixtureSameFamily(
            dist.Categorical(np.float32([0.5, 0.5])), dist.Exponential(jnp.stack([a, b]))
        ),
        lambda x, a, b: np.add(by_hazard(a * x), by_hazard(b * x)) / 2,
        (1e-9, 0.4, 900),
    ),
    "SoftLaplace": (
        dist.SoftLaplace,
        symmetric(lambda z: mp.atan(mp.exp(z)) * 2 / mp.pi),
        (-400, 0.4, 300),
    ),
    "LogNormal": (
        dist.LogNormal,
        lambda x, a, b: symmetric(mp.ncdf)(mp.log(x), a, b),
        (1e-12, 0.4, 1e12),
    ),
    "Normal": (dist.Normal, symmetric(mp.ncdf), (-4e4, 0.4, 18)),
    "Logistic": (dist.Logistic, symmetric(mp.sigmoid), (-400, 0.4, 300)),
    "Laplace": (
        dist.Laplace,
        symmetric(lambda z: mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2),
        (-400, 0.4, 300),
    ),
    "Cauchy": (dist.Cauchy, symmetric(lambda z: mp.atan2(1, -z) / mp.pi), (-1e9, 0.4, 1e9)),
    "StudentT": (lambda a, b: dist.StudentT(4.0, a, b), symmetric(student), (-1e12, 0.4, 1e4)),
}


def censored(base, both, points):
    """The target is the number of a row: left, right, or between a point and 1.5 times that."""
    kinds = np.repeat(["left", "right", "between"], len(points))
    ends = np.sort(
        np.float32(points * 3)[:, None] * np.where(kinds[:, None] == "between", [1, 1.5], 1)
    )
    ends = np.float32(ends)

    def law(row, a, b):
        row = row.astype(int)
        left, right = (jnp.asarray(kinds == side)[row] for side in ("left", "right"))
        return dist.IntervalCensoredDistribution(base(a, b), left, right), jnp.asarray(ends)[row]

    def exact(row, a, b):
        (below, above), (below_end, above_end) = (
            both(mp.mpf(x), a, b) for x in ends[int(row)].tolist()
        )
        between = below_end - below if below_end < above else above - above_end
        return mp.log({"left": below, "right": above, "between": between}[kinds[int(row)]])

    return law, exact


@pytest.mark.parametrize("name", some_slow(BASES, ("Weibull", "Gamma", "Normal", "Pareto")))
def test_censored_rows(name):
    assert_mended(*censored(*BASES[name]), grid(range(9), [1.3], [2.0]))


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (
            lambda x, loc: (dist.LeftCensoredDistribution(dist.Logistic(loc), True), x),
            lambda x, loc: mp.log(mp.sigmoid(x - loc)),
        ),
        (
            lambda x, rate: (dist.RightCensoredDistribution(dist.Exponential(rate), True), x),
            lambda x, rate: -rate * x,
        ),
    ],
)
def test_rows_censored_on_one_side(law, exact):
    assert_mended(law, exact, grid([1], [0.5, 200]))


@pytest.mark.slow
def test_replacements_broadcast_as_numpyros_do():
    """Parameters have the leading axes of an enumeration, under a plate."""
    counts, reals = np.array([[0, 1, 2], [2, 1, 1]]), np.array([[0.1, 0.5, 0.9], [0.3, 0.2, 0.5]])

    def rows(a, mend):
        b = jnp.array([0.7, 1.5, 4.0])
        pairs = (
            (dist.BetaNegativeBinomial(a, b, 3.0), counts),
            (dist.Binomial(counts + 1, a / 4), counts),
            (dist.Bernoulli(a / 4), counts % 2),
            (dist.OrderedLogistic(a, jnp.stack([-b, b], -1)), counts),
            (dist.OrderedLogistic(0.3, a[..., None] * b), counts),
            (dist.Dirichlet(a[..., None] * b), reals / reals.sum(-1, keepdims=True)),
            (dist.DirichletMultinomial(a[..., None] * b, counts.sum(-1)), counts),
            (dist.InverseGamma(a, b), reals),
            (dist.VonMises(b, a), reals),
            (dist.TruncatedNormal(0.2, a, low=-b, high=b + 1), reals),
            (dist.TruncatedGamma(a, 2.0, high=b + 1), reals),
            (dist.LeftCensoredDistribution(dist.Pareto(a, b), counts > 0), reals + 3),
            (dist.RightCensoredDistribution(dist.Gamma(b, a), counts > 0), reals),
        )
        return [mend(law.expand_by([2])).log_prob(jnp.asarray(y)) for law, y in pairs]

    with jax.enable_x64(True):
        shapes = np.array([0.6, 2.5])[:, None, None]
        own, theirs = jax.jit(lambda a: (rows(a, mended), rows(a, lambda law: law)))(shapes)
    for found, wanted in zip(own, theirs, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6, strict=True)


def test_a_censored_gamma_has_a_curvature_in_its_shape():
    def log_tail(shape):
        return mended(dist.RightCensoredDistribution(dist.Gamma(shape), True)).log_prob(3.0)

    wanted = mp.diff(lambda a: mp.log(gamma_tails(a, 3)[1]), 2, 2)
    assert abs(jax.jit(jax.hessian(log_tail))(2.0) - float(wanted)) < 640 * EPS


def test_a_tiny_probability_leaves_a_curvature():
    def model(x, y):
        slope = numpyro.sample("slope", dist.Normal())
        numpyro.sample("y", dist.Bernoulli(jnp.exp(-slope * x)), obs=y)

    joint = rj.log_joint(model, {"x": np.float32([1, 60, 200]), "y": [0, 0, 0]})
    curvature = jax.hessian(lambda slope: joint.log_likelihood({"slope": slope}).sum())
    np.testing.assert_allclose(curvature(np.float32(1)), -np.e / np.expm1(1) ** 2, 1e-5)


def test_a_row_censored_at_time_zero_has_a_gradient():
    def log_tail(shape):
        law = dist.RightCensoredDistribution(dist.Weibull(2.0, shape), True)
        return mended(law).log_prob(0.0)

    assert jax.jit(jax.value_and_grad(log_tail))(0.5) == (0, 0)


@pytest.mark.slow
def test_every_kind_of_row_is_numpyros_in_the_bulk_and_has_a_gradient():
    ends = np.float32([[-np.inf, 1], [1, np.inf], [0, 2], [1, 2], [0.5, 3], [2, 2]])
    left, right = np.bool_([[1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 1, 0]])
    times = np.float32([0.5, 1, 2, 0.1, 3, 4])

    def rows(shape, mend):
        return jnp.stack(
            [
                mend(law).log_prob(value)
                for base in (dist.Weibull(1.5, shape), dist.Dagum(shape, 2.0, 1.5))
                for law, value in (
                    (dist.IntervalCensoredDistribution(base, left, right), ends),
                    (dist.LeftCensoredDistribution(base, left), times),
                    (dist.RightCensoredDistribution(base, right), times),
                )
            ]
        )

    def theirs(shape):
        return rows(shape, lambda law: law)

    with jax.enable_x64(True):
        own, slopes = jax.jit(lambda s: (rows(s, mended), jax.jacrev(rows)(s, mended)))(1.7)
        np.testing.assert_allclose(own, theirs(1.7), 1e-6)
        np.testing.assert_allclose(slopes, (theirs(1.7001) - theirs(1.6999)) / 2e-4, atol=1e-5)


def moments(joint, name, values):
    """The evidence, and the mean and spread of one positive parameter, by the trapezoid rule."""
    points = jax.vmap(joint.unconstrain)({name: values})
    logs = np.float64(jax.vmap(joint.log_density)(points))
    weights = np.gradient(np.float64(points[name])) * np.exp(logs - logs.max())
    mean = np.average(values, weights=weights)
    spread = np.average((values - mean) ** 2, weights=weights) ** 0.5
    return logs.max() + np.log(weights.sum()), mean, spread


def test_a_row_censored_far_in_the_tail_counts():  # MOD-4
    def model(time, censored):
        law = dist.Exponential(numpyro.sample("rate", dist.Gamma(1, 1)))
        numpyro.sample("time", dist.RightCensoredDistribution(law, censored), obs=time)

    time = np.float32([1] * 100 + [40])
    joint = rj.log_joint(model, {"time": time, "censored": time > 1})
    _, *found = moments(joint, "rate", np.linspace(0.2, 1.6, 1000, dtype=np.float32))
    np.testing.assert_allclose(found, [0.71631, 0.07128], atol=1e-5)


@pytest.mark.slow
def test_large_counts_have_their_evidence_and_scores():  # MOD-6
    def model(y):
        p = numpyro.sample("p", dist.Beta(1, 1))
        numpyro.sample("y", dist.Binomial(50_000_000, p).expand([3]), obs=y)

    y, key = np.array([31000, 30500, 30820]), jax.random.key(0)
    joint = rj.log_joint(model, {"y": y})
    evidence, *_ = moments(joint, "p", np.linspace(6e-4, 6.3e-4, 1000, dtype=np.float32))
    assert abs(evidence + 32.535) < 1e-3
    predictive = rj.predict(key, rj.infer.laplace(key, joint)[0], joint, {}, draws=20_000)
    # Each row's density varies by less than its own size among the draws.
    assert abs(rj.metrics.nll(predictive, y) - 6.7515) < 5 / 20_000**0.5


def test_a_negative_binomial_that_is_all_but_poisson():  # MOD-7
    def model(y):
        size = numpyro.sample("size", dist.LogNormal())
        numpyro.sample("y", dist.ZeroInflatedNegativeBinomial2(5.0, size, gate=0.0), obs=y)

    joint = rj.log_joint(model, {"y": np.array([3, 5, 8])})
    found = joint.log_likelihood(joint.unconstrain({"size": 1e8})).sum()
    np.testing.assert_allclose(found, stats.poisson(5).logpmf([3, 5, 8]).sum(), 64 * EPS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "bounds", [{"low": 0.0}, {"high": 0.0}, {"low": 0.0, "high": np.inf}, {"low": 0.0, "high": 0.5}]
)
def test_truncated_normals(bounds):
    low, high = bounds.get("low", -np.inf), bounds.get("high", np.inf)
    side, locs = (1 if low == 0 else -1), np.float32([-4, -1.5, -0.45, 0.2, 3])

    def law(x, loc, scale):
        return dist.TruncatedNormal(loc, scale, **bounds), x

    def exact(x, loc, scale):
        a, b = ((end - loc) / scale for end in (low, high))
        mass = mp.ncdf(b) - mp.ncdf(a) if a < 0 else mp.ncdf(-a) - mp.ncdf(-b)
        return mp.log(mp.npdf(x, loc, scale) / mass)

    assert_mended(law, exact, grid([side * 0.01], side * locs, [0.1]))

    @jax.jit
    def summaries(loc):
        own = mended(law(0, loc, 0.1)[0])
        return jnp.stack([own.mean, own.variance**0.5, own.icdf(0.5), own.icdf(0.9)])

    loc, scale = np.float64(side * locs), float(np.float32(0.1))
    peer = stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)
    wanted = np.array([peer.mean(), peer.std(), peer.median(), peer.ppf(0.9)])
    # A rounding of a point 40 standard deviations out is 40^2 roundings of the spread there.
    assert np.max(abs(summaries(side * locs) - wanted) / peer.std()) < 4 * 40**2 * EPS


def test_another_truncated_distribution():
    def law(x, loc, scale):
        return dist.TruncatedDistribution(dist.Cauchy(loc, scale), low=0.0, high=np.inf), x

    def exact(x, loc, scale):
        return mp.log(scale / (scale**2 + (x - loc) ** 2) / mp.atan2(scale, -loc))

    assert_mended(law, exact, grid([0.01, 3], [-1e6, -2, 5], [0.1]))


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [{"low": 2.0}, {"high": 5.0}, {"low": 2.0, "high": 5.0}])
def test_truncated_gammas(bounds):
    def law(x, shape, rate):
        return dist.TruncatedGamma(shape, rate, **bounds), x

    def exact(x, shape, rate):
        below, above = gamma_tails(shape, rate * 2) if "low" in bounds else (0, 1)
        below_end, above_end = gamma_tails(shape, rate * 5) if "high" in bounds else (1, 0)
        mass = below_end - below if below_end < above else above - above_end
        return gamma(x, shape, rate) - mp.log(mass)

    assert_mended(law, exact, grid([2.1], [0.3, 60], [0.01, 1, 200]))


@pytest.mark.slow
def test_a_prediction_that_is_truncated_far_in_its_tail():  # MOD-8
    def model(y):
        numpyro.sample("unused", dist.Normal())
        numpyro.sample("y", dist.TruncatedNormal(-1.5, 0.1, low=0.0), obs=y)

    y, draws = np.float32([0.01]), 10_000
    joint = rj.log_joint(model, {"y": y})
    posterior = rj.GaussianPosterior(joint, [0.0], 1.0)
    found = rj.predict(jax.random.key(0), posterior, joint, {}, draws=draws)
    np.testing.assert_allclose([found.mean[0], found.log_prob(y)[0]], [0.0066087, 3.51003], 1e-4)
    # The median of an exponential's draws has a standard error of its mean over sqrt(draws).
    assert abs(found.quantile(0.5)[0] - 0.0045937) < 5 * 0.0066087 / draws**0.5


def test_an_infinite_bound_leaves_a_gradient():  # MOD-9
    def model(y):
        scale = numpyro.sample("s", dist.HalfNormal(2))
        numpyro.sample("y", dist.TruncatedNormal(1, scale, low=0, high=jnp.inf), obs=y)

    joint = rj.log_joint(model, {"y": np.float32([0.5, 1, 2])})
    assert abs(jax.grad(joint.log_density)({"s": 0.0})["s"] + 0.137200) < 64 * EPS


def test_invalid_parameters_and_the_edge_of_a_support_stay_invalid():
    @jax.jit
    def found(one):
        pairs = (
            (dist.Poisson(-one), 3),
            (dist.Binomial(5, 1.5 * one), 5),
            (dist.Gamma(2 * one, validate_args=False), 0.0),
            (dist.Beta(2 * one, one, validate_args=False), 0.0),
        )
        return jnp.stack([mended(law).log_prob(value) for law, value in pairs])

    np.testing.assert_array_equal(found(1.0), [np.nan, np.nan, -np.inf, -np.inf])


def test_a_users_subclass_keeps_what_is_its_own():
    class Labelled(dist.TransformedDistribution):
        def __init__(self, shape):
            super().__init__(dist.Chi2(shape), dist.transforms.AffineTransform(0.0, 1.0))
            self.label = "kept"

    class Flat(dist.Poisson):
        def log_prob(self, value):
            return 0.0

    law, flat = mended(Labelled(2e8)), Flat(1.0)
    assert law.label == "kept"
    assert mended(flat) is flat
    copy = pickle.loads(pickle.dumps(law.base_dist))
    assert abs(jax.jit(copy.log_prob)(2e8) - float(gamma(mp.mpf(2e8), 10**8, 0.5))) < 640 * EPS


def wide(*cases):
    return [pytest.param(*case[1:], id=case[0]) for case in cases]


def at_zero(k, gate, exact):
    return mp.log(gate + (1 - gate) * mp.exp(exact)) if k == 0 else mp.log1p(-gate) + exact


def hurdle(k, gate, exact):
    return mp.log(gate) if k == 0 else mp.log1p(-gate) + exact(k) - mp.log(-mp.expm1(exact(0)))


def poisson(k, mean):
    return k * mp.log(mean) - mean - mp.loggamma(k + 1)


def of(kind):
    return lambda x, *parameters: (kind(*parameters), x)


def located(exact):
    return lambda x, loc, scale: exact((x - loc) / scale) - mp.log(scale)


SCALES, SHAPES, GATES = (1e-6, 0.7, 3e5), (0.01, 0.6, 1, 9.5, 300, 1e5), (1e-6, 0.3, 0.999)
PLACES = grid((-3e4, 0.2, 50), (-2, 3e4), (1e-3, 1, 1e4))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("law", "exact", "rows"),
    wide(
        ("Normal", of(dist.Normal), located(lambda z: mp.log(mp.npdf(z))), PLACES),
        ("Cauchy", of(dist.Cauchy), located(lambda z: -mp.log(mp.pi * (1 + z**2))), PLACES),
        ("Laplace", of(dist.Laplace), located(lambda z: -abs(z) - mp.log(2)), PLACES),
        ("Logistic", of(dist.Logistic), located(lambda z: -2 * mp.log(2 * mp.cosh(z / 2))), PLACES),
        (
            "Gumbel",
            of(dist.Gumbel),
            located(lambda z: -z - mp.exp(-z)),
            grid((-30, 0.2, 3e4), [2], (1, 1e4)),
        ),
        (
            "StudentT",
            of(dist.StudentT),
            lambda x, df: (
                -(df + 1) / 2 * mp.log1p(x**2 / df) - log_beta(df / 2, 0.5) - mp.log(df) / 2
            ),
            grid((0, 2, 1e12), SIZES),
        ),
        ("Exponential", of(dist.Exponential), lambda x, r: mp.log(r) - r * x, grid(SCALES, SCALES)),
        (
            "LogNormal",
            of(dist.LogNormal),
            lambda x, loc, scale: mp.log(mp.npdf(mp.log(x), loc, scale) / x),
            grid(SCALES, (-9, 12), (0.01, 30)),
        ),
        (
            "Weibull",
            of(dist.Weibull),
            lambda x, a, k: mp.log(k / x) + k * mp.log(x / a) - (x / a) ** k,
            [(a * x, a, k) for x, a, k in grid((1e-6, 0.99, 1.5), SCALES, (0.05, 1.3, 50))],
        ),
        (
            "Gompertz",
            of(dist.Gompertz),
            lambda x, a, b: mp.log(a * b) + b * x - a * mp.expm1(b * x),
            grid((1e-6, 1, 100), (1e-5, 2), (1e-4, 0.1)),
        ),
        (
            "Pareto",
            of(dist.Pareto),
            lambda x, a, k: mp.log(k / x) - k * mp.log(x / a),
            grid((0.71, 1e9), SCALES[:2], SHAPES[:5]),
        ),
        (
            "Chi2",
            of(dist.Chi2),
            lambda x, df: gamma(x, df / 2, 0.5),
            grid((1e-9, 3, 1e4, 1.0001e8), SIZES),
        ),
        (
            "InverseGamma",
            of(dist.InverseGamma),
            lambda x, a, b: gamma(1 / x, a, b) - 2 * mp.log(x),
            grid((1e-6, 1.0001, 1e6), SIZES, SIZES),
        ),
        (
            "BetaProportion",
            of(dist.BetaProportion),
            lambda x, mean, size: beta(x, mean * size, (1 - mean) * size),
            grid((1e-9, 0.0037, 0.4001), PROBS[1:3], SIZES),
        ),
        (
            "Dirichlet",
            lambda x, *shapes: (dist.Dirichlet(jnp.stack(shapes)), jnp.stack([x, x, 1 - 2 * x])),
            lambda x, a, b, c: beta(2 * x, a + b, c) + beta(0.5, a, b) - mp.log(2 * x),
            grid((2**-14, 0.25), SIZES, SIZES, SIZES),
        ),
        (
            "Kumaraswamy",
            of(dist.Kumaraswamy),
            lambda x, a, b: mp.log(a * b / x) + a * mp.log(x) + (b - 1) * mp.log1p(-(x**a)),
            grid((1e-6, 0.4, 0.9), SHAPES[1:5], SHAPES),
        ),
        (
            "GeometricProbs",
            of(dist.Geometric),
            lambda k, p: mp.log(p) + k * mp.log1p(-p),
            grid(COUNTS, (1e-9, *PROBS[1:])),
        ),
        (
            "GeometricLogits",
            of(dist.GeometricLogits),
            lambda k, z: z - (k + 1) * mp.log1p(mp.exp(z)),
            grid(COUNTS, LOGITS),
        ),
        (
            "BernoulliProbs",
            of(dist.BernoulliProbs),
            lambda k, p: mp.log(p if k else 1 - p),
            grid((0, 1), PROBS),
        ),
        (
            "ZeroInflatedPoisson",
            of(dist.ZeroInflatedPoisson),
            lambda k, gate, mean: at_zero(k, gate, poisson(k, mean)),
            grid(COUNTS, GATES, MEANS),
        ),
        (
            "ZeroInflatedLogits",
            of(lambda z, mean: dist.ZeroInflatedDistribution(dist.Poisson(mean), gate_logits=z)),
            lambda k, z, mean: at_zero(k, mp.sigmoid(z), poisson(k, mean)),
            grid(COUNTS, LOGITS, MEANS),
        ),
        (
            "HurdlePoisson",
            of(dist.HurdlePoisson),
            lambda k, gate, mean: hurdle(k, gate, lambda k: poisson(k, mean)),
            grid(COUNTS, GATES, MEANS),
        ),
        (
            "HurdleNegativeBinomial2",
            of(lambda mean, size: dist.HurdleNegativeBinomial2(0.25, mean, size)),
            lambda k, mean, size: hurdle(
                k, 0.25, lambda k: negative_binomial(k, size, mean / size)
            ),
            grid(COUNTS, MEANS, SIZES),
        ),
        (
            "HurdleGamma",
            of(lambda shape, rate: dist.HurdleGamma(0.25, shape, rate)),
            lambda x, shape, rate: mp.log(0.75) + gamma(x, shape, rate) if x else mp.log(0.25),
            grid((0, 1.0001), SIZES, SIZES),
        ),
        (
            "censored Gamma",
            *censored(*BASES["Gamma"][:2], (1e-12, 1e-3, 0.5, 1.001, 9, 290, 1.003e5)),
            grid(range(21), SHAPES, [1]),
        ),
        (
            "censored Poisson",
            *censored(*BASES["Poisson"][:2], (2, 30, 1000, 100_300)),
            grid(range(12), (1e-6, 0.3, 1000), [1]),
        ),
        (
            "censored Weibull",
            *censored(*BASES["Weibull"][:2], (1e-9, 0.4, 50)),
            grid(range(9), (0.01, 3e5), (0.1, 1, 7)),
        ),
        (
            "censored Normal",
            *censored(*BASES["Normal"][:2], (-3e4, -9, -0.5, 4, 6, 50)),
            grid(range(18), (-2, 0.001, 3e4), (0.01, 1, 30)),
        ),
        (
            "censored StudentT",
            *censored(
                lambda df, scale: dist.StudentT(df, 0.0, scale),
                lambda x, df, scale: (student(x / scale, df), student(-x / scale, df)),
                (-60, 0.4, 1e6),
            ),
            grid(range(9), (0.5, 4, 300), [1]),
        ),
    ),
)
def test_wide_ranges(law, exact, rows, request):
    shared = "NegativeBinomial2" in request.node.name
    assert worst_error(densities(law, mended), exact, rows, shared_slopes=shared) < 1
