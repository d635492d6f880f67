"""A baseline JPEG round trip, less the lossless coding."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._numerics.linalg import matmul
from reliability_jax.corrupt._batch import at_level, from_image

_QUALITIES = np.array([80, 65, 58, 50, 40])
# The tables of the standard's Annex K.
_LUMA = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)
_RED, _GREEN, _BLUE = 0.299, 0.587, 0.114
_COSINES = np.cos(np.arange(8)[:, None] * (np.arange(8) + 0.5) * np.pi / 8)
_COSINES /= np.linalg.norm(_COSINES, axis=1, keepdims=True)
_BLOCK_DCT = np.kron(_COSINES, _COSINES)


@from_image
def jpeg_compression(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """JPEG at quality 80, 65, 58, 50 or 40, with colour at half the resolution. Deterministic.

    Example:
        >>> x = jnp.linspace(0, 1, 256).reshape(1, 16, 16)
        >>> abs(rj.corrupt.jpeg_compression(jax.random.key(0), x, 5) - x).max() < 0.05
        Array(True, dtype=bool)
    """
    planes = jnp.round(255 * jnp.moveaxis(image, 2, 0))
    if len(planes) == 1:
        return _quantised(planes[0], _LUMA, level)[..., None] / 255
    red, green, blue = planes
    luma = _RED * red + _GREEN * green + _BLUE * blue

    def colour(plane: jax.Array, share: float) -> jax.Array:
        """The plane's difference from the luma, after its round trip."""
        chroma = _halved(jnp.round(128 + (plane - luma) / (2 - 2 * share)))
        chroma = _doubled(_doubled(_quantised(chroma, _CHROMA, level)).T).T
        return (jnp.round(chroma[: len(luma), : luma.shape[1]]) - 128) * (2 - 2 * share)

    red, blue = colour(red, _RED), colour(blue, _BLUE)
    differences = jnp.stack([red, -(_RED * red + _BLUE * blue) / _GREEN, blue], axis=2)
    return jnp.round(_quantised(jnp.round(luma), _LUMA, level)[..., None] + differences) / 255


def _quantised(plane: jax.Array, table: np.ndarray, level: jax.Array) -> jax.Array:
    percent = np.where(_QUALITIES < 50, 5000 // _QUALITIES, 200 - 2 * _QUALITIES)[:, None, None]
    steps = at_level(np.clip((table.ravel() * percent + 50) // 100, 1, 255), level, plane.dtype)
    padded = _padded(plane, 8)
    down, across = padded.shape[0] // 8, padded.shape[1] // 8
    blocks = padded.reshape(down, 8, across, 8).swapaxes(1, 2).reshape(-1, 64) - 128
    dct = _BLOCK_DCT.astype(plane.dtype)
    kept = jnp.round(matmul(blocks, dct.T) / steps) * steps
    blocks = jnp.clip(jnp.round(matmul(kept, dct) + 128), 0, 255)
    whole = blocks.reshape(down, across, 8, 8).swapaxes(1, 2).reshape(padded.shape)
    return whole[: plane.shape[0], : plane.shape[1]]


def _padded(plane: jax.Array, multiple: int) -> jax.Array:
    return jnp.pad(plane, [(0, -size % multiple) for size in plane.shape], "edge")


def _halved(plane: jax.Array) -> jax.Array:
    plane = _padded(plane, 2)
    total = plane[::2, ::2] + plane[1::2, ::2] + plane[::2, 1::2] + plane[1::2, 1::2]
    # libjpeg rounds halves down and up by turns.
    return jnp.floor((total + (1 + np.arange(total.shape[1]) % 2)[None].astype(plane.dtype)) / 4)


def _doubled(plane: jax.Array) -> jax.Array:
    """Twice the rows, by libjpeg's triangle filter."""
    padded = jnp.pad(plane, ((1, 1), (0, 0)), "edge")
    halves = [(3 * plane + neighbours) / 4 for neighbours in (padded[:-2], padded[2:])]
    return jnp.stack(halves, axis=1).reshape(-1, plane.shape[1])
