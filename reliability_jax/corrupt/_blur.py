"""The four blurs. Their lengths are in pixels, whatever the image's size."""

from __future__ import annotations

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax.corrupt._batch import at_level, from_image
from reliability_jax.corrupt._filters import repeated, smoothed, streaked, zoomed

_DISKS = (0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)
_STREAKS = (6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)
_ZOOMS = np.arange(1, 1.255, 0.01).tolist()


@from_image
def defocus_blur(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Convolve with a disk of radius 0.3 to 1.5, softened by a 3 x 3 Gaussian. Deterministic.

    Example:
        >>> point = jnp.zeros((1, 5, 5)).at[0, 2, 2].set(1)
        >>> rj.corrupt.defocus_blur(jax.random.key(0), point, 5)[0, 2, 1:4]
        Array([0.1111, 0.1111, 0.1111], dtype=float32)
    """
    kernel = at_level([_soft_disk(*disk) for disk in _DISKS], level, image.dtype)
    height, width, channels = image.shape
    # With the channels folded into the rows, each shifted copy is one contiguous run.
    padded = jnp.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect").reshape(height + 4, -1)
    total = jnp.zeros((height, width * channels), image.dtype)
    for i, j in np.ndindex(5, 5):
        total += kernel[i, j] * padded[i : i + height, j * channels : (j + width) * channels]
    return total.reshape(image.shape)


@from_image
def glass_blur(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Blur; swap each pixel in turn with a random neighbour, once or twice over; and blur again.

    Example:
        >>> x = jnp.linspace(0, 1, 64).reshape(1, 8, 8)
        >>> (rj.corrupt.glass_blur(jax.random.key(0), x, 1).ravel().sort() == x.ravel()).all()
        Array(True, dtype=bool)
    """

    def blurred(image: jax.Array) -> jax.Array:
        return smoothed(image, (0.05, 0.25, 0.4, 0.25, 0.4), level, 4, "edge")

    height, width, channels = image.shape
    # One byte for each pixel holds its choices for both passes.
    words = jax.random.bits(key, (-(-height * width // 4),), np.uint32)
    choices = lax.bitcast_convert_type(words, np.uint8).ravel()[: height * width]

    def one_pass(index: jax.Array, sources: jax.Array) -> jax.Array:
        own = (choices >> (2 * index).astype(np.uint8)) & 3
        return swapped(sources, own.reshape(height, width))

    places = jnp.arange(height * width, dtype=np.int32).reshape(height, width)
    sources = repeated(one_pass, places, 0, at_level((1, 1, 1, 2, 2), level, np.int32), 2)
    return blurred(blurred(image).reshape(-1, channels).at[sources].get(mode="promise_in_bounds"))


@from_image
def motion_blur(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Streak by half a Gaussian of 1 to 2.5 pixels, at a uniform angle within 45° of level.

    Example:
        >>> point = jnp.zeros((1, 16, 16)).at[0, 8, 8].set(1)
        >>> print(f"{rj.corrupt.motion_blur(jax.random.key(0), point, 1)[0, 8, 8]:.2f}")
        0.57
    """
    angle = jax.random.uniform(key, (), image.dtype, -np.pi / 4, np.pi / 4)
    return streaked(image, angle, _STREAKS, level)


@from_image
def zoom_blur(key: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Average the image with its zooms 1, 1.01, ... up to 1.06 to 1.25. Deterministic.

    Example:
        >>> rj.corrupt.zoom_blur(jax.random.key(0), jnp.ones((2, 20, 30, 3)), 3).shape
        (2, 20, 30, 3)
    """

    def add(index: jax.Array, total: jax.Array) -> jax.Array:
        return total + zoomed(image, _ZOOMS, index)

    # The first zoom is 1, so the image counts twice.
    count = at_level((7, 12, 16, 21, 26), level, np.int32)
    return repeated(add, 2 * image, 1, count, len(_ZOOMS)) / (count + 1)


def _soft_disk(radius: float, std: float) -> np.ndarray:
    offsets = np.arange(-2, 3)
    gaps = offsets[:, None] - offsets
    soften = np.exp(-((gaps / std) ** 2) / 2) * (abs(gaps) <= 1)
    kernel = soften @ (np.hypot(offsets[:, None], offsets) <= radius) @ soften
    return cast(np.ndarray, kernel / kernel.sum())


class _Lines(NamedTuple):
    """The line that is being swapped, and the two before it."""

    own: jax.Array
    left: jax.Array
    top: jax.Array


def swapped(values: jax.Array, choices: jax.Array) -> jax.Array:
    """From the last pixel back, swap each with itself (0), its left (1), top (2) or top left (3).

    The first two rows and columns start no swap. Swaps on a line `column + 2 row = t` touch no
    common pixel, and reach back to line `t - choice`. So each line is one step.
    """
    height, width = values.shape
    choices = choices * (np.minimum(*np.indices(values.shape)) >= 2)
    lines = width + 2 * height

    def skewed(array: jax.Array) -> jax.Array:
        padded = jnp.pad(array, ((0, 0), (0, lines + 2 - width))).ravel()
        return padded[: height * lines].reshape(height, lines).T

    def line(state: _Lines, inputs: tuple[jax.Array, jax.Array]) -> tuple[_Lines, jax.Array]:
        (own, left, top), (corner, choice) = state, inputs
        below, chosen_below = jnp.roll(own, -1), jnp.roll(choice, -1)
        upper = jnp.roll(jnp.where(chosen_below == 2, top, corner), 1)
        done = jnp.where(choice > 1, upper, jnp.where(choice == 1, left, own))
        left, top = jnp.where(choice == 1, own, left), jnp.where(chosen_below == 2, below, top)
        return _Lines(left, top, jnp.where(chosen_below == 3, below, corner)), done

    ahead = jnp.pad(skewed(values), ((3, 0), (0, 0)))
    start = _Lines(ahead[-1], ahead[-2], ahead[-3])
    done = lax.scan(line, start, (ahead[:-3], skewed(choices)), reverse=True)[1]
    return jnp.pad(done.T.ravel(), (0, 2 * height)).reshape(height, lines + 2)[:, :width]
