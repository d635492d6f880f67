"""Truncated distributions. NumPyro's mass underflows in a tail, and has no slope at an open end."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erf, log_ndtr
from jax.scipy.stats import norm

from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.tails import FAR, mills_ratio
from reliability_jax.joint._densities.plain import floats, validate_sample
from reliability_jax.joint._densities.tails import log_between, tails

_NEGLIGIBLE = 40  # nats below the highest density
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


def _ends(law: Any) -> list[jax.Array]:
    """Low and high, in the distribution's dtype."""
    ends = getattr(law, "low", -np.inf), getattr(law, "high", np.inf)
    parameters = (getattr(law.base_dist, name) for name in law.base_dist.arg_constraints)
    return floats(*ends, *parameters)[:2]


def _mode(law: Any) -> tuple[jax.Array, jax.Array]:
    """A normal's, and the slope s there: z scales away, its log density is s z + z^2 / 2 lower."""
    (low, high), loc = _ends(law), law.base_dist.loc
    mode = jnp.where(loc < low, low, jnp.where(loc > high, high, loc))
    return mode, (mode - loc) / law.base_dist.scale


def _normal_log_prob(law: Any, value: jax.Array) -> jax.Array:
    """Relative to the mode, so that no squares of a far tail cancel."""
    (mode, slope), scale = _mode(law), law.base_dist.scale
    reach = _NEGLIGIBLE * scale
    low, high = (jnp.clip(end - mode, -reach, reach) / scale for end in _ends(law))
    mass = math.sqrt(math.pi / 2) * (erf(high / 2**0.5) - erf(low / 2**0.5))
    near, width = abs(slope), high - low
    in_tail = mills_ratio(near)
    if hasattr(law, "low") and hasattr(law, "high"):
        in_tail -= jnp.exp(-near * width - width**2 / 2) * mills_ratio(near + width)
    z = (value - mode) / scale
    fall: jax.Array = slope * z + z**2 / 2
    return -fall - jnp.log(scale * jnp.where(slope == 0, mass, in_tail))


def _normal_moments(law: Any) -> tuple[jax.Array, jax.Array]:
    """By quadrature about the mode, since the closed forms cancel in a tail."""
    (mode, slope), scale = _mode(law), law.base_dist.scale
    reach = scale * 2 * _NEGLIGIBLE / (jnp.sqrt(slope**2 + 2 * _NEGLIGIBLE) + abs(slope))
    low, high = (jnp.clip(end - mode, -reach, reach)[..., None] for end in _ends(law))
    shifts = low + (high - low) * (_NODES.astype(low.dtype) + 1) / 2
    z = shifts / jnp.asarray(scale)[..., None]
    shares = jax.nn.softmax(np.log(_WEIGHTS).astype(z.dtype) - slope[..., None] * z - z**2 / 2)
    mean = sum_of(shares * shifts, axis=-1)
    return mode + mean, sum_of(shares * (shifts - mean[..., None]) ** 2, axis=-1)


def _excess(near: jax.Array, far: jax.Array, q: jax.Array) -> jax.Array:
    """How far past `near` > 0 the quantile q lies, for a standard normal between the two."""
    at_near = log_ndtr(-near)
    fall = jnp.logaddexp(jnp.log1p(-q), jnp.log(q) + log_ndtr(-far) - at_near)
    z = jnp.sqrt(near**2 - 2 * fall)
    for _ in range(3):  # Newton's steps, from an error of about 1 / near^2
        z += (log_ndtr(-z) - at_near - fall) * jnp.exp(log_ndtr(-z) - norm.logpdf(z))
    return jnp.clip(z - near, 0, far - near)


class _Truncated:
    """What the classes share. NumPyro's follows it among a class's parents."""

    base_dist: Any

    @validate_sample
    def log_prob(self, value: Any) -> jax.Array:
        if self._is_normal:
            return _normal_log_prob(self, value)
        at_low, at_high = (tails(self.base_dist, end) for end in _ends(self))
        return jnp.asarray(self.base_dist.log_prob(value) - log_between(at_low, at_high))

    def icdf(self, q: Any) -> jax.Array:
        usual = jnp.asarray(self._numpyros.icdf(q))
        if not self._is_normal:
            return usual
        (low, high), loc, scale = _ends(self), self.base_dist.loc, self.base_dist.scale
        above, below = low > loc + FAR * scale, high < loc - FAR * scale
        near = jnp.where(above, low - loc, jnp.where(below, loc - high, FAR * scale)) / scale
        width = jnp.minimum(high - low, _NEGLIGIBLE * scale) / scale
        excess = scale * _excess(near, near + width, jnp.where(below, 1 - q, q))
        return jnp.where(above, low + excess, jnp.where(below, high - excess, usual))

    @property
    def mean(self) -> jax.Array:
        return _normal_moments(self)[0] if self._is_normal else self._numpyros.mean

    @property
    def variance(self) -> jax.Array:
        return _normal_moments(self)[1] if self._is_normal else self._numpyros.variance

    @property
    def _is_normal(self) -> bool:
        return isinstance(self.base_dist, dist.Normal)

    @property
    def _numpyros(self) -> dist.Distribution:
        return super()


class _Left(_Truncated, dist.LeftTruncatedDistribution):
    pass


class _Right(_Truncated, dist.RightTruncatedDistribution):
    pass


class _TwoSided(_Truncated, dist.TwoSidedTruncatedDistribution):
    pass


class _LeftGamma(_Truncated, dist.LeftTruncatedGamma):
    pass


class _RightGamma(_Truncated, dist.RightTruncatedGamma):
    pass


class _TwoSidedGamma(_Truncated, dist.TwoSidedTruncatedGamma):
    pass


REPLACEMENTS = _Left, _Right, _TwoSided, _LeftGamma, _RightGamma, _TwoSidedGamma
