"""Noise that is independent in every value."""

import jax
import jax.numpy as jnp

from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.random import poisson_quantile
from reliability_jax.corrupt._batch import at_level, corrupted


def gaussian_noise(key: jax.Array, x: Numbers, severity: Numbers) -> jax.Array:
    """x + N(0, s^2), for s = 0.04, 0.06, 0.08, 0.09, 0.10.

    Example:
        >>> noisy = rj.corrupt.gaussian_noise(jax.random.key(0), jnp.full((4, 32, 32), 0.5), 5)
        >>> print(f"{noisy.std():.2f}")
        0.10
    """
    return corrupted(_gaussian, key, x, severity)


def shot_noise(key: jax.Array, x: Numbers, severity: Numbers) -> jax.Array:
    """Poisson(c x) / c, for c = 500, 250, 100, 75, 50 photons.

    Example:
        >>> noisy = rj.corrupt.shot_noise(jax.random.key(0), jnp.full((4, 32, 32), 0.5), 5)
        >>> print(f"{noisy.std():.2f}")
        0.10
    """
    return corrupted(_shot, key, x, severity)


def impulse_noise(key: jax.Array, x: Numbers, severity: Numbers) -> jax.Array:
    """Set 1, 2, 3, 5 or 7% of the values to 0 or 1, with equal chances.

    Example:
        >>> jnp.unique(rj.corrupt.impulse_noise(jax.random.key(0), jnp.full((4, 32, 32), 0.5), 1))
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    return corrupted(_impulse, key, x, severity)


def _gaussian(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    std = at_level((0.04, 0.06, 0.08, 0.09, 0.10), level, image.dtype)
    return image + std * jax.random.normal(key, (image.size,), image.dtype).reshape(image.shape)


def _shot(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    photons = at_level((500, 250, 100, 75, 50), level, image.dtype)
    uniform = jax.random.uniform(key, (image.size,), image.dtype)
    return poisson_quantile(uniform, photons * image.ravel()).reshape(image.shape) / photons


def _impulse(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    share = at_level((0.01, 0.02, 0.03, 0.05, 0.07), level, image.dtype)
    uniform = jax.random.uniform(key, (image.size,), image.dtype).reshape(image.shape)
    return jnp.where(uniform < share, uniform < share / 2, image)
