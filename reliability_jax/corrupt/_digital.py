"""Lighting, warping and loss of resolution."""

from __future__ import annotations

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._numerics.images import pixel_places, resampled
from reliability_jax.corrupt._batch import at_level, from_image
from reliability_jax.corrupt._filters import separable, smoothed

# The displacement's gain and smoothing, and the anchors' shift, as shares of the shorter side.
_ELASTIC = np.array(
    [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)]
)


@from_image
def brightness(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Raise V in HSV by 0.05, 0.1, 0.15, 0.2 or 0.3, keeping hue and saturation. Deterministic.

    Example:
        >>> rj.corrupt.brightness(jax.random.key(0), jnp.array([[[[0.4, 0.2, 0]]]]), 4).ravel()
        Array([0.6, 0.3, 0. ], dtype=float32)
    """
    value = image.max(axis=2, keepdims=True)
    raised = jnp.minimum(value + at_level((0.05, 0.1, 0.15, 0.2, 0.3), level, image.dtype), 1)
    return raised * jnp.where(value > 0, image / jnp.where(value > 0, value, 1), 1)


@from_image
def contrast(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Scale the distance from each channel's mean by 0.75, 0.5, 0.4, 0.3 or 0.15. Deterministic.

    Example:
        >>> rj.corrupt.contrast(jax.random.key(0), jnp.array([[[0.0, 1.0]]]), 2)
        Array([[[0.25, 0.75]]], dtype=float32)
    """
    mean = image.mean(axis=(0, 1), keepdims=True)
    return mean + (image - mean) * at_level((0.75, 0.5, 0.4, 0.3, 0.15), level, image.dtype)


@from_image
def elastic_transform(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """A random affine warp, which shrinks with severity, and smooth displacements, which grow.

    Its lengths scale with the image's shorter side.

    Example:
        >>> rj.corrupt.elastic_transform(jax.random.key(0), jnp.ones((2, 20, 30)), 3).shape
        (2, 20, 30)
    """
    (height, width, _), dtype = image.shape, image.dtype
    lengths = _ELASTIC * min(height, width)
    gain, _, shift = at_level(lengths, level, dtype)
    anchor_key, field_key = jax.random.split(key)
    half = max(min(height, width) // 3, 1)
    anchors = np.array([height, width]) // 2 + half * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = anchors.astype(dtype) + shift * jax.random.uniform(anchor_key, (3, 2), dtype, -1, 1)

    # A pixel's coordinates in the moved triangle say where it comes from in the first one.
    places = pixel_places(image)
    down, across = places - moved[1][:, None, None]
    (a, b), (c, d) = moved[0] - moved[1], moved[2] - moved[1]
    shares = jnp.stack([d * down - c * across, b * down - a * across]) / (a * d - b * c)
    warped = resampled(image, anchors[1][:, None, None].astype(dtype) + 2 * half * shares, "mirror")

    field = jax.random.uniform(field_key, (height, width, 2), dtype, -1, 1)
    field = smoothed(field, lengths[:, 1].tolist(), level, 3, "symmetric")
    return resampled(warped, places + gain * jnp.moveaxis(field, 2, 0), "reflect")


@from_image
def pixelate(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Resize with a box filter to 95, 90, 85, 75 or 65% of each side, and back. Deterministic.

    Example:
        >>> rj.corrupt.pixelate(jax.random.key(0), jnp.array([[[0.0, 1.0]]]), 5)
        Array([[[0.5, 0.5]]], dtype=float32)
    """

    def matrix(size: int) -> jax.Array:
        cells = [max(size * percent // 100, 1) for percent in (95, 90, 85, 75, 65)]
        spans = [_box_spans(size, count)[:, _box_spans(count, size)[0]] for count in cells]
        first, last = at_level(spans, level, np.int32)[..., None]
        inside = (np.arange(size)[None] >= first) & (np.arange(size)[None] <= last)
        return cast(jax.Array, inside.astype(image.dtype) / (last - first + 1))

    return separable(image, matrix)


def _box_spans(old: int, new: int) -> np.ndarray:
    """Each new pixel's first and last old pixel. Pillow's rounding decides those on a border."""
    centres, width = (np.arange(new)[:, None] + 0.5) * (old / new), max(old / new, 1)
    pixels = (centres - width / 2 + 0.5).astype(int) + np.arange(int(width) + 1)
    offsets = (pixels - centres + 0.5) * (1 / width)
    inside = (offsets > -0.5) & (offsets <= 0.5) & (pixels < (centres + width / 2 + 0.5) // 1)
    return np.array([np.where(inside, pixels, old - 1).min(1), np.where(inside, pixels, 0).max(1)])
