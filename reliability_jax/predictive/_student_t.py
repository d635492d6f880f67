"""The Student-t predictive."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._numerics import student_t
from reliability_jax._numerics.checks import Numbers, Shape
from reliability_jax._numerics.pytree import pytree, set_fields, static
from reliability_jax._numerics.rows import checked_event
from reliability_jax.predictive._location_scale import LocationScale


@pytree
class StudentT(LocationScale):
    """For each row, a density in proportion to (1 + ((y - loc) / scale)^2 / df)^(-(df + 1) / 2).

    Every method is accurate at any `df` of 0.1 or more, and differentiable in it.

    Args:
        df: The degrees of freedom. +inf is the normal distribution.
        loc: The centres, `(..., rows)`. `mean` returns them even for df <= 1, where there is none.
        scale: The total scales, which are less than the standard deviations.
        epistemic_variance: The part of `variance` that more data would remove.
        event_shape: For vector rows with independent components, as in `Normal`.

    Example:
        >>> rj.StudentT([1.0, 1e8], 0.0, 1.0).quantile(0.975)
        Array([12.7062,  1.96  ], dtype=float32)
    """

    df: jax.Array
    loc: jax.Array
    scale: jax.Array
    epistemic_variance: jax.Array
    event_shape: Shape = static(default=())

    def __init__(
        self,
        df: Numbers,
        loc: Numbers,
        scale: Numbers,
        *,
        epistemic_variance: Numbers = 0.0,
        event_shape: Shape = (),
    ) -> None:
        self._set_checked(loc, scale, epistemic_variance, df=df)
        set_fields(self, event_shape=checked_event(event_shape, self.loc.shape, 1))

    @property
    def variance(self) -> jax.Array:
        """`scale^2 df / (df - 2)`, and +inf for df <= 2."""
        heavy = self.df <= 2
        return jnp.where(heavy, jnp.inf, self.scale**2 / (1 - 2 / jnp.where(heavy, 3, self.df)))

    def _standard_log_pdf(self, z: jax.Array) -> jax.Array:
        return student_t.log_pdf(*self._with_df(z))

    def _standard_crps(self, z: jax.Array) -> jax.Array:
        return student_t.crps(*self._with_df(z))

    def _standard_cdf(self, z: jax.Array) -> jax.Array:
        return student_t.cdf(*self._with_df(z))

    def _standard_quantile(self, q: jax.Array) -> jax.Array:
        return student_t.quantile(*self._with_df(q))

    def _standard_sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        df = jnp.broadcast_to(student_t.finite_df(self.df), shape)
        return jax.random.t(key, df, shape, self.loc.dtype)

    def _with_df(self, value: jax.Array) -> list[jax.Array]:
        return jnp.broadcast_arrays(value, self.df.astype(value.dtype))
