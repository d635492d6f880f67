"""The large-size limit of the risk, by deterministic equivalents."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import product, quotient
from reliability_jax._numerics.maps import map_chunks
from reliability_jax._numerics.memory import for_device
from reliability_jax._numerics.roots import implicit_root
from reliability_jax._numerics.typed import jit
from reliability_jax.risk._population import (
    Population,
    checked_population,
    moment_diagonal,
    relation_bias,
    times_moment,
)
from reliability_jax.risk._result import Relation, Risk, Scales, Terms, assemble, checked_setting

_WORKING_NUMBERS = 2**20


class _Descent(NamedTuple):
    kappa: jax.Array
    next_kappa: jax.Array


def asymptotic(
    n: Numbers,
    d: Numbers,
    ridge: Numbers,
    *,
    noise_std: Numbers,
    input_noise_std: Numbers = 0.0,
    covariate_shift_std: Numbers = 0.0,
    signal_norm: Numbers = 1.0,
    spectrum: Numbers | None = None,
    theta: Numbers | None = None,
    ood_cov: Numbers | None = None,
    ood_theta: Numbers | None = None,
) -> Risk:
    """The risk as n and d grow together, for inputs with covariance diag(spectrum).

    The fit acts like one to infinite data with the penalty kappa, which solves

        kappa (n - sum s / (s + kappa)) = ridge

    over the eigenvalues s. With D = n - sum s^2 / (s + kappa)^2:

        id_risk = (n kappa^2 sum s theta^2 / (s + kappa)^2 + noise_std^2 (n - D)) / D

    The error against `expected` falls as 1 / n, away from the peak at d = n and ridge 0. Every
    argument may be traced, and kappa differentiates implicitly. See Hastie, Montanari, Rosset and
    Tibshirani (2019), arXiv:1903.08560.

    Args:
        n, d: Positive numbers, which need not be whole. With a vector argument, d is its length.
        ridge, noise_std, input_noise_std, covariate_shift_std: As in `expected`; they broadcast.
        signal_norm: |theta|, or a factor on `theta` and `ood_theta` if they are given.
        spectrum: The eigenvalues, `(d,)`; all 1 by default. Zeros are allowed.
        theta: The true coefficients in the eigenbasis, `(d,)`. By default the risk is averaged over
            the directions of theta.
        ood_cov: The test inputs' second moment under true covariate shift, in the eigenbasis: a
            scalar, `(d,)` or `(d, d)`. It defaults to diag(spectrum).
        ood_theta: The true coefficients at test time, `(d,)`. It needs `theta`, its default.

    Returns:
        A `Risk` whose fields have the broadcast shape.

    Example:
        >>> power_law = jnp.arange(1.0, 1001.0) ** -1.5
        >>> rj.risk.asymptotic([100, 400], 1000, 0.1, noise_std=0.5, spectrum=power_law).id_risk
        Array([0.1079, 0.0961], dtype=float32)
    """
    given = Scales.among(locals())
    dtype = checks.float_dtype(ridge, spectrum, theta, ood_cov, ood_theta, *given.values())
    n, d = checked_setting("n", n, dtype), checked_setting("d", d, dtype)
    ridge = checked_setting("ridge", ridge, dtype)
    scales = Scales.checked(given, dtype)
    scales.shape_with(n=n.shape, d=d.shape, ridge=ridge.shape)
    d, population = checked_population(d, spectrum, theta, ood_cov, ood_theta)
    return _asymptotic(n, d, ridge, scales, population)


@jit
def _asymptotic(
    n: jax.Array, d: jax.Array, ridge: jax.Array, scales: Scales, population: Population
) -> Risk:
    cells = jnp.broadcast_arrays(n, d, ridge)
    terms = map_chunks(
        jax.vmap(lambda *cell: _terms(population, *cell)),
        *(cell.ravel() for cell in cells),
        size=for_device(_WORKING_NUMBERS) // len(population.spectrum),
    )
    return assemble(scales, *jax.tree.map(lambda term: term.reshape(cells[0].shape), terms))


def _terms(
    population: Population, n: jax.Array, d: jax.Array, ridge: jax.Array
) -> tuple[jax.Array, Terms, Terms, Terms | None, Relation | None]:
    s, theta, ood_cov, ood_theta = population
    copies, positive = d / len(s), s > 0
    rank = copies * positive.sum()

    def gains_at(kappa: jax.Array) -> jax.Array:
        return jnp.where(s == 0, 0, 1 / jnp.where(s == 0, 1, s + kappa))

    def slack_at(kappa: jax.Array) -> jax.Array:
        """n - sum s / (s + kappa), with the terms near 1 counted apart so that nothing cancels."""
        large = s > kappa
        return (
            n
            - copies * large.sum()
            + copies * jnp.sum(jnp.where(large, kappa, -s) * gains_at(kappa))
        )

    def spread_at(kappa: jax.Array) -> jax.Array:
        gains = gains_at(kappa)
        return copies * jnp.sum((kappa * gains) * (s * gains))

    def newton(kappa: jax.Array) -> jax.Array:
        spread = spread_at(kappa)
        return (ridge + kappa * spread) / (slack_at(kappa) + spread)

    # The equation is convex, so from above Newton's method falls to the root and then stops.
    start = jnp.where((ridge == 0) & (rank <= n), 0, (ridge + copies * s.sum()) / n)
    kappa, _ = lax.while_loop(
        lambda now: now.next_kappa < now.kappa,
        lambda now: _Descent(now.next_kappa, newton(now.next_kappa)),
        _Descent(start, newton(start)),
    )
    kappa = implicit_root(lambda kappa: kappa * slack_at(kappa) - ridge, kappa)

    gains, slack = gains_at(kappa), slack_at(kappa)
    learned, missed = s * gains, jnp.where(positive, kappa * gains, 1)
    freedom = slack + spread_at(kappa)
    # kappa / ridge equals 1 / slack; each form is exact where the other is 0 / 0 or cancels.
    inflation = jnp.where(rank <= n, quotient(jnp.ones_like(n), slack), quotient(kappa, ridge))
    energy = jnp.full_like(s, 1 / len(s)) if theta is None else theta**2
    # Signal that the fit misses acts on it like label noise.
    missed_noise = jnp.sum(energy * s * missed**2)

    def terms_for(moment: jax.Array) -> Terms:
        diagonal = moment_diagonal(moment, len(s))
        variance = quotient(copies * jnp.sum(diagonal * learned * gains), freedom)
        if theta is None:
            direct = jnp.sum(diagonal * energy * missed**2)
        else:
            direct = jnp.sum(missed * theta * times_moment(missed * theta, moment))
        unspanned = quotient(copies * jnp.sum(jnp.where(positive, 0, diagonal)), ridge)
        spanned = product(copies * jnp.sum(diagonal * gains), inflation)
        return Terms(direct + product(missed_noise, variance), variance, spanned + unspanned)

    isotropic = terms_for(jnp.ones_like(n))
    fitted = jnp.sum(energy * learned**2) + product(missed_noise, isotropic.variance)
    shifted, relation = None if ood_cov is None else terms_for(ood_cov), None
    if theta is not None and ood_theta is not None:
        moments = jnp.ones_like(n), s if ood_cov is None else ood_cov
        relation = Relation(*(relation_bias(ood_theta - theta, missed * theta, C) for C in moments))
    return fitted, isotropic, terms_for(s), shifted, relation
