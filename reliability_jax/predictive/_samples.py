"""A predictive that is known only through draws."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, checked
from reliability_jax._numerics.crps import of_draws
from reliability_jax._numerics.pytree import pytree, set_fields, static, without_checks
from reliability_jax._numerics.rows import checked_event, event_axes
from reliability_jax.predictive._base import Predictive, Rows, require_numbers


@pytree
class Samples(Predictive):
    """The empirical distribution of each row's draws. It has no density.

    Args:
        values: Draws of shape `(..., draws, rows)`, such as the forecasts of an ensemble.
        event_shape: For vector rows, the shape of one row, as `(3,)`. `values` ends with it.

    Example:
        >>> rj.Samples([[4.0], [0.0], [1.0], [9.0]]).quantile(0.5)
        Array([1.], dtype=float32)
    """

    values: jax.Array
    event_shape: checks.Shape = static(default=())

    def __init__(self, values: Numbers, *, event_shape: checks.Shape = ()) -> None:
        values = checked("values", values, checks.FINITE, checks.float_dtype(values))
        event = checked_event(event_shape, values.shape, 2)
        if values.ndim < 2 or not values.shape[-2 - len(event)]:
            raise InputError(f"values must have shape (..., draws, rows), not {values.shape}")
        set_fields(self, values=values, event_shape=event)

    class_count = 0
    is_continuous = False

    @property
    def row_shape(self) -> checks.Shape:
        """`(..., rows)`."""
        *lead, _, rows = self.values.shape[: self.values.ndim - len(self.event_shape)]
        return (*lead, rows)

    @property
    def mean(self) -> jax.Array:
        """The mean of the draws."""
        return self.values.mean(axis=self._axis)

    @property
    def variance(self) -> jax.Array:
        """Their mean squared deviation, with no correction for their number."""
        return self.values.var(axis=self._axis)

    def log_prob(self, y: Numbers) -> jax.Array:
        """Refused: there is no density."""
        score = "the energy score" if self.event_shape else "CRPS"
        raise TypeError(f"Samples have no density: score them by {score}, or fit rj.Normal to them")

    def cdf(self, y: Numbers) -> jax.Array:
        """The share of draws at or below `y`, `(..., rows)`. Its gradient is 0."""
        y = jnp.expand_dims(self._for_rows(y, checks.NOT_NAN), self._axis)
        values, y = jnp.broadcast_arrays(self.values, y)
        below = (values <= y).astype(y.dtype)
        return jnp.where(jnp.isnan(values) | jnp.isnan(y), jnp.nan, below).mean(axis=self._axis)

    def quantile(self, q: Numbers) -> jax.Array:
        """The smallest draw whose `cdf` is at least `q`, which broadcasts against the rows."""
        if not self.event_shape:
            return empirical_quantile(self.values, None, q)
        q = checked("q", q, checks.PROBABILITY, checks.float_dtype(self.values, q))
        shape = checks.broadcast_shape(predictions=self.row_shape + self.event_shape, q=q.shape)
        values, q = (
            jax.lax.collapse(x, self._axis + 1) for x in (self.values, jnp.broadcast_to(q, shape))
        )
        return empirical_quantile(values, None, q).reshape(shape)

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Whole draws picked with replacement, `(..., draws, rows)`."""
        *batch, count = self.values.shape[: self._axis + 1]
        picks = jax.random.randint(key, (*batch, checks.checked_count("draws", draws), 1), 0, count)
        picks = jnp.expand_dims(picks, event_axes(self.event_shape))
        return jnp.take_along_axis(self.values, picks, axis=self._axis)

    def crps(self, y: Numbers) -> jax.Array:
        """Each row's `rj.metrics.crps`, for the empirical distribution."""
        require_numbers(self)
        y = self._for_rows(y)
        return of_draws(self.values.astype(y.dtype), None, y)

    def take_rows(self, rows: Rows) -> Samples:
        """What `rj.take_rows` gives."""
        return self._with(self.values[(..., rows) + (slice(None),) * len(self.event_shape)])

    def stretched(self, factor: jax.Array | float, centre: jax.Array) -> Samples:
        """The draws of centre + factor (Y - centre)."""
        centre = jnp.expand_dims(centre, self._axis)
        return self._with(centre + factor * (self.values - centre))

    @property
    def _axis(self) -> int:
        return -2 - len(self.event_shape)

    def _with(self, values: jax.Array) -> Samples:
        return without_checks(Samples, values=values, event_shape=self.event_shape)


def pooled_draws(members: Samples, log_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The draws of all of a mixture's members on one axis, and the share of each."""
    count, axis = members.values.shape[-2], log_weights.ndim - 1
    shares = jnp.repeat(jnp.exp(log_weights) / count, count, axis)
    return jax.lax.collapse(members.values, axis, axis + 2), shares


def empirical_quantile(values: jax.Array, weights: jax.Array | None, q: Numbers) -> jax.Array:
    """Quantiles along the axis of draws; `weights` is `(..., draws)`, and sums to 1."""
    q = checked("q", q, checks.PROBABILITY, checks.float_dtype(values, q))
    count = values.shape[-2]
    shape = checks.broadcast_shape(predictions=values.shape[:-2] + values.shape[-1:], q=q.shape)
    # The slack keeps a level that falls on a step from being rounded past it.
    level = jnp.broadcast_to(q, shape)[..., None, :] * (1 - 4 * jnp.finfo(q.dtype).eps)
    lead = tuple(range(level.ndim - values.ndim))
    if weights is None:
        ordered = jnp.sort(values, axis=-2)
        place = jnp.ceil(level * count).astype(int) - 1
    else:
        order = jnp.argsort(values, axis=-2)
        ordered = jnp.take_along_axis(values, order, axis=-2)
        mass = jnp.take_along_axis(weights[..., None], order, axis=-2).cumsum(axis=-2)
        mass = jnp.expand_dims(mass / mass[..., -1:, :], lead)
        place = jnp.sum((mass < level) | (mass == 0), axis=-2, keepdims=True)
    ordered = jnp.expand_dims(ordered, lead)
    picked = jnp.take_along_axis(ordered, jnp.clip(place, 0, count - 1), axis=-2)
    # NaN sorts last.
    return jnp.where(jnp.isnan(level) | jnp.isnan(ordered[..., -1:, :]), jnp.nan, picked)[..., 0, :]
