"""Slow, plain answers that share no code with the library."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax.extend.core import jaxprs_in_params

# Two-sided 6e-7 for each comparison, so that thousands of them still pass under almost any seed.
STANDARD_ERRORS = 5


def fields(risk):
    return {f.name: np.asarray(getattr(risk, f.name)) for f in dataclasses.fields(risk)}


def assert_mean(draws, expected):
    """The mean over the first axis is within Monte Carlo error."""
    draws = np.asarray(draws, float)
    error = draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
    slack = STANDARD_ERRORS * error + 1e-9 * np.abs(expected) + 1e-14
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - expected), slack)


@functools.cache
def _slopes(fn, order):
    """One compiled program: a weighted sum of fn's results, and its slopes in each argument."""

    def total(arguments, direction):
        values = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(fn(*arguments))])
        return values @ jnp.cos(jnp.arange(values.size))

    def slope(arguments, direction):
        return sum(map(jnp.vdot, jax.grad(total)(arguments, direction), direction))

    return jax.jit(jax.value_and_grad(total if order == 1 else slope))


def assert_gradients(fn, *arguments, order=1):
    """Reverse-mode derivatives of this order equal central differences of the order below."""
    rng, step = np.random.default_rng(0), 1e-5
    arguments = [np.asarray(argument, float) for argument in arguments]
    direction = [rng.standard_normal(argument.shape) for argument in arguments]
    value, gradients = _slopes(fn, order)(arguments, direction)
    for index, gradient in enumerate(gradients):
        move = rng.standard_normal(gradient.shape)
        up, down = (
            _slopes(fn, order)(
                [a + s * move if i == index else a for i, a in enumerate(arguments)], direction
            )[0]
            for s in (step, -step)
        )
        # Truncation leaves about step^2 and rounding eps / step, each 1e-10 times the curvature.
        np.testing.assert_allclose(
            np.vdot(gradient, move), (up - down) / (2 * step), 1e-6, 1e-8 * (1 + abs(value))
        )


def dense_risk(X, theta, ridge, noise_std, id_cov, ood_cov, input_noise_std):
    """The definitions, by explicit d x d matrices."""
    identity = np.eye(len(theta))
    if ridge:
        inverse = np.linalg.inv(X.T @ X + ridge * identity)
        hat = inverse @ X.T
    else:
        hat = np.linalg.pinv(X, rtol=1e-12)
    mean, spread, t2 = hat @ X @ theta, noise_std**2 * hat @ hat.T, input_noise_std**2

    def bias(C):
        return (mean - theta) @ C @ (mean - theta)

    result = {
        "squared_bias": bias(id_cov),
        "variance": np.trace(id_cov @ spread),
        "ood_risk": bias(ood_cov)
        + np.trace(ood_cov @ spread)
        + t2 * (mean @ mean + spread.trace()),
        "gap_signal": bias(ood_cov - id_cov) + t2 * mean @ mean,
        "gap_variance": np.trace((ood_cov - id_cov + t2 * identity) @ spread),
    }
    if ridge:
        for name, C in (("id", id_cov), ("ood", ood_cov + t2 * identity)):
            result[f"{name}_predictive_variance"] = noise_std**2 * (1 + np.trace(C @ inverse))
    return result


def simulate(rng, X, theta, ridge, *, noise_std, input_noise_std, id_root, ood_root):
    """For each design in X: draw labels, fit, and score 50 fresh test points."""
    trials, n, d = X.shape
    y = X @ theta + noise_std * rng.standard_normal((trials, n))
    inverse = np.linalg.pinv(X.mT @ X + ridge * np.eye(d), rtol=1e-11, hermitian=True)
    fit = np.einsum("tij,tnj,tn->ti", inverse, X, y, optimize=True)
    result = {}
    for name, root, jitter in (("id", id_root, 0), ("ood", ood_root, input_noise_std)):
        x = rng.standard_normal((trials, 50, d)) @ root
        seen = x + jitter * rng.standard_normal(x.shape)
        result[f"{name}_risk"] = ((np.einsum("tki,ti->tk", seen, fit) - x @ theta) ** 2).mean(1)
        if ridge:
            leverage = ((seen @ inverse) * seen).sum(2).mean(1)
            result[f"{name}_predictive_variance"] = noise_std**2 * (1 + leverage)
    return result


def wishart_means(n, d, functions):
    """E sum h(eigenvalue) for each h, from the joint density by de Bruijn's Pfaffian."""
    with mpmath.workdps(40):
        m = min(n, d)
        shapes = [mpmath.mpf(abs(n - d) + 1) / 2 + i for i in range(m)]
        # Trapezoid rule in log x: the integrands are analytic and decay at both ends.
        step = mpmath.mpf(1) / 8
        nodes = [mpmath.exp(k * step) for k in range(-900, 56)]
        mass = mpmath.matrix(
            [
                [(x / 2) ** s * mpmath.exp(-x / 2) / mpmath.gamma(s) * step for x in nodes]
                for s in shapes
            ]
        )
        signed = mpmath.matrix(
            [
                [2 * mpmath.gammainc(s, 0, x / 2, regularized=True) - 1 for x in nodes]
                for s in shapes
            ]
        )
        size = m + m % 2
        skew = mpmath.zeros(size)
        skew[:m, :m] = signed * mass.T
        for i in range(m * (m % 2)):
            skew[i, m], skew[m, i] = 1, -1
        border = mpmath.zeros(size, len(nodes))
        border[:m, :] = signed
        if m % 2:
            border[m, :] = -mpmath.ones(1, len(nodes))
        dual = skew**-1 * border
        weights = [sum(dual[i, k] * mass[i, k] for i in range(m)) for k in range(len(nodes))]
        return [float(mpmath.fdot(weights, map(h, nodes))) for h in functions]


def exact_ridge(X, y, ridge):
    """Coefficients and (X'X + ridge I)^-1 in 120 digits; X must have full rank."""
    with mpmath.workdps(120):
        A, b = mpmath.matrix(X.astype(float).tolist()), mpmath.matrix(y.astype(float).tolist())
        if not ridge and A.cols > A.rows:
            return np.array((A.T * mpmath.lu_solve(A * A.T, b)).tolist(), float)[:, 0], None
        inverse = (A.T * A + ridge * mpmath.eye(A.cols)) ** -1
        return np.array((inverse * (A.T * b)).tolist(), float)[:, 0], np.array(
            inverse.tolist(), float
        )


def hard_designs():
    """Matrices at which singular vectors have no derivative, beside two plain ones."""
    rng = np.random.default_rng(0)
    plain = rng.standard_normal((5, 3))
    repeated = np.linalg.qr(plain)[0] * 2
    deficient = np.outer(plain[:, 0], [1.0, 2.0, 0.0])
    tall = {"plain": plain, "repeated": repeated, "deficient": deficient, "zero": 0 * plain}
    return tall | {f"{name}, wide": X.T for name, X in tall.items()}


def rounded_products(jaxpr):
    """How many products an accelerator would round: those that ask for no precision."""
    count = 0
    for equation in jaxpr.eqns:
        is_product = equation.primitive.name in ("dot_general", "conv_general_dilated")
        count += is_product and equation.params["precision"] is None
        count += sum(map(rounded_products, jaxprs_in_params(equation.params)))
    return count
