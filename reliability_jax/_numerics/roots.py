"""Scalar roots that differentiate implicitly."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def implicit_root(residual: Callable[[jax.Array], jax.Array], root: jax.Array) -> jax.Array:
    """A known root of `residual`, differentiable in whatever `residual` closes over.

    Where the residual is flat, the derivative is finite but has no meaning.
    """

    def divide(linearised: Callable[[jax.Array], jax.Array], y: jax.Array) -> jax.Array:
        slope = linearised(jnp.ones_like(y))
        return y / jnp.where(slope == 0, 1, slope)

    return lax.custom_root(residual, lax.stop_gradient(root), lambda _, x: x, divide)


def positive_root(
    residual: Callable[[jax.Array], jax.Array], low: jax.Array, high: jax.Array
) -> jax.Array:
    """Where `residual` turns from negative to positive in `0 < low <= high`, to full precision."""

    def halve(_: Any, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bracket
        middle = jnp.sqrt(low) * jnp.sqrt(high)
        below = residual(middle) < 0
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    # Halving in the logarithm settles one bit of exponent or mantissa at each step.
    _, root = lax.fori_loop(0, jnp.finfo(low.dtype).bits, halve, lax.stop_gradient((low, high)))
    return implicit_root(residual, root)
