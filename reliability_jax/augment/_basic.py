"""Augmentations that leave the targets alone."""

from __future__ import annotations

from functools import partial

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.images import checked_layout
from reliability_jax.augment._chain import OutputsFn, Y


def flip(
    key: jax.Array, x: Numbers, y: Y, outputs_fn: OutputsFn = None, *, probability: Numbers = 0.5
) -> tuple[jax.Array, Y]:
    """Mirror each image `(rows, height, width[, channels])` left to right, with this probability.

    Example:
        >>> rj.augment.flip(jax.random.key(0), jnp.array([[[0.0, 1.0]]]), None, probability=1)[0]
        Array([[[1., 0.]]], dtype=float32)
    """
    x = checked_batch(x)
    chance = checks.checked_scalar("probability", probability, checks.PROBABILITY, x.dtype)
    one = partial(dm_pix.random_flip_left_right, probability=chance)
    flipped = jax.vmap(one)(jax.random.split(key, len(x)), x.reshape(checked_layout(x.shape)))
    return spoiled_by(flipped.reshape(x.shape), chance), y


def crop(
    key: jax.Array, x: Numbers, y: Y, outputs_fn: OutputsFn = None, *, padding: int | None = None
) -> tuple[jax.Array, Y]:
    """Pad each image with zeros, and cut its own size out again at a uniform place.

    `padding` is in pixels: by default an eighth of the shorter side, which is 4 of 32.

    Example:
        >>> rj.augment.crop(jax.random.key(0), jnp.ones((2, 8, 8, 3)), None, padding=2)[0].shape
        (2, 8, 8, 3)
    """
    x = checked_batch(x)
    images = x.reshape(checked_layout(x.shape))
    default = max(min(x.shape[1:3]) // 8, 1)
    margin = checks.checked_count("padding", default if padding is None else padding, 0)
    padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    one = partial(dm_pix.random_crop, crop_sizes=images.shape[1:])
    return jax.vmap(one)(jax.random.split(key, len(x)), padded).reshape(x.shape), y


def noise(
    key: jax.Array, x: Numbers, y: Y, outputs_fn: OutputsFn = None, *, std: Numbers = 0.1
) -> tuple[jax.Array, Y]:
    """x + std N(0, 1), unclipped, for inputs of any shape. On images it is a test corruption too.

    Example:
        >>> print(f"{rj.augment.noise(jax.random.key(0), jnp.zeros(9000), None)[0].std():.2f}")
        0.10
    """
    x = checked_batch(x)
    std = checks.checked_scalar("std", std, checks.NON_NEGATIVE, x.dtype)
    return x + std * jax.random.normal(key, x.shape, x.dtype), y


def checked_batch(x: Numbers) -> jax.Array:
    """Finite floats, in any range, with a first axis of rows."""
    if getattr(x, "dtype", None) == np.uint8:
        raise InputError("x must be floating point, not uint8: pass x / 255")
    batch = checks.checked("x", x, checks.FINITE, checks.float_dtype(x))
    if not batch.ndim or not batch.size:
        raise InputError(f"x must have a first axis of rows, but has shape {batch.shape}")
    return batch
