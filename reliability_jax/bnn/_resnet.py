"""Residual networks, from a small one for CIFAR to ResNet-18."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.images import has_channels_first
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree
from reliability_jax.bnn._architectures import as_images, checked_rate, dense, dropped, one_array
from reliability_jax.bnn._network import Key, Network, Tap

Arrays = dict[str, jax.Array]

# As in PyTorch, so that its weights and statistics mean the same here.
_MOMENTUM, _EPSILON = 0.1, 1e-5


def resnet(
    outputs: int,
    blocks: Sequence[int] = (1, 1, 1),
    width: int = 16,
    *,
    stem: str = "cifar",
    activation: Callable[[jax.Array], jax.Array] = jax.nn.relu,
    dropout: Numbers = 0.0,
    pixel_mean: Numbers = 0.0,
    pixel_std: Numbers = 1.0,
) -> Network:
    """Residual blocks of two 3 x 3 convolutions with batch normalisation, a mean pool and a head.

    The default is ResNet-8, `blocks=(3, 3, 3)` is ResNet-20, and `(2, 2, 2, 2), 64` with
    `stem="imagenet"` is ResNet-18. Images are `(rows, height, width[, channels])`, of any size.
    Floats run from 0 to 1, as `rj.corrupt`, `rj.augment` and `rj.attacks` have them. uint8 is
    divided by 255 on the device, a batch at a time and before any `transform`, so one fit takes
    either. The taps are "input", "stem", "stage_0" and so on, and "features". He, Zhang, Ren and
    Sun (2016), arXiv:1512.03385.

    Args:
        outputs: As in `mlp`.
        blocks: How many each stage has. A later stage halves the image and doubles the channels.
        width: The first stage's channels.
        stem: "cifar" is a 3 x 3 convolution. "imagenet" is a 7 x 7 one and a max pool, which each
            halve the image.
        activation: Follows the stem, each block, and each block's first convolution.
        dropout: The share of the pooled features to drop; traceable.
        pixel_mean, pixel_std: Standardise the pixels from 0 to 1; one number, or one a channel.

    Example:
        >>> network = rj.bnn.resnet(1000, (2, 2, 2, 2), 64, stem="imagenet")
        >>> images = jnp.zeros((1, 224, 224, 3), jnp.uint8)
        >>> params, _ = jax.eval_shape(network.init, jax.random.key(0), images)
        >>> sum(leaf.size for leaf in jax.tree.leaves(params))
        11689512
    """
    checks.check_choice("stem", stem, ("cifar", "imagenet"))
    if not isinstance(blocks, Sequence) or not blocks:
        raise InputError(f"blocks must list a count for each stage, as (2, 2, 2), not {blocks!r}")
    layout = _Layout(
        checks.checked_count("outputs", outputs),
        tuple(checks.checked_count("a stage's blocks", count) for count in blocks),
        checks.checked_count("width", width),
        stem == "imagenet",
    )
    dtype = checks.float_dtype(pixel_mean, pixel_std)
    mean = checks.checked("pixel_mean", pixel_mean, checks.FINITE, dtype)
    std = checks.checked("pixel_std", pixel_std, checks.POSITIVE, dtype)
    forward = _Forward(checked_rate("dropout", dropout), mean, std, layout, activation)
    return Network(Partial(_init, layout), forward)


def as_transformed(network: Network, x: jax.Array) -> jax.Array:
    """A batch as a `transform` is given it: from 0 to 1, if that is how the network reads uint8."""
    return _unit_pixels(x, checks.float_dtype(x)) if isinstance(network.apply, _Forward) else x


class _Convolution(NamedTuple):
    name: str
    side: int
    inputs: int
    outputs: int
    stride: int


class _Block(NamedTuple):
    first: _Convolution
    second: _Convolution
    shortcut: _Convolution | None


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Layout:
    outputs: int
    blocks: tuple[int, ...]
    width: int
    large_stem: bool

    def stem(self, channels: int) -> _Convolution:
        side, stride = (7, 2) if self.large_stem else (3, 1)
        return _Convolution("stem", side, channels, self.width, stride)

    def stage(self, index: int) -> Iterator[_Block]:
        wide = self.width * 2**index
        for number in range(self.blocks[index]):
            name, stride = f"stage_{index}_block_{number}", 2 if index and not number else 1
            narrow = wide // stride
            yield _Block(
                _Convolution(f"{name}_first", 3, narrow, wide, stride),
                _Convolution(f"{name}_second", 3, wide, wide, 1),
                _Convolution(f"{name}_shortcut", 1, narrow, wide, stride) if stride > 1 else None,
            )


def _init(layout: _Layout, key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
    dtype, layers = checks.float_dtype(x), [layout.stem(_checked_images(one_array(x)).shape[3])]
    for index in range(len(layout.blocks)):
        layers += [layer for block in layout.stage(index) for layer in block if layer]
    shapes = [(layer.side, layer.side, layer.inputs, layer.outputs) for layer in layers]
    shapes.append((layers[-1].outputs, layout.outputs))  # type: ignore[arg-type]
    # One draw for all, since each takes long to compile.
    sizes = [math.prod(shape) for shape in shapes]
    noise = lax.split(jax.random.normal(key, (sum(sizes),), dtype), sizes)
    *kernels, head = (
        part.reshape(shape) / math.prod(shape[:-1]) ** 0.5
        for part, shape in zip(noise, shapes, strict=True)
    )
    params, state = {"output": {"kernel": head, "bias": jnp.zeros(layout.outputs, dtype)}}, {}
    for layer, kernel in zip(layers, kernels, strict=True):
        ones, zeros = jnp.ones(layer.outputs, dtype), jnp.zeros(layer.outputs, dtype)
        params[layer.name] = {"kernel": kernel, "scale": ones, "bias": zeros}
        state[layer.name] = {"mean": zeros, "variance": ones}
    return params, state


@pytree
class _Forward:
    rate: jax.Array | None
    pixel_mean: jax.Array
    pixel_std: jax.Array
    layout: _Layout = static()
    activation: Callable[[jax.Array], jax.Array] = static()

    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        x: jax.Array,
        *,
        key: Key,
        train: bool,
        tap: Tap | None = None,
    ) -> tuple[jax.Array, PyTree]:
        seen, moved = tap or (lambda _, h: h), dict(state)

        def normalised(layer: _Convolution, h: jax.Array) -> jax.Array:
            own = params[layer.name]
            h = _convolved(h, own["kernel"], layer.stride)
            h, moved[layer.name] = _batch_norm(h, own, state[layer.name], train)
            return h

        h = seen("input", _unit_pixels(one_array(x), params["output"]["bias"].dtype))
        h = self._standardised(_checked_images(h), params["stem"]["kernel"].shape[2])
        h = self.activation(normalised(self.layout.stem(h.shape[3]), h))
        h = seen("stem", _max_pooled(h) if self.layout.large_stem else h)
        for index in range(len(self.layout.blocks)):
            for first, second, shortcut in self.layout.stage(index):
                change = normalised(second, self.activation(normalised(first, h)))
                h = self.activation(change + (normalised(shortcut, h) if shortcut else h))
            h = seen(f"stage_{index}", h)
        features = seen("features", h.mean((1, 2)))
        return dense(params["output"], dropped(features, self.rate, key, 0)), moved

    def _standardised(self, images: jax.Array, channels: int) -> jax.Array:
        if images.shape[3] != channels:
            raise InputError(f"the weights are for {channels} channel(s), not {images.shape[3]}")
        for name, value in ("pixel_mean", self.pixel_mean), ("pixel_std", self.pixel_std):
            if value.shape not in ((), (channels,)):
                raise InputError(f"{name} has shape {value.shape}, for {channels} channel(s)")
        mean, std = (_by_channel(v.astype(images.dtype)) for v in (self.pixel_mean, self.pixel_std))
        return (images - mean) / std


def _unit_pixels(x: jax.Array, dtype: checks.DType) -> jax.Array:
    if x.dtype == jnp.uint8:
        return x.astype(dtype) / 255
    if jnp.issubdtype(x.dtype, jnp.integer):
        raise InputError(f"images must be uint8, or floating point from 0 to 1, not {x.dtype}")
    return x.astype(dtype)


def _checked_images(x: jax.Array) -> jax.Array:
    if has_channels_first(x.shape):
        raise InputError(
            f"images of shape {x.shape[1:]} need their channels last: use x.transpose(0, 2, 3, 1)"
        )
    return as_images(x)


def _by_channel(values: jax.Array) -> jax.Array:
    return values.reshape(1, 1, 1, -1)


def _convolved(h: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    # "SAME" would pad a strided image on one side alone, which PyTorch does not.
    margins, order = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(h, kernel, (stride, stride), margins, dimension_numbers=order)


def _batch_norm(h: jax.Array, own: Arrays, kept: Arrays, train: bool) -> tuple[jax.Array, Arrays]:
    """The normalised values, and the running statistics after them."""
    mean, variance = kept["mean"], kept["variance"]
    if train:
        # Centring first would write the whole batch once more, and again for the gradient.
        mean, count = h.mean((0, 1, 2)), h.size // h.shape[3]
        variance = jnp.maximum((h * h).mean((0, 1, 2)) - mean**2, 0)
        new = {"mean": mean, "variance": variance * (count / max(count - 1, 1))}
        kept = {name: old + _MOMENTUM * (new[name] - old) for name, old in kept.items()}
    factor = own["scale"] * lax.rsqrt(variance + _EPSILON)
    return h * _by_channel(factor) + _by_channel(own["bias"] - mean * factor), kept


def _max_pooled(h: jax.Array) -> jax.Array:
    """Over 3 x 3 at a stride of 2. Unlike `reduce_window`, slices have every derivative."""
    h = jnp.pad(h, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-jnp.inf)
    for axis in (1, 2):
        last = h.shape[axis] - 2
        h = reduce(jnp.maximum, [lax.slice_in_dim(h, at, last + at, 2, axis) for at in range(3)])
    return h
