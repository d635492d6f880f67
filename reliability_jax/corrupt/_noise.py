"""Noise that is independent in every value."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._numerics.random import poisson_quantile
from reliability_jax.corrupt._batch import at_level, from_image


@from_image
def gaussian_noise(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """x + N(0, s^2), for s = 0.04, 0.06, 0.08, 0.09, 0.10.

    Example:
        >>> noisy = rj.corrupt.gaussian_noise(jax.random.key(0), jnp.full((4, 32, 32), 0.5), 5)
        >>> print(f"{noisy.std():.2f}")
        0.10
    """
    std = at_level((0.04, 0.06, 0.08, 0.09, 0.10), level, image.dtype)
    return image + std * jax.random.normal(key, (image.size,), image.dtype).reshape(image.shape)


@from_image
def shot_noise(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Poisson(c x) / c, for c = 500, 250, 100, 75, 50 photons.

    Example:
        >>> noisy = rj.corrupt.shot_noise(jax.random.key(0), jnp.full((4, 32, 32), 0.5), 5)
        >>> print(f"{noisy.std():.2f}")
        0.10
    """
    photons = at_level((500, 250, 100, 75, 50), level, image.dtype)
    uniform = jax.random.uniform(key, (image.size,), image.dtype)
    return poisson_quantile(uniform, photons * image.ravel()).reshape(image.shape) / photons


@from_image
def impulse_noise(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Set 1, 2, 3, 5 or 7% of the values to 0 or 1, with equal chances.

    Example:
        >>> jnp.unique(rj.corrupt.impulse_noise(jax.random.key(0), jnp.full((4, 32, 32), 0.5), 1))
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    share = at_level((0.01, 0.02, 0.03, 0.05, 0.07), level, image.dtype)
    uniform = jax.random.uniform(key, (image.size,), image.dtype).reshape(image.shape)
    return jnp.where(uniform < share, uniform < share / 2, image)
