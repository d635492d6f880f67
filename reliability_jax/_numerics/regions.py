"""What conformal prediction returns, and metrics judge. Users reach them in `rj.conformal`."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape, as_array
from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.linalg import lower_solve
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.rows import checked_labels, shape_with_targets


@pytree
class Intervals:
    """A closed interval for each row, `(..., rows)`. It is empty if `lower > upper`."""

    lower: jax.Array
    upper: jax.Array

    @property
    def size(self) -> jax.Array:
        """The widths: +inf for the whole line, and NaN where an input was invalid."""
        return jnp.where(self.lower >= self.upper, 0, self.upper - self.lower)

    def contains(self, y: Numbers) -> jax.Array:
        """Whether each row's interval holds its target, as booleans."""
        y = checks.checked("y", as_array(y), checks.FINITE, self.lower.dtype)
        shape = shape_with_targets(self.lower.shape, y.shape)
        y, lower, upper = (jnp.broadcast_to(x, shape) for x in (y, self.lower, self.upper))
        # A target whose score ties with the threshold must not be lost to the rounding of a bound.
        reach = sum(jnp.where(jnp.isinf(x), 0, abs(x)) for x in (lower, upper))
        slack = jnp.finfo(y.dtype).eps * reach
        return (lower - slack <= y) & (y <= upper + slack)


@pytree
class Boxes(Intervals):
    """For vector rows: an interval for each component, `(..., rows, components)`.

    A box holds a row only if each interval holds its component.
    """

    @property
    def size(self) -> jax.Array:
        """The volumes, `(..., rows)`: 0 if any side is, and NaN where an input was invalid."""
        sides = super().size
        flat = (sides == 0).any(axis=-1, keepdims=True)
        return jnp.where(flat & jnp.isinf(sides), 0, sides).prod(axis=-1)

    def contains(self, y: Numbers) -> jax.Array:
        """Whether each box holds its whole row of `y`, as booleans `(..., rows)`."""
        shape_with_targets(self.lower.shape[:-1], as_array(y).shape, self.lower.shape[-1:])
        return super().contains(y).all(axis=-1)


@pytree
class Ellipsoids(Boxes):
    """For vector rows: {y: |factor^-1 (y - centre)| <= radius}. `lower` and `upper` enclose it.

    Attributes:
        centre: `(..., rows, components)`.
        factor: Lower triangular, `(..., rows, components, components)`.
        radius: `(..., rows)`. It is +inf for the whole space, and negative for an empty region.
    """

    centre: jax.Array
    factor: jax.Array
    radius: jax.Array

    @property
    def size(self) -> jax.Array:
        """The volumes, `(..., rows)`: NaN where an input was invalid."""
        half = self.centre.shape[-1] / 2
        # That of the unit ball is spread over the axes, so that the product stays in range.
        unit = math.exp((half * math.log(math.pi) - math.lgamma(half + 1)) / (2 * half))
        scales = abs(jnp.diagonal(self.factor, axis1=-2, axis2=-1))
        volume = jnp.prod(unit * jnp.maximum(self.radius, 0)[..., None] * scales, axis=-1)
        return jnp.where(jnp.isnan(self.centre).any(axis=-1), jnp.nan, volume)

    def contains(self, y: Numbers) -> jax.Array:
        """Whether each ellipsoid holds its row of `y`, as booleans `(..., rows)`."""
        y = checks.checked("y", as_array(y), checks.FINITE, self.centre.dtype)
        event = self.centre.shape[-1:]
        rows = shape_with_targets(self.radius.shape, y.shape, event)
        distance = mahalanobis(jnp.broadcast_to(y, rows + event), self.centre, self.factor)
        # As for intervals, a tie with the threshold must not be lost to rounding.
        slack = 1 + 8 * float(jnp.finfo(y.dtype).eps)
        return distance <= jnp.broadcast_to(self.radius, rows) * slack


def mahalanobis(y: jax.Array, centre: jax.Array, factor: jax.Array) -> jax.Array:
    """|factor^-1 (y - centre)|, where the others broadcast to the leading axes of `y`."""
    errors = y - jnp.broadcast_to(centre, y.shape)
    whitened = lower_solve(jnp.broadcast_to(factor, y.shape + y.shape[-1:]), errors[..., None])
    return safe_sqrt(jnp.sum(whitened[..., 0] ** 2, axis=-1))


def require_vector(event: Shape) -> None:
    """Refuse rows that no box holds."""
    if len(event) > 1:
        raise InputError(f"regions are for numbers and vectors: flatten each row of shape {event}")


@pytree
class Sets:
    """A set of classes for each row. It may be empty.

    Attributes:
        members: `(..., rows, classes)` booleans.
        size: The number of members, `(..., rows)`, as floats: NaN where an input was invalid.
    """

    members: jax.Array
    size: jax.Array

    def contains(self, y: Numbers) -> jax.Array:
        """Whether each row's set holds its label, as booleans."""
        classes = self.members.shape[-1]
        labels, valid = checked_labels(as_array(y), classes)
        shape = shape_with_targets(self.size.shape, labels.shape)
        members = jnp.broadcast_to(self.members, (*shape, classes))
        held = jnp.take_along_axis(members, jnp.broadcast_to(labels, shape)[..., None], axis=-1)
        return held[..., 0] & jnp.broadcast_to(valid, shape)
