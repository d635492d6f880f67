"""Keep convolutions fast inside loops on a CPU.

XLA's fast CPU kernel takes one order of axes, and XLA transposes to it only outside loops. Inside
one, a gradient's convolutions, which have other orders, run 15 to 30 times slower.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import editing, programs
from reliability_jax._numerics.maps import even_chunk

P = ParamSpec("P")
T = TypeVar("T")

_WIDE_GROUP = 3  # outputs; narrower groups, as in a depthwise layer, are best left together
_FEW_CHANNELS, _FEW_OUTPUTS, _SMALL_KERNEL, _LONG_LINE = 4, 16, 7, 16
_CACHED_VALUES, _LEAST_ROWS = 2**17, 8


def fast_convolutions(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn`, traced, with each convolution in it transposed to the fast order on a CPU."""
    return editing.edited(fn, _in_fast_order, rules=False)


def _in_fast_order(equation: programs.Equation) -> programs.Equation:
    """Images as (rows, *space, channels), and kernels as (*space, inputs, outputs)."""
    if equation.primitive is not lax.conv_general_dilated_p:
        return equation
    given = equation.params["dimension_numbers"]
    last = len(given.lhs_spec) - 1
    image, kernel = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    params = equation.params | {"dimension_numbers": lax.ConvDimensionNumbers(image, kernel, image)}

    def transposed(images: jax.Array, kernels: jax.Array) -> jax.Array:
        images = jnp.moveaxis(images, given.lhs_spec, image)
        kernels = jnp.moveaxis(kernels, given.rhs_spec, kernel)
        own, images = _no_smaller_than(kernels, params, images)
        return jnp.moveaxis(_by_group(own, images, kernels), image, given.out_spec)

    # The gradient of a kernel is a convolution whose channels are the batch's rows.
    sums_rows = given.lhs_spec[1] == given.rhs_spec[1] == 0
    fast = partial(_few_rows_at_a_time, transposed, equation) if sums_rows else transposed
    plain = partial(equation.primitive.bind, **equation.params)
    either = jax.custom_jvp(lambda *a: lax.platform_dependent(*a, cpu=fast, default=plain))
    # A gradient is cheaper from the plain form, and whoever loops over it rewrites it in turn.
    either.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return editing.as_call(either, equation)


def _no_smaller_than(
    kernels: jax.Array, params: dict[str, Any], images: jax.Array
) -> tuple[dict[str, Any], jax.Array]:
    """Write out the padding of images with fewer pixels than the kernel, as deep in a ResNet.

    XLA would swap the two, into a form that only its slow kernel takes, at up to 13 times the cost.
    """
    if math.prod(images.shape[1:-1]) >= math.prod(kernels.shape[:-2]):
        return params, images
    margins = zip(params["padding"], params["lhs_dilation"], strict=True)
    widths = [(0, 0, 0), *((*ends, dilation - 1) for ends, dilation in margins), (0, 0, 0)]
    # The barrier keeps XLA from folding the padding back in.
    padded = lax.optimization_barrier(lax.pad(images, jnp.zeros((), images.dtype), widths))
    axes = images.ndim - 2
    return params | {"padding": ((0, 0),) * axes, "lhs_dilation": (1,) * axes}, padded


def _few_rows_at_a_time(
    convolve: Callable[[jax.Array, jax.Array], jax.Array],
    equation: programs.Equation,
    images: jax.Array,
    kernels: jax.Array,
) -> jax.Array:
    """Rows that stay in the cache are transposed and summed 3 times faster than a whole batch."""
    rows, groups = len(kernels), equation.params["feature_group_count"]
    result = cast(jax.core.ShapedArray, equation.outvars[0].aval)
    values = max(_CACHED_VALUES * groups, 2 * result.size)
    size = max(values * rows // max(images.size + kernels.size, 1), _LEAST_ROWS)
    if 2 * size > rows or result.dtype.itemsize < 4:
        return convolve(images, kernels)
    size = even_chunk(rows, size)

    def part(start: jax.Array | int, count: int) -> jax.Array:
        by_group = images.reshape(groups, rows, *images.shape[1:])
        own = lax.collapse(lax.dynamic_slice_in_dim(by_group, start, count, 1), 0, 2)
        return convolve(own, lax.dynamic_slice_in_dim(kernels, start, count))

    whole, rest = divmod(rows, size)
    first = part(whole * size, rest) if rest else jnp.zeros(result.shape, result.dtype)
    return cast(jax.Array, lax.fori_loop(0, whole, lambda i, s: s + part(i * size, size), first))


def _by_group(params: dict[str, Any], images: jax.Array, kernels: jax.Array) -> jax.Array:
    """`vmap` makes a group of each member of an ensemble. One at a time is 2 to 4 times faster."""
    groups = params["feature_group_count"]
    if groups == 1 or kernels.shape[-1] < _WIDE_GROUP * groups:
        return _in_runs(params, images, kernels)
    split = [jnp.moveaxis(a.reshape(*a.shape[:-1], groups, -1), -2, 0) for a in (images, kernels)]
    out = lax.map(lambda pair: _in_runs(params | {"feature_group_count": 1}, *pair), split)
    return jnp.moveaxis(out, 0, -2).reshape(*out.shape[1:-1], -1)


def _in_runs(params: dict[str, Any], images: jax.Array, kernels: jax.Array) -> jax.Array:
    """The fast kernel wants 32 outputs, so neighbouring ones are made together as channels."""
    convolve = lax.conv_general_dilated_p.bind
    shape = jax.eval_shape(lambda: convolve(images, kernels, **params)).shape
    *strides, stride = params["window_strides"] or [0]
    counts = params["feature_group_count"], params["batch_group_count"]
    plain = {stride, *counts, *params["lhs_dilation"], *params["rhs_dilation"]} == {1}
    width, inputs, outputs = (1, *kernels.shape)[-3:]
    run = 1
    if min(inputs, outputs) <= _FEW_CHANNELS:
        run = 4
    elif outputs <= _FEW_OUTPUTS and width > 1 and shape[-2] >= _LONG_LINE:
        run = 4 if 2 * outputs <= _FEW_OUTPUTS else 2
    if not (plain and run > 1 and width <= _SMALL_KERNEL and shape[-2] % run == 0):
        return cast(jax.Array, convolve(images, kernels, **params))
    none = [(0, 0)] * len(strides)
    shifted = [jnp.pad(kernels, [*none, (at, run - 1 - at), (0, 0), (0, 0)]) for at in range(run)]
    params = params | {"window_strides": (*strides, run)}
    return cast(
        jax.Array, convolve(images, jnp.concatenate(shifted, axis=-1), **params).reshape(shape)
    )
