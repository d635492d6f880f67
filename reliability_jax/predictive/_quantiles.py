"""A predictive that is known through some of its quantiles."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.broken_line import BrokenLine
from reliability_jax._numerics.checks import Numbers, Shape, checked
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree, set_fields
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive._base import Predictive, Rows

T = TypeVar("T")


@pytree
class Quantiles(Predictive):
    """The distribution through each row's stated quantiles, as quantile regression gives them.

    Its quantile function is piecewise linear in the normal score Phi^-1(level), and the end slopes
    carry on into the tails. So the quantiles of a normal give that normal. The moments and the
    CRPS are exact for that function; the density, and all beyond the end levels, are its guess.

    Tied values are a point mass, which takes in the tail if they lie at an end. There `cdf` jumps,
    so give `rj.metrics.pit` a key, and `log_prob` is the log of that mass. Past a tied end,
    `log_prob` is that of a tail one rounding wide: finite, but hugely negative.

    Args:
        values: `(..., rows, levels)`. Each row is sorted, which mends quantiles that cross.
        levels: Two or more, rising, and strictly between 0 and 1. The field has the leading axes
            of `values`: `(..., levels)`.

    Example:
        >>> forecast = rj.Quantiles([[1.0, 2.0, 5.0]], [0.1, 0.5, 0.9])
        >>> forecast.quantile(0.9), forecast.mean
        (Array([5.], dtype=float32), Array([2.6226], dtype=float32))
    """

    values: jax.Array
    levels: jax.Array
    # Kept beside the levels, since a small level would round away in its mirror image, 1 - level.
    _scores: jax.Array

    def __init__(self, values: Numbers, levels: Numbers) -> None:
        dtype = checks.float_dtype(values)
        values = checked("values", values, checks.FINITE, dtype)
        levels = checked("levels", levels, checks.FRACTION, dtype)
        if levels.ndim != 1 or len(levels) < 2:
            raise InputError(f"levels must be a vector of two or more, not of shape {levels.shape}")
        if values.ndim < 2 or values.shape[-1] != len(levels):
            raise InputError(
                f"values must have shape (..., rows, {len(levels)}), with one for each level, "
                f"not {values.shape}"
            )
        if not checks.is_traced(levels) and not (np.diff(levels) > 0).all():
            raise InputError(f"levels must rise, with no ties, but are {np.asarray(levels)}")
        with jax.ensure_compile_time_eval():
            values, levels, scores = _knots(values, levels)
        set_fields(self, values=values, levels=levels, _scores=scores)

    class_count = 0
    is_continuous = True

    @property
    def row_shape(self) -> Shape:
        """`(..., rows)`."""
        return self.values.shape[:-1]

    @property
    def mean(self) -> jax.Array:
        """The mean of each row."""
        return _each_row(BrokenLine.moments, self)[0]

    @property
    def variance(self) -> jax.Array:
        """The variance of each row: 0 if all its values tie."""
        return _each_row(BrokenLine.moments, self)[1]

    def log_prob(self, y: Numbers) -> jax.Array:
        """The log density at `y`, `(..., rows)`; at tied values, the log of their mass."""
        return _each_row(BrokenLine.log_prob, self, self._for_rows(y))

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y) for `y` of shape `(..., rows)`, or for one number."""
        return _each_row(BrokenLine.cdf, self, self._for_rows(y, checks.NOT_NAN))

    def quantile(self, q: Numbers) -> jax.Array:
        """The inverse of `cdf`. `q` broadcasts: levels of shape `(k, 1)` give `(k, rows)`."""
        q = checked("q", q, checks.PROBABILITY, checks.float_dtype(self.values, q))
        checks.broadcast_shape(predictions=self.row_shape, q=q.shape)
        return _each_row(BrokenLine.quantile, self, q)

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Independent draws of shape `(..., draws, rows)`, differentiable in the values."""
        shape = (checks.checked_count("draws", draws), *self.row_shape)
        scores = jax.random.normal(key, shape, self.values.dtype)
        return jnp.moveaxis(_each_row(BrokenLine.at_score, self, scores), 0, -2)

    def crps(self, y: Numbers) -> jax.Array:
        """Each row's `rj.metrics.crps`, in closed form."""
        return _each_row(BrokenLine.crps, self, self._for_rows(y))

    def take_rows(self, rows: Rows) -> Self:
        """What `rj.take_rows` gives."""
        return set_fields(copy.copy(self), values=self.values[..., rows, :])

    def stretched(self, factor: jax.Array | float, centre: jax.Array) -> Self:
        """The distribution of centre + factor (Y - centre)."""
        centre = jnp.broadcast_to(centre, self.row_shape)[..., None]
        values, mirrored = centre + factor * (self.values - centre), factor < 0
        return set_fields(
            copy.copy(self),
            values=jnp.where(mirrored, values[..., ::-1], values),
            levels=jnp.where(mirrored, 1 - self.levels[..., ::-1], self.levels),
            _scores=jnp.where(mirrored, -self._scores[..., ::-1], self._scores),
        )


@jit(inline=True)
def _knots(values: jax.Array, levels: jax.Array) -> BrokenLine:
    """Sorted values, all NaN in a row that is invalid; and the levels with the leading axes."""
    scores, shape = ndtri(levels), values.shape[:-2] + levels.shape
    valid = ~jnp.isnan(values).any(axis=-1, keepdims=True) & (jnp.diff(scores) > 0).all()
    values = jnp.sort(values) * jnp.where(valid, 1, jnp.nan).astype(values.dtype)
    return BrokenLine(values, jnp.broadcast_to(levels, shape), jnp.broadcast_to(scores, shape))


@jit(static_argnums=0)
def _each_row(method: Callable[..., T], stated: Quantiles, *points: jax.Array) -> T:
    """A method of one row's `BrokenLine`, at points that broadcast against the rows."""

    def one(values: jax.Array, knots: tuple[jax.Array, jax.Array], *point: jax.Array) -> T:
        return method(BrokenLine(values, *knots), *point)

    knots = stated.levels[..., None, :], stated._scores[..., None, :]
    leads = stated.row_shape, knots[0].shape[:-1], *(point.shape for point in points)
    return map_leading(one, (stated.values, knots, *points), leads)
