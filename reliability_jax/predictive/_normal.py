"""The normal predictive."""

from __future__ import annotations

import math
from dataclasses import field

import jax
from jax.scipy.special import ndtr, ndtri

from reliability_jax._numerics.checks import Numbers, Shape
from reliability_jax._numerics.crps import mean_distance
from reliability_jax._numerics.pytree import pytree, set_fields, static
from reliability_jax._numerics.rows import checked_event
from reliability_jax.predictive._location_scale import LocationScale
from reliability_jax.predictive._marks import Marks


@pytree
class Normal(LocationScale):
    """One normal distribution N(loc, scale^2) for each row.

    Args:
        loc: The means, `(..., rows)`.
        scale: The total standard deviations. +inf says that nothing is known about a row: its
            density is 0 everywhere and its intervals are the whole line.
        epistemic_variance: The part of `scale^2` that more data would remove.
        event_shape: For vector rows with independent components, the shape of one row, as `(3,)`.
            The arrays are then `(..., rows, *event_shape)`, and a target's NaN is left out.

    Example:
        >>> predictive = rj.Normal([0.0, 1.0], 2.0)
        >>> predictive.cdf([0.0, 3.0])
        Array([0.5   , 0.8413], dtype=float32)
    """

    loc: jax.Array
    scale: jax.Array
    epistemic_variance: jax.Array
    event_shape: Shape = static(default=())
    _marks: Marks | None = field(default=None, init=False, repr=False)

    def __init__(
        self,
        loc: Numbers,
        scale: Numbers,
        *,
        epistemic_variance: Numbers = 0.0,
        event_shape: Shape = (),
    ) -> None:
        self._set_checked(loc, scale, epistemic_variance)
        set_fields(self, event_shape=checked_event(event_shape, self.loc.shape, 1))

    @property
    def variance(self) -> jax.Array:
        """`scale^2`."""
        return self.scale**2

    def _standard_log_pdf(self, z: jax.Array) -> jax.Array:
        return -(z**2) / 2 - math.log(2 * math.pi) / 2

    def _standard_crps(self, z: jax.Array) -> jax.Array:
        return mean_distance(z, 1.0) - 1 / math.sqrt(math.pi)

    def _standard_cdf(self, z: jax.Array) -> jax.Array:
        return ndtr(z)

    def _standard_quantile(self, q: jax.Array) -> jax.Array:
        return ndtri(q)

    def _standard_sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.normal(key, shape, self.loc.dtype)
