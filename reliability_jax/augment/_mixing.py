"""Augmentations that blend each row, and its target, with another of the batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.images import checked_layout
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.rows import checked_labels
from reliability_jax._numerics.typed import jit
from reliability_jax.augment._basic import checked_batch
from reliability_jax.augment._chain import Batch, OutputsFn


def mixup(
    key: jax.Array,
    x: Numbers,
    y: Numbers,
    outputs_fn: OutputsFn = None,
    *,
    concentration: Numbers = 1.0,
    classes: int | None = None,
) -> tuple[jax.Array, jax.Array]:
    """w (x, y) + (1 - w) (x', y'), with w ~ Beta(concentration, concentration) for each row.

    Zhang, Cisse, Dauphin and Lopez-Paz (2018), arXiv:1710.09412.

    Args:
        key: A random key.
        x: Inputs `(rows, ...)`.
        y: Integer labels, which become probabilities `(rows, classes)`; or probabilities already;
            or real targets.
        outputs_fn: The network, which the training loop passes. Its width gives `classes`.
        concentration: At 0, nothing is mixed.
        classes: Their number. With it, a vector `y` is labels whatever its dtype.

    Example:
        >>> x, y = rj.augment.mixup(jax.random.key(0), [[0.0], [1.0]], [0, 1], classes=2)
        >>> jnp.allclose(x[:, 0], y[:, 1])
        Array(True, dtype=bool)
    """
    x = checked_batch(x)
    shift, weights = _draw(key, x, concentration)
    return _mixed(x, shift, weights), _mixed(_soft(x, y, outputs_fn, classes), shift, weights)


def cutmix(
    key: jax.Array,
    x: Numbers,
    y: Numbers,
    outputs_fn: OutputsFn = None,
    *,
    concentration: Numbers = 1.0,
    classes: int | None = None,
    box: Numbers | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Paste a box from another image, and mix the targets by the pixels that really changed hands.

    The box has a uniform centre, and the share 1 - w of the area before it is clipped. Yun, Han,
    Oh, Chun, Choe and Yoo (2019), arXiv:1905.04899.

    Args:
        key, y, outputs_fn, concentration, classes: As in `mixup`.
        x: Images `(rows, height, width[, channels])`.
        box: `(top, bottom, left, right)` in place of random ones, and so of `concentration`.
            The ends are excluded.

    Example:
        >>> x, box = jnp.zeros((2, 8, 10)), (-1, 3, 7, 11)
        >>> rj.augment.cutmix(jax.random.key(0), x, [0, 1], classes=2, box=box)[1][0]
        Array([0.8875, 0.1125], dtype=float32)
    """
    x = checked_batch(x)
    rows, height, width, _ = layout = checked_layout(x.shape)
    pair_key, centre_key = jax.random.split(key)
    shift, weights = _draw(pair_key, x, concentration)
    if box is None:
        sides = jnp.array([[height], [width]])
        centres = jax.random.randint(centre_key, (2, rows), 0, sides)
        lengths = jnp.round(sides * jnp.sqrt(1 - weights)[None])
        starts = centres - lengths // 2
        edges = jnp.stack([starts, starts + lengths], axis=1).reshape(4, rows, 1)
    else:
        edges = checks.checked_vector("box", box, checks.FINITE, x.dtype)[:, None, None]
        if len(edges) != 4:
            raise InputError(f"box must be (top, bottom, left, right), not {len(edges)} numbers")
    down, across = jnp.arange(height)[None], jnp.arange(width)[None]
    down = (down >= edges[0]) & (down < edges[1])
    across = (across >= edges[2]) & (across < edges[3])
    pasted, images = down[:, :, None, None] & across[:, None, :, None], x.reshape(layout)
    own = 1 - pasted.mean(axis=(1, 2, 3), dtype=x.dtype)
    own = spoiled_by(own, weights + edges.sum().astype(x.dtype))
    images = jnp.where(pasted, jnp.roll(images, shift, 0), images)
    return images.reshape(x.shape), _mixed(_soft(x, y, outputs_fn, classes), shift, own)


def noisy_feature_mixup(
    key: jax.Array,
    x: Numbers,
    y: Numbers,
    outputs_fn: OutputsFn = None,
    *,
    concentration: Numbers = 1.0,
    additive_std: Numbers = 0.1,
    multiplicative_std: Numbers = 0.1,
    layers: Sequence[str] | None = None,
    classes: int | None = None,
) -> Batch:
    """Mixup and noise at one layer, chosen uniformly for the batch.

    That layer's h becomes (1 + multiplicative_std z) (w h + (1 - w) h') + additive_std z', where z
    and z' are standard normal. The result's `tap` does it, so give that to the network. Lim,
    Erichson, Utrera, Xu and Mahoney (2022), arXiv:2110.02180.

    Args:
        key, x, y, outputs_fn, concentration, classes: As in `mixup`.
        additive_std, multiplicative_std: With both 0, this is Manifold Mixup.
        layers: The taps to choose among. By default, all that `outputs_fn(x, tap=...)` reports.

    Example:
        >>> key, network, x = jax.random.key(0), rj.bnn.mlp(2), jnp.eye(4)
        >>> batch = rj.augment.noisy_feature_mixup(
        ...     key, x, [0, 1, 0, 1], classes=2, layers=["input", "hidden_0"]
        ... )
        >>> params, state = network.init(key, x)
        >>> network.apply(params, state, batch.x, key=None, train=True, tap=batch.tap)[0].shape
        (4, 2)
    """
    x = checked_batch(x)
    names = _checked_layers(layers, outputs_fn, x)
    pair_key, layer_key, noise_key = jax.random.split(key, 3)
    shift, weights = _draw(pair_key, x, concentration)
    stds = {"additive_std": additive_std, "multiplicative_std": multiplicative_std}
    checked = [checks.checked_scalar(k, v, checks.NON_NEGATIVE, x.dtype) for k, v in stds.items()]
    chosen = jax.random.randint(layer_key, (), 0, len(names))
    tap = _NoisyMixing(noise_key, chosen, shift, weights, jnp.stack(checked), names)
    return Batch(x, _mixed(_soft(x, y, outputs_fn, classes), shift, weights), tap)


@pytree
class _NoisyMixing:
    key: jax.Array
    chosen: jax.Array
    shift: jax.Array
    weights: jax.Array
    stds: jax.Array
    layers: tuple[str, ...] = static()

    def __call__(self, name: str, h: jax.Array) -> jax.Array:
        def changed(h: jax.Array) -> jax.Array:
            added, scaled = jax.random.normal(jax.random.clone(self.key), (2, *h.shape), h.dtype)
            mixed = _mixed(h, self.shift, self.weights)
            return jnp.asarray((1 + self.stds[1] * scaled) * mixed + self.stds[0] * added, h.dtype)

        if name not in self.layers:
            return h
        is_chosen = self.chosen == self.layers.index(name)
        return cast(jax.Array, lax.cond(is_chosen, changed, lambda h: h, h))


def _checked_layers(
    layers: Sequence[str] | None, outputs_fn: OutputsFn, x: jax.Array
) -> tuple[str, ...]:
    chosen = tuple(dict.fromkeys([layers] if isinstance(layers, str) else layers or ()))
    seen: dict[str, None] = {}

    def record(name: str, h: jax.Array) -> jax.Array:
        seen[name] = None
        return h

    if outputs_fn is not None:
        jax.eval_shape(lambda x: outputs_fn(x, tap=record), x)
        if unknown := [name for name in chosen if name not in seen]:
            raise InputError(f"layers names {unknown}, but the network's taps are {list(seen)}")
    if not chosen and not seen:
        raise InputError("noisy_feature_mixup needs a network that calls tap(name, h), or layers=")
    return chosen or tuple(seen)


def _draw(key: jax.Array, x: jax.Array, concentration: Numbers) -> tuple[jax.Array, jax.Array]:
    """How far back each row's partner lies, never at itself; and each row's own weight."""
    shape = checks.checked_scalar("concentration", concentration, checks.NON_NEGATIVE, x.dtype)
    shift_key, weight_key = jax.random.split(key)
    safe = jnp.where(shape > 0, shape, 1)
    weights = jnp.where(shape > 0, jax.random.beta(weight_key, safe, safe, x.shape[:1], x.dtype), 1)
    return jax.random.randint(shift_key, (), 1, max(len(x), 2)), spoiled_by(weights, shape)


@jit
def _mixed(values: jax.Array, shift: jax.Array, weights: jax.Array) -> jax.Array:
    """It stays between the two, in spite of rounding, so that images keep their range."""
    own, other = jnp.expand_dims(weights, range(1, values.ndim)), jnp.roll(values, shift, 0)
    mixed = own * values + (1 - own) * other
    clipped = jnp.clip(mixed, jnp.minimum(values, other), jnp.maximum(values, other))
    return lax.stop_gradient(clipped) + (mixed - lax.stop_gradient(mixed))


def _soft(x: jax.Array, y: Numbers, outputs_fn: OutputsFn, classes: int | None) -> jax.Array:
    """Targets that can be averaged."""
    with jax.ensure_compile_time_eval():
        y = checks.as_array(y)
    if y.shape[:1] != x.shape[:1]:
        raise InputError(f"x has shape {x.shape}, and y has shape {y.shape}")
    if classes is not None and y.shape[1:] not in ((), (classes,)):
        raise InputError(f"y must have shape (rows,) or (rows, {classes}), but has {y.shape}")
    if y.shape[1:] == (1,) and not jnp.issubdtype(y.dtype, jnp.floating):
        raise InputError(
            f"y has shape {y.shape}: give labels as y[:, 0], and real targets as floats"
        )
    if y.ndim > 1 or (classes is None and jnp.issubdtype(y.dtype, jnp.floating)):
        return checks.checked("y", y, checks.FINITE, x.dtype)
    if classes is None and outputs_fn is not None:
        classes = jax.eval_shape(outputs_fn, x).shape[1]
    if classes is None:
        raise InputError("integer labels need classes=, their number; give real targets as floats")
    labels, valid = checked_labels(y, checks.checked_count("classes", classes, 2))
    return jnp.where(valid[:, None], jax.nn.one_hot(labels, classes, dtype=x.dtype), jnp.nan)
