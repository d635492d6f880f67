"""The exact mean risk over Gaussian designs."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import product, quotient
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.typed import jit
from reliability_jax.risk._any_spectrum import (
    checked_problem,
    mean_risk,
    warn_of_nan,
)
from reliability_jax.risk._population import checked_moment, has_features
from reliability_jax.risk._result import Risk, Scales, Terms, assemble, checked_setting
from reliability_jax.risk._sizes import Layout, checked_pairs
from reliability_jax.risk._wishart import Spectrum, map_spectra

# For |n - d| <= 1, smaller penalties feel eigenvalues below the lowest node.
_SMALLEST_RESOLVED_RIDGE = 1e-16


def expected(
    n: Numbers,
    d: Numbers,
    ridge: Numbers,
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
) -> Risk:
    """The exact mean risk over designs of n rows x ~ N(0, diag(spectrum)), with no sampling.

    For S = X'X, G = (S + ridge I)^-1, s = `noise_std` and test inputs with the second moment C:

        risk = ridge^2 E theta' G C G theta + s^2 E tr C G S G

    For isotropic inputs the means are integrals over the exact eigenvalue density of S, and with
    any vector argument they are triple integrals, whatever n and d are: see docs/methods.md. A mean
    that is infinite is +inf. A cell whose integrals the dtype cannot resolve is NaN, and a concrete
    call then warns. n, d, the ridge and the scales broadcast as in NumPy, and all arguments but the
    sizes are differentiable. The isotropic forms at `ridge=0` are in Belkin, Hsu and Xu (2019),
    arXiv:1903.07571.

    Args:
        n: Training rows, from 1 to 10^7.
        d: Features, from 1 to 10^7. With a vector argument, d is its length, and time grows in
            proportion. Else min(n, d) is at most 100,000, and time grows with its square.
        ridge: The penalty in |y - X theta|^2 + ridge |theta|^2; 0 is the minimum-norm fit.
        noise_std: The standard deviation of the label noise.
        input_noise_std: Out of distribution, the model sees x + N(0, this^2 I), but y is that of x.
        covariate_shift_std: Out of distribution, x moves by N(0, this^2 I), and y follows it.
        signal_norm: |theta|, or a factor on `theta` and `ood_theta` if they are given.
        max_size: A static bound on n and d, needed only if one of them is traced and there is no
            vector argument.
        spectrum: The eigenvalues of the inputs' covariance, `(d,)`; all 1 by default. They may
            repeat or be 0, and come in any order. The other arrays are in their eigenbasis.
        theta: The true coefficients, `(d,)`. By default the risk is averaged over their directions.
        ood_cov: E x x' of the shifted test inputs, where y follows x: a scalar (times I), a
            diagonal `(d,)` or `(d, d)`. It defaults to diag(spectrum).
        ood_theta: The true coefficients at test time, `(d,)`. It defaults to `theta`.

    Returns:
        A `Risk` whose fields have the broadcast shape.

    Example:
        >>> risk = rj.risk.expected(100, [50, 100, 200], 0.0, noise_std=0.5, input_noise_std=0.5)
        >>> risk.id_risk
        Array([0.2551,    inf, 0.7525], dtype=float32)
        >>> power_law = jnp.arange(1.0, 5001.0) ** -2
        >>> risk = rj.risk.expected(10, 5000, 0.0, noise_std=1.0, spectrum=power_law)
        >>> print(f"{risk.variance:.3f}")
        0.944
    """
    given = Scales.among(locals())
    vectors = spectrum, theta, ood_cov, ood_theta
    dtype = checks.float_dtype(ridge, *vectors, *given.values())
    ridge = checked_setting("ridge", ridge, dtype)
    scales = Scales.checked(given, dtype)
    if has_features(vectors):
        risk = mean_risk(checked_problem(n, d, vectors, scales, ridge=ridge.shape), ridge, scales)
        warn_of_nan(risk.id_risk)
        return risk
    pairs = checked_pairs(n, d, max_size, ridge=ridge.shape)
    scales.shape_with(n_d_and_ridge=pairs.layout.shape)
    factor = None if ood_cov is None else checked_moment("ood_cov", ood_cov, 1, dtype)
    terms = map_spectra(_terms, pairs, pairs.layout.by_pair(ridge))
    return _finish(scales, pairs.layout, terms, factor)


@jit
def _finish(
    scales: Scales, layout: Layout, terms: tuple[jax.Array, Terms], ood_cov: jax.Array | None
) -> Risk:
    fitted, isotropic = jax.tree.map(layout.restore, terms)
    if ood_cov is None:
        return assemble(scales, fitted, isotropic)
    shifted = Terms(*(product(ood_cov, term) for term in isotropic))
    added = product(ood_cov - 1, isotropic.variance)
    added = jnp.where((isotropic.variance == jnp.inf) & (ood_cov < 1), -jnp.inf, added)
    return assemble(scales, fitted, isotropic, shifted=shifted, added_variance=added)


def _terms(spectrum: Spectrum, ridge: jax.Array) -> tuple[jax.Array, Terms]:
    """The fitted signal and the terms for C = I, at |theta| = 1."""
    n, d = spectrum.n, spectrum.d
    m, a = jnp.minimum(n, d), abs(n - d)
    fitted, variance, rest = _integrals(spectrum, ridge)

    def at_ridge_zero(closed_form: jax.Array, integral: jax.Array) -> jax.Array:
        # The integral still supplies the one-sided slope in the ridge.
        slope_only = integral - lax.stop_gradient(integral)
        return jnp.where(ridge == 0, closed_form + slope_only, integral)

    variance = at_ridge_zero(quotient(m, a - 1), variance)
    rest = at_ridge_zero(jnp.zeros_like(rest), rest)
    return at_ridge_zero(m, fitted) / d, Terms(
        bias=(d - m + ridge * rest) / d,
        variance=variance,
        uncertainty=quotient(d - m, ridge) + variance + rest,
    )


def _integrals(spectrum: Spectrum, ridge: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """E sum of x^2, x and ridge, each over (x + ridge)^2, for the nonzero eigenvalues x."""
    a, x, weights = abs(spectrum.n - spectrum.d), spectrum.nodes, spectrum.weights
    below = (a <= 1) & (ridge < _SMALLEST_RESOLVED_RIDGE)
    resolved = jnp.where(below, _SMALLEST_RESOLVED_RIDGE, ridge)
    # Both constants keep the squares in range; the second cancels exactly.
    tiny, unit = 10 * float(jnp.finfo(x.dtype).tiny) ** 0.5, lax.stop_gradient(1 + ridge)
    gains = unit / (x + (resolved + tiny))
    sums = (
        _weighted_sums(gains * gains, jnp.stack([weights * x * x, weights * x, weights], 1)) / unit
    )

    # Below the nodes the density is a power law, whose integral is known.
    small = jnp.where(below & (ridge > 0), ridge, _SMALLEST_RESOLVED_RIDGE)
    square_tail = jnp.pi / 4 * (lax.rsqrt(small) - _SMALLEST_RESOLVED_RIDGE**-0.5)
    next_tail = (jnp.log(_SMALLEST_RESOLVED_RIDGE) - jnp.log(small)) / 2
    tail = jnp.where(below, spectrum.edge * jnp.where(a == 0, square_tail, next_tail), 0)
    return sums[0] / unit, sums[1] / unit + tail, sums[2] * (resolved / unit) + (a == 0) * tail


def _weighted_sums(values: jax.Array, weights: jax.Array) -> jax.Array:
    """values @ weights. As sums, an accelerator need not store the values of every penalty."""

    def fused(values: jax.Array, weights: jax.Array) -> jax.Array:
        return jnp.stack([sum_of(values * column) for column in weights.T])

    sums: jax.Array = lax.platform_dependent(values, weights, cpu=matmul, default=fused)
    return sums
