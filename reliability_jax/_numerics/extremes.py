"""Maxima and minima that keep NaN, for results that are reported or judged.

On a CPU, jaxlib 0.10 skips NaN in the `max` or `min` of 4,096 values or more. Under `vmap`, the
whole batch counts towards that size.
"""

import jax
import jax.numpy as jnp


def largest(values: jax.Array, axis: int | None = None) -> jax.Array:
    """As `numpy.max`."""
    return jnp.where(jnp.isnan(values).any(axis), jnp.nan, values.max(axis))


def smallest(values: jax.Array, axis: int | None = None) -> jax.Array:
    """As `numpy.min`."""
    return -largest(-values, axis)
