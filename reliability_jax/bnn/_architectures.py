"""A multilayer perceptron and a small convolutional network."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.typed import PyTree
from reliability_jax.bnn._network import Key, Network, Tap

_RATE = checks.Domain("at least 0 and below 1", lambda x: (x >= 0) & (x < 1))


def mlp(
    outputs: int,
    hidden: Sequence[int] = (50,),
    *,
    activation: Callable[[jax.Array], jax.Array] = jax.nn.relu,
    dropout: Numbers = 0.0,
    input_dropout: Numbers = 0.0,
) -> Network:
    """Dense layers on each row, flattened. Its taps are "input", "hidden_0", "hidden_1" and so on.

    Args:
        outputs: One for each class, label or target; two for each under `Heteroscedastic`.
        hidden: The layers' widths. With none, the network is linear.
        activation: Follows each hidden layer.
        dropout, input_dropout: The shares of hidden units and of inputs to drop; traceable.

    Example:
        >>> params, _ = rj.bnn.mlp(2, [50]).init(jax.random.key(0), jnp.zeros((1, 8)))
        >>> params["output"]["kernel"].shape
        (50, 2)
    """
    return _network((), hidden, outputs, activation, dropout, input_dropout)


def cnn(
    outputs: int,
    channels: Sequence[int] = (16, 32),
    hidden: Sequence[int] = (64,),
    *,
    activation: Callable[[jax.Array], jax.Array] = jax.nn.relu,
    dropout: Numbers = 0.0,
) -> Network:
    """For each of `channels`, a 3 x 3 convolution and a 2 x 2 mean pool; then an `mlp`.

    Images are `(rows, height, width, channels)`, or `(rows, height, width)` if grey. The further
    taps are "conv_0" and so on, and dropout acts on the dense layers alone.

    Example:
        >>> params, _ = rj.bnn.cnn(10).init(jax.random.key(0), jnp.zeros((1, 8, 8)))
        >>> params["hidden_0"]["kernel"].shape
        (128, 64)
    """
    return _network(channels, hidden, outputs, activation, dropout, 0.0)


def _network(
    channels: Sequence[int],
    hidden: Sequence[int],
    outputs: int,
    activation: Callable[[jax.Array], jax.Array],
    *rates: Numbers,
) -> Network:
    layers = _Layers(
        tuple(checks.checked_count("channels", count) for count in channels),
        tuple(checks.checked_count("a hidden width", width) for width in hidden),
        checks.checked_count("outputs", outputs),
        activation,
    )
    names = "dropout", "input_dropout"
    used = (checked_rate(name, rate) for name, rate in zip(names, rates, strict=True))
    return Network(Partial(_init, layers), Partial(_apply, layers, *used))


def checked_rate(name: str, rate: Numbers) -> jax.Array | None:
    """A share to drop, or None if it is known to be 0."""
    share = checks.checked_scalar(name, rate, _RATE, checks.float_dtype(rate))
    return share if checks.is_traced(share) or np.asarray(share) > 0 else None


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Layers:
    channels: tuple[int, ...]
    hidden: tuple[int, ...]
    outputs: int
    activation: Callable[[jax.Array], jax.Array]


def _init(layers: _Layers, key: jax.Array, x: jax.Array) -> tuple[PyTree, None]:
    shapes: dict[str, tuple[int, ...]] = {}
    x = one_array(x)
    size = as_images(x).shape[1:] if layers.channels else x.shape[1:]
    for index, count in enumerate(layers.channels):
        shapes[f"conv_{index}"] = (3, 3, size[2], count)
        size = (size[0] // 2, size[1] // 2, count)
    if not all(size):
        raise InputError(
            f"images of shape {x.shape[1:]} cannot be halved {len(layers.channels)} times"
        )
    widths = (math.prod(size), *layers.hidden, layers.outputs)
    for index in range(len(widths) - 1):
        name = f"hidden_{index}" if index < len(layers.hidden) else "output"
        shapes[name] = widths[index : index + 2]
    params = {}
    for own, (name, shape) in zip(jax.random.split(key, len(shapes)), shapes.items(), strict=True):
        fan_in = math.prod(shape[:-1])
        noise = jax.random.normal(own, (fan_in + 1, shape[-1]), checks.float_dtype(x)) / fan_in**0.5
        # Biases start apart, or in one dimension every unit would bend at 0.
        bias = jnp.zeros_like(noise[0]) if name == "output" else noise[0]
        params[name] = {"kernel": noise[1:].reshape(shape), "bias": bias}
    return params, None


def _apply(
    layers: _Layers,
    rate: jax.Array | None,
    input_rate: jax.Array | None,
    params: PyTree,
    state: None,
    x: jax.Array,
    *,
    key: Key,
    train: bool,
    tap: Tap | None = None,
) -> tuple[jax.Array, None]:
    seen = tap or (lambda _, h: h)
    h = seen("input", x.astype(params["output"]["bias"].dtype))
    for index in range(len(layers.channels)):
        layer, order = params[f"conv_{index}"], ("NHWC", "HWIO", "NHWC")
        h = lax.conv_general_dilated(
            as_images(h), layer["kernel"], (1, 1), "SAME", dimension_numbers=order
        )
        h = seen(f"conv_{index}", _pooled(layers.activation(h + layer["bias"][None, None, None])))
    h = dropped(h.reshape(len(h), -1), input_rate, key, 0)
    for index in range(len(layers.hidden)):
        h = seen(f"hidden_{index}", layers.activation(dense(params[f"hidden_{index}"], h)))
        h = dropped(h, rate, key, index + 1)
    return dense(params["output"], h), state


def dense(layer: dict[str, jax.Array], h: jax.Array) -> jax.Array:
    """A kernel, and then a bias."""
    return h @ layer["kernel"] + layer["bias"][None]


def one_array(x: jax.Array) -> jax.Array:
    """Refuse inputs of several parts."""
    if not jax.tree_util.all_leaves([x]):
        raise InputError(
            f"this network takes one array, but x is a {type(x).__name__}: join its parts, or "
            "write an rj.bnn.Network that reads them"
        )
    return x


def as_images(x: jax.Array) -> jax.Array:
    """With an axis of channels, even if they are grey."""
    if x.ndim not in (3, 4):
        raise InputError(f"images must have shape (rows, height, width[, channels]), not {x.shape}")
    return x.reshape(*x.shape[:3], -1)


def _pooled(h: jax.Array) -> jax.Array:
    rows, height, width, channels = h.shape[0], h.shape[1] // 2, h.shape[2] // 2, h.shape[3]
    return h[:, : 2 * height, : 2 * width].reshape(rows, height, 2, width, 2, channels).mean((2, 4))


def dropped(h: jax.Array, rate: jax.Array | None, key: Key, layer: int) -> jax.Array:
    """Dropout, with a mask of this layer's own."""
    if rate is None or key is None:
        return h
    # Two coins from each word, since drawing them is the dearest part of a small network's step.
    words = jax.random.bits(jax.random.fold_in(key, layer), (-(-h.size // 2),), np.uint32)
    coins = lax.bitcast_convert_type(words, np.uint16).ravel()[: h.size].reshape(h.shape)
    return h * ((coins >= rate * 2**16) / (1 - rate)).astype(h.dtype)
