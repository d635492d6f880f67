"""AugMix, and its loss."""

from __future__ import annotations

from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.images import checked_layout, checked_pixels
from reliability_jax._numerics.typed import jit
from reliability_jax.augment._chain import Batch, OutputsFn, Y
from reliability_jax.augment._operations import RECOLOURINGS, WARPS, warp
from reliability_jax.predictive import Categorical

_MAGNITUDE = checks.Domain("between 0.1 and 10", lambda x: (x >= 0.1) & (x <= 10))


def augmix(
    key: jax.Array,
    x: Numbers,
    y: Y,
    outputs_fn: OutputsFn = None,
    *,
    magnitude: Numbers = 3.0,
    width: int = 3,
    depth: int = 3,
    consistency: Numbers | None = 12.0,
) -> Batch | tuple[jax.Array, Y]:
    """m x + (1 - m) sum_i w_i chain_i(x), with m uniform and w uniform on the simplex.

    A chain is 1 to `depth` operations from autocontrast, equalise, posterise, solarise, rotation,
    two shears and two translations. Hendrycks, Mu, Cubuk, Zoph, Gilmer and Lakshminarayanan
    (2020), arXiv:1912.02781.

    Args:
        key, y, outputs_fn: As in `mixup`. The targets are left alone.
        x: Grey or RGB images from 0 to 1.
        magnitude: Each operation's level is uniform from 0.1 up to this, out of 10.
        width, depth: The number of chains, and the most operations in one.
        consistency: The weight of the Jensen-Shannon loss. The result is then a `Batch` of the
            clean images with two mixed `views`. With None, it is one mixed version and `y`.

    Example:
        >>> rj.augment.augmix(jax.random.key(0), jnp.ones((4, 8, 8)), None).views.shape
        (2, 4, 8, 8)
    """
    x = checked_pixels(x)
    magnitude = checks.checked_scalar("magnitude", magnitude, _MAGNITUDE, x.dtype)
    sizes = checks.checked_count("width", width), checks.checked_count("depth", depth)
    if consistency is None:
        return _mixtures(key, x, magnitude, *sizes, 1)[0], y
    weight = checks.checked_scalar("consistency", consistency, checks.NON_NEGATIVE, x.dtype)
    return Batch(
        x, cast(jax.Array, y), views=_mixtures(key, x, magnitude, *sizes, 2), consistency=weight
    )


def jensen_shannon(logits: Numbers) -> jax.Array:
    """The mean over views of KL(p_view, mean p), for each row of `(..., views, rows, classes)`.

    It is the consistency loss of `augmix`, and from the same paper.

    Example:
        >>> rj.augment.jensen_shannon([[[0, -200.0]], [[-200.0, 0]]])
        Array([0.6931], dtype=float32)
    """
    each = Categorical(logits=logits)
    if each.probs.ndim < 3:
        raise InputError(f"logits must be (..., views, rows, classes), not {each.probs.shape}")
    logs = jnp.maximum(each.log_probs, jnp.finfo(each.probs.dtype).min)
    mean = jax.nn.logmeanexp(logs, axis=-3, keepdims=True)
    return sum_of(each.probs * (logs - mean), axis=-1).mean(axis=-2)


@jit(static_argnums=(3, 4, 5))
def _mixtures(
    key: jax.Array, x: jax.Array, magnitude: jax.Array, width: int, depth: int, views: int
) -> jax.Array:
    length_key, step_key, chain_key, own_key = jax.random.split(key, 4)
    images = checks.within_unit(x).reshape(checked_layout(x.shape))
    chains = jnp.tile(images, (views * width, 1, 1, 1))
    lengths = jax.random.randint(length_key, (len(chains), 1, 1, 1), 1, depth + 1)

    def extend(index: jax.Array, chains: jax.Array) -> jax.Array:
        changed = _operated(jax.random.fold_in(step_key, index), chains, magnitude)
        return jnp.where(index < lengths, changed, chains)

    chains = lax.fori_loop(0, depth, extend, chains).reshape(width, views, *images.shape)
    weights = jax.random.exponential(chain_key, (width, views, len(x), 1, 1, 1), x.dtype) + 1e-30
    own = jax.random.uniform(own_key, weights.shape[1:], x.dtype)
    mixed = own * images[None] + (1 - own) * sum_of(weights * chains, 0) / weights.sum(axis=0)
    return jnp.clip(mixed, 0, 1).reshape(views, *x.shape)


def _operated(key: jax.Array, images: jax.Array, magnitude: jax.Array) -> jax.Array:
    """A uniformly chosen operation on each image.

    The images are dealt at random into nine equal groups. A choice for each image under `vmap`
    would run all nine operations on every one.
    """
    order_key, level_key, sign_key = jax.random.split(key, 3)
    size = -(-len(images) // (len(RECOLOURINGS) + len(WARPS)))
    total = size * (len(RECOLOURINGS) + len(WARPS))
    order = jax.random.permutation(order_key, total)
    dealt = images[order % len(images)]
    levels = jax.random.uniform(level_key, (total,), images.dtype, 0.1, magnitude)
    levels *= jax.random.rademacher(sign_key, (total,), images.dtype)
    borders = [size * (group + 1) for group in range(len(RECOLOURINGS))]
    *groups, last = zip(jnp.split(dealt, borders), jnp.split(levels, borders), strict=True)
    parts = [jax.vmap(fn)(*group) for fn, group in zip(RECOLOURINGS, groups, strict=True)]
    parts.append(jax.vmap(warp)(*last, jnp.arange(size * len(WARPS)) // size))
    return jnp.concatenate(parts)[jnp.argsort(order)[: len(images)]]
