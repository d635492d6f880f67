"""What the normal and Student-t predictives share."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape, checked
from reliability_jax._numerics.pytree import set_fields
from reliability_jax._numerics.rows import (
    broadcast_parameters,
    checked_with_gaps,
    event_axes,
    shape_with_targets,
)
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive._base import Predictive, require_numbers


class LocationScale(Predictive, ABC):
    """`loc + scale * T` for each row, where the subclass gives the standard variable T."""

    loc: jax.Array
    scale: jax.Array
    epistemic_variance: jax.Array

    class_count = 0
    is_continuous = True
    _takes_gaps = True

    def _set_checked(
        self, loc: Numbers, scale: Numbers, epistemic_variance: Numbers, **shapes: Numbers
    ) -> None:
        dtype = checks.float_dtype(loc, scale, epistemic_variance, *shapes.values())
        with jax.ensure_compile_time_eval():
            fields = {
                "loc": checked("loc", loc, checks.FINITE, dtype),
                "epistemic_variance": checked(
                    "epistemic_variance", epistemic_variance, checks.NON_NEGATIVE_OR_INFINITE, dtype
                ),
            }
            for name, value in (shapes | {"scale": scale}).items():
                fields[name] = checked(name, value, checks.POSITIVE_OR_INFINITE, dtype)
            set_fields(self, **dict(zip(fields, broadcast_parameters(**fields), strict=True)))
            fits = _epistemic_fits(self)
            if checks.is_traced(self):
                set_fields(
                    self, epistemic_variance=jnp.where(fits, self.epistemic_variance, jnp.nan)
                )
            elif not np.all(np.asarray(fits)):
                raise InputError("epistemic_variance must be at most the total variance")

    @property
    def row_shape(self) -> Shape:
        """`(..., rows)`."""
        return self.loc.shape[: self.loc.ndim - len(self.event_shape)]

    @property
    def mean(self) -> jax.Array:
        """`loc`."""
        return self.loc

    @property
    @abstractmethod
    def variance(self) -> jax.Array:
        """The total variance."""

    def log_prob(self, y: Numbers) -> jax.Array:
        """The log density at `y`, of shape `(..., rows)`."""
        if event := self.event_shape:
            y, gaps = checked_with_gaps(y, event, checks.float_dtype(self.loc, y))
        z, scale = self._standardise(y, checks.FINITE)
        logs = self._standard_log_pdf(z) - jnp.log(scale)
        return (
            logs.sum(event_axes(event), where=jnp.broadcast_to(~gaps, z.shape)) if event else logs
        )

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y) for `y` of shape `(..., rows)`, or for one number."""
        return self._standard_cdf(self._standardise(y, checks.NOT_NAN)[0])

    def quantile(self, q: Numbers) -> jax.Array:
        """The inverse of `cdf`. `q` broadcasts: levels of shape `(k, 1)` give `(k, rows)`."""
        q = checked("q", q, checks.PROBABILITY, checks.float_dtype(self.loc, q))
        checks.broadcast_shape(predictions=self.loc.shape, q=q.shape)
        loc, scale, z = jnp.broadcast_arrays(self.loc, self.scale, self._standard_quantile(q))
        return loc + jnp.where((z == 0) & (scale == jnp.inf), 0, scale) * z

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Independent draws of shape `(..., draws, rows)`, differentiable in the parameters."""
        draws = checks.checked_count("draws", draws)
        axis = max(len(self.row_shape) - 1, 0)
        noise = jnp.moveaxis(self._standard_sample(key, (draws, *self.loc.shape)), 0, axis)
        return jnp.expand_dims(self.loc, axis) + jnp.expand_dims(self.scale, axis) * noise

    def crps(self, y: Numbers) -> jax.Array:
        """Each row's `rj.metrics.crps`, in closed form."""
        require_numbers(self)
        z, scale = self._standardise(y, checks.FINITE)
        return scale * self._standard_crps(z)

    def stretched(self, factor: jax.Array | float, centre: jax.Array) -> Self:
        """The distribution of centre + factor (Y - centre)."""
        return set_fields(
            copy.copy(self),
            loc=centre + factor * (self.loc - centre),
            scale=jnp.abs(factor) * self.scale,
            epistemic_variance=factor**2 * self.epistemic_variance,
        )

    def _standardise(self, y: Numbers, domain: checks.Domain) -> tuple[jax.Array, jax.Array]:
        y = checked("y", y, domain, checks.float_dtype(self.loc, y))
        shape = shape_with_targets(self.row_shape, y.shape, self.event_shape) + self.event_shape
        y, loc, scale = (jnp.broadcast_to(value, shape) for value in (y, self.loc, self.scale))
        return (y - loc) / scale, scale

    @abstractmethod
    def _standard_log_pdf(self, z: jax.Array) -> jax.Array: ...

    @abstractmethod
    def _standard_crps(self, z: jax.Array) -> jax.Array: ...

    @abstractmethod
    def _standard_cdf(self, z: jax.Array) -> jax.Array: ...

    @abstractmethod
    def _standard_quantile(self, q: jax.Array) -> jax.Array: ...

    @abstractmethod
    def _standard_sample(self, key: jax.Array, shape: Shape) -> jax.Array: ...


@jit(inline=True)
def _epistemic_fits(predictive: LocationScale) -> jax.Array:
    # The slack covers a scale that was rounded after taking a square root.
    slack = 8 * float(jnp.finfo(predictive.loc.dtype).eps)
    return predictive.epistemic_variance <= predictive.variance * (1 + slack)
