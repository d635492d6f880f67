"""The penalties that minimise the mean risk."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import quotient
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.roots import positive_root
from reliability_jax._numerics.typed import map_leaves
from reliability_jax.risk._any_spectrum import checked_problem, warn_of_nan
from reliability_jax.risk._population import checked_moment, has_features
from reliability_jax.risk._result import Scales
from reliability_jax.risk._search import best_ridges
from reliability_jax.risk._sizes import checked_pairs
from reliability_jax.risk._wishart import Spectrum, map_spectra

_NEGLIGIBLE_RIDGE = 1e-10


@pytree
class OptimalRidge:
    """The penalties with the least `id_risk` and the least `ood_risk`."""

    id_ridge: jax.Array
    ood_ridge: jax.Array


def optimal_ridge(
    n: Numbers,
    d: Numbers,
    *,
    noise_std: Numbers,
    input_noise_std: Numbers = 0.0,
    covariate_shift_std: Numbers = 0.0,
    signal_norm: Numbers = 1.0,
    max_size: int | None = None,
    spectrum: Numbers | None = None,
    theta: Numbers | None = None,
    ood_cov: Numbers | None = None,
    ood_theta: Numbers | None = None,
) -> OptimalRidge:
    """The penalties that minimise the risks of `expected`, whose arguments and shapes this shares.

    For isotropic inputs and every n, id_ridge = d noise_std^2 / signal_norm^2. Input noise calls
    for more: with r = input_noise_std^2 / (ood_cov + covariate_shift_std^2), ood_ridge solves

        ridge = (1 + r) id_ridge + r E sum x^2 / (x + ridge)^3 / E sum x / (x + ridge)^3

    over the eigenvalues x of X'X, and differentiates implicitly. With no signal, both are +inf.
    `id_ridge` is that of Nakkiran, Venkat, Kakade and Ma (2020), arXiv:2003.01897.

    With a vector argument the risk can have several minima, so each cell is a search over all
    penalties from 0 to +inf, at the cost of about 100 cells of `expected`. A result of 0 means
    that the risk rises from there; `asymptotic` tells whether a negative ridge would do better.

    Example:
        >>> best = rj.risk.optimal_ridge(100, 200, noise_std=0.5, input_noise_std=0.5)
        >>> print(f"{best.id_ridge:.2f} {best.ood_ridge:.2f}")
        50.00 95.42
    """
    given = Scales.among(locals())
    vectors = spectrum, theta, ood_cov, ood_theta
    dtype = checks.float_dtype(*vectors, *given.values())
    scales = Scales.checked(given, dtype)
    if has_features(vectors):
        found = OptimalRidge(*best_ridges(checked_problem(n, d, vectors, scales), scales))
        warn_of_nan(found.id_ridge)
        return found
    pairs = checked_pairs(n, d, max_size, noise_shift_and_signal=scales.shape_with())
    factor = checked_moment("ood_cov", 1 if ood_cov is None else ood_cov, 1, dtype)
    best = map_spectra(_minimisers, pairs, *map(pairs.layout.by_pair, (factor, *scales)))
    return map_leaves(pairs.layout.restore, best)


def _minimisers(spectrum: Spectrum, ood_cov: jax.Array, *values: jax.Array) -> OptimalRidge:
    scales = Scales(*values)
    noise, jitter = scales.noise_std**2, scales.input_noise_std**2
    drift, signal = scales.covariate_shift_std**2, scales.signal_norm**2
    id_ridge = quotient(spectrum.d * noise, signal)
    # Test inputs of pure noise call for no fit at all.
    useless = (signal == 0) | ((ood_cov + drift == 0) & (jitter > 0))
    ratio, x = jitter / jnp.where(ood_cov + drift == 0, 1, ood_cov + drift), spectrum.nodes
    floor = (1 + ratio) * jnp.where(signal == 0, 1, id_ridge)

    def residual(ridge: jax.Array) -> jax.Array:
        pull = spectrum.weights * x * (lax.stop_gradient(1 + ridge) / (x + ridge)) ** 3
        return ridge - floor - ratio * sum_of(pull * x) / jnp.sum(pull)

    # The weighted mean of x grows with the ridge, towards E tr S^2 / E tr S = n + d + 1.
    low = jnp.maximum(floor, _NEGLIGIBLE_RIDGE)
    root = positive_root(residual, low, low + ratio * (spectrum.n + spectrum.d + 1))
    negligible = (floor < _NEGLIGIBLE_RIDGE) & (residual(low) >= 0)
    ood_ridge = jnp.where(useless, jnp.inf, jnp.where(negligible, floor, root))
    spoiled = jnp.isnan(noise + ratio + signal + spectrum.d)
    id_ridge = jnp.where(signal == 0, jnp.inf, id_ridge)
    return OptimalRidge(*(jnp.where(spoiled, jnp.nan, ridge) for ridge in (id_ridge, ood_ridge)))
