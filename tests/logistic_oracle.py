"""The limit of logistic regression, plainly: adaptive integration, with a root at each node."""

import numpy as np
from scipy import integrate, optimize, stats
from scipy.special import expit, ndtr

_GRID = np.arange(-36, 36.01, 0.25)
_NORMAL = stats.norm.pdf(_GRID) / 4
_LOGISTIC = stats.logistic.pdf(_GRID) / 4
_ROOT_2PI = np.sqrt(2 * np.pi)


def blurred(logit, std):
    """The means of the sigmoid and its slope, by trapezoids over the narrower of two noises."""
    if std < 1:
        x = logit + std * _GRID
        return _NORMAL @ expit(x), _NORMAL @ (expit(x) * expit(-x))
    x = (logit + _GRID) / std
    return _LOGISTIC @ ndtr(x), _LOGISTIC @ np.exp(-(x**2) / 2) / (std * _ROOT_2PI)


def normal_mean(fn, points=(), low=-10.0):
    """Of a vector function, from `low` on. Features may be narrow near 0, and near the points."""
    near = np.outer([-1, 1], 10.0 ** np.arange(-8, 1)).ravel()
    cuts = np.unique(np.add.outer([0, *points], near))

    def weighted(z):
        return np.asarray(fn(z)) * np.exp(-(z**2) / 2) / _ROOT_2PI

    cuts = cuts[(cuts > low) & (cuts < 10)]
    return integrate.quad_vec(weighted, low, 10, epsrel=1e-10, epsabs=1e-15, points=cuts)[0]


def scores(rho, m, q, temperature=1.0):
    """Error, NLL, ECE, overconfidence, and the slope of the NLL in the log of the temperature."""
    slope, std = m / q**0.5, max(rho - m**2 / q, 0) ** 0.5

    def at(z):
        o, wrong = q**0.5 * z / temperature, blurred(-slope * z, std)[0]
        excess = wrong - expit(-o)
        return wrong, np.logaddexp(0, -o) + wrong * o, abs(excess), excess, -excess * o

    return 2 * normal_mean(at, low=0)


def attacked(rho, m, q, margin):
    slope, std = m / q**0.5, max(rho - m**2 / q, 0) ** 0.5
    first = margin / q**0.5
    return 2 * normal_mean(lambda z: blurred(slope * z, std)[0], [first], first) * (first < 10)


def hats(n, rho, m, q, v):
    slope, std = m / q**0.5, max(rho - m**2 / q, 0) ** 0.5

    def at(z):
        o = q**0.5 * z
        ends = o - 1, max(o, 0) + np.log1p(v) + 1
        t = optimize.brentq(lambda t: t - o - v * expit(-t), *ends, xtol=1e-14, maxiter=500)
        (P, rise), g, h = blurred(slope * z, std), expit(-t), expit(t) * expit(-t)
        return rise * g * unit, P * (g * unit) ** 2, P * h / (1 + v * h) * (1 + v)

    unit = max(1, v / (1 + q**0.5))
    return 2 * n * normal_mean(at, [-v / q**0.5]) / [unit, unit**2, 1 + v]


def moments(penalty, spectrum, theta, copies, m_hat, q_hat, v_hat):
    """m, q, v and |w|^2. Each eigenvalue stands for `copies` features, which share its theta^2."""
    s, energy = spectrum[spectrum > 0], theta[spectrum > 0] ** 2
    D = penalty + v_hat * s
    squares = (m_hat**2 * s**2 * energy + copies * q_hat * s) / D**2
    return m_hat * np.sum(s**2 * energy / D), s @ squares, copies * np.sum(s / D), squares.sum()


def solve(n, penalty, spectrum, theta, copies, start):
    """rho, m, q and |w|^2, by a general solver from `start`, a guess at (m, q, v)."""
    rho = spectrum @ theta**2

    def moments_at(logs):
        return moments(penalty, spectrum, theta, copies, *np.exp(logs))

    def gap(logs):
        return np.log(hats(n, rho, *moments_at(logs)[:3])) - logs

    found = optimize.root(gap, np.log(hats(n, rho, *start)), tol=1e-11, options={"eps": 1e-13})
    assert abs(found.fun).max() < 1e-10
    m, q, _, squared_norm = moments_at(found.x)
    return rho, m, q, squared_norm


def separable_ratio(signal_norm):
    """Candes and Sur's boundary: the least E max(e - t y z, 0)^2."""

    def at(z, t):
        square = (1 + (t * z) ** 2) * ndtr(-t * z) - t * z * np.exp(-((t * z) ** 2) / 2) / _ROOT_2PI
        return 2 * expit(signal_norm * z) * square

    bracket = 0.3 * signal_norm, 0.6 * signal_norm + 0.1
    return optimize.minimize_scalar(
        lambda t: normal_mean(lambda z: at(z, t)), bracket, tol=1e-5
    ).fun
