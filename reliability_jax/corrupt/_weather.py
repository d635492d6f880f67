"""Snow, frost and fog."""

from __future__ import annotations

from typing import cast

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._numerics.linalg import full_precision
from reliability_jax.corrupt._batch import at_level, from_image
from reliability_jax.corrupt._filters import streaked, zoomed

# The flakes' mean, standard deviation and cut, and the share of the scene that is not whitened.
_SNOW = (
    (0.1, 0.2, 0.6, 0.95),
    (0.1, 0.2, 0.5, 0.9),
    (0.15, 0.3, 0.55, 0.9),
    (0.25, 0.3, 0.6, 0.85),
    (0.3, 0.3, 0.65, 0.8),
)
_SNOW_ZOOMS = 1, 1, 1.75, 2.25, 1.25
_SNOW_STREAKS = (8, 3), (10, 4), (10, 4), (12, 6), (14, 12)
_FROST = (1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)
_FOG = (0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)
_ICE = 0.86, 0.94, 1.0


@from_image
def snow(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Whiten the scene, and add streaked flakes, both upright and upside down.

    Example:
        >>> print(f"{rj.corrupt.snow(jax.random.key(0), jnp.zeros((1, 32, 32)), 1).min():.3f}")
        0.025
    """
    mean, std, cut, kept = at_level(_SNOW, level, image.dtype)
    field_key, angle_key = jax.random.split(key)
    field = mean + std * jax.random.normal(field_key, image.shape[:2], image.dtype)
    field = zoomed(field[..., None], _SNOW_ZOOMS, level)
    angle = jax.random.uniform(angle_key, (), image.dtype, -3 * np.pi / 4, -np.pi / 4)
    flakes = streaked(jnp.where(field < cut, 0, jnp.minimum(field, 1)), angle, _SNOW_STREAKS, level)
    whitened: jax.Array = kept * image + (1 - kept) * jnp.maximum(image, 1.5 * _grey(image) + 0.5)
    return whitened + flakes + flakes[::-1, ::-1]


@from_image
def frost(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """a x + b ice, from (1, 0.2) to (0.75, 0.45). The ice is drawn: a haze, and needles 60° apart.

    Example:
        >>> rj.corrupt.frost(jax.random.key(0), jnp.zeros((1, 32, 32)), 1).max() <= 0.2
        Array(True, dtype=bool)
    """
    scene, weight = at_level(_FROST, level, image.dtype)
    haze_key, seed_key, angle_key = jax.random.split(key, 3)
    haze = _fractal(haze_key, image, 1.5)
    # Crystals grow where the haze is thick.
    seeds = jax.random.uniform(seed_key, haze.shape[:2], image.dtype)[..., None] < 0.06 * haze
    angles = jax.random.uniform(angle_key, (), image.dtype, 0, 2 * np.pi)
    angles += np.pi / 3 * jnp.arange(3, dtype=image.dtype)
    needles = jax.vmap(lambda a: streaked(seeds.astype(image.dtype), a, [(3, 4)], 0))(angles)
    ice = jnp.minimum(0.2 + 0.5 * haze + 1.5 * needles.sum(axis=0), 1)
    tint = jnp.asarray([[_ICE]], image.dtype)
    return cast(
        jax.Array, scene * image + weight * ice * (tint if image.shape[2] == 3 else _grey(tint))
    )


@from_image
def fog(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """(x + a fractal) m / (m + a), where m is the image's maximum and a is 0.2 to 1.5.

    Example:
        >>> print(f"{rj.corrupt.fog(jax.random.key(0), jnp.ones((1, 32, 32)), 4).min():.2f}")
        0.50
    """
    thickness, decay = at_level(_FOG, level, image.dtype)
    top = image.max()
    return cast(
        jax.Array, (image + thickness * _fractal(key, image, decay)) * (top / (top + thickness))
    )


def _grey(image: jax.Array) -> jax.Array:
    with full_precision():
        return dm_pix.rgb_to_grayscale(image) if image.shape[2] == 3 else image


def _fractal(key: jax.Array, image: jax.Array, decay: jax.Array | float) -> jax.Array:
    """A corner of a diamond-square map on a torus, scaled from 0 to 1: `(height, width, 1)`."""
    levels = max((max(image.shape[:2]) - 1).bit_length(), 1)
    noise = jax.random.uniform(key, (4**levels,), image.dtype, -1, 1)
    corners = jnp.zeros((1, 1), image.dtype)
    for level in range(levels):
        size = 2**level
        own = noise[size**2 : 4 * size**2].reshape(3, size, size) / decay ** (2 * level)
        across, down = (corners + jnp.roll(corners, -1, axis) for axis in (1, 0))
        centres = (across + jnp.roll(across, -1, 0)) / 4 + own[0]
        tops = (across + centres + jnp.roll(centres, 1, 0)) / 4 + own[1]
        lefts = (down + centres + jnp.roll(centres, 1, 1)) / 4 + own[2]
        rows = jnp.stack([corners, tops], axis=2), jnp.stack([lefts, centres], axis=2)
        corners = jnp.stack(rows, axis=1).reshape(2 * size, 2 * size)
    scaled = (corners - corners.min()) / jnp.ptp(corners)
    return scaled[: image.shape[0], : image.shape[1], None]
