"""The normal predictive."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, checked
from reliability_jax._numerics.pytree import register_checked, set_fields
from reliability_jax.predictive._rows import broadcast_parameters, shape_with_targets


@register_checked
@dataclass(frozen=True, init=False, eq=False)
class Normal:
    """One normal distribution N(loc, scale^2) for each row.

    Args:
        loc: The means, `(..., rows)`.
        scale: The total standard deviations. +inf says that nothing is known about a row: its
            density is 0 everywhere and its intervals are the whole line.
        epistemic_variance: The part of `scale^2` that more data would remove.

    Example:
        >>> predictive = rj.Normal([0.0, 1.0], 2.0)
        >>> predictive.cdf([0.0, 3.0])
        Array([0.5   , 0.8413], dtype=float32)
    """

    loc: jax.Array
    scale: jax.Array
    epistemic_variance: jax.Array

    def __init__(self, loc: Numbers, scale: Numbers, *, epistemic_variance: Numbers = 0.0) -> None:
        dtype = checks.float_dtype(loc, scale, epistemic_variance)
        with jax.ensure_compile_time_eval():
            loc, scale, epistemic = broadcast_parameters(
                loc=checked("loc", loc, checks.FINITE, dtype),
                scale=checked("scale", scale, checks.POSITIVE_OR_INFINITE, dtype),
                epistemic_variance=checked(
                    "epistemic_variance", epistemic_variance, checks.NON_NEGATIVE_OR_INFINITE, dtype
                ),
            )
            # The slack covers a scale that was rounded after taking a square root.
            fits = epistemic <= scale**2 * (1 + 8 * jnp.finfo(dtype).eps)
            if checks.is_traced(fits):
                epistemic = jnp.where(fits, epistemic, jnp.nan)
            elif not fits.all():
                raise ValueError("epistemic_variance must be at most scale^2, the total variance")
        set_fields(self, loc=loc, scale=scale, epistemic_variance=epistemic)

    @property
    def mean(self) -> jax.Array:
        """`loc`."""
        return self.loc

    @property
    def variance(self) -> jax.Array:
        """`scale^2`."""
        return self.scale**2

    def log_prob(self, y: Numbers) -> jax.Array:
        """-z^2 / 2 - log(scale sqrt(2 pi)) with z = (y - loc) / scale, for `y` of `(..., rows)`."""
        z, scale = self._standardise(y, checks.FINITE)
        return -(z**2) / 2 - jnp.log(scale) - math.log(2 * math.pi) / 2

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y) for `y` of shape `(..., rows)`, or for one number."""
        return ndtr(self._standardise(y, checks.NOT_NAN)[0])

    def quantile(self, q: Numbers) -> jax.Array:
        """The inverse of `cdf`. `q` broadcasts: levels of shape `(k, 1)` give `(k, rows)`."""
        q = checked("q", q, checks.PROBABILITY, checks.float_dtype(self.loc, q))
        checks.broadcast_shape(predictions=self.loc.shape, q=q.shape)
        loc, scale, z = jnp.broadcast_arrays(self.loc, self.scale, ndtri(q))
        return loc + jnp.where((z == 0) & (scale == jnp.inf), 0, scale) * z

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Independent draws of shape `(..., draws, rows)`, differentiable in `loc` and `scale`."""
        draws = checks.checked_count("draws", draws)
        axis = max(self.loc.ndim - 1, 0)
        shape = (*self.loc.shape[:axis], draws, *self.loc.shape[axis:])
        noise = jax.random.normal(key, shape, self.loc.dtype)
        return jnp.expand_dims(self.loc, axis) + jnp.expand_dims(self.scale, axis) * noise

    def _standardise(self, y: Numbers, domain: checks.Domain) -> tuple[jax.Array, jax.Array]:
        y = checked("y", y, domain, checks.float_dtype(self.loc, y))
        shape = shape_with_targets(self.loc.shape, y.shape)
        y, loc, scale = (jnp.broadcast_to(value, shape) for value in (y, self.loc, self.scale))
        return (y - loc) / scale, scale
