"""Keep convolutions fast inside loops on a CPU.

XLA's fast CPU kernel takes one order of axes, and XLA transposes to it only outside loops. Inside
one, a gradient's convolutions, which have other orders, run 15 to 30 times slower.
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

P = ParamSpec("P")
T = TypeVar("T")

_WIDE_GROUP = 3  # outputs; narrower groups, as in a depthwise layer, are best left together


def fast_convolutions(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn`, traced, with each convolution in it transposed to the fast order."""

    @wraps(fn)
    def rewritten(*args: P.args, **options: P.kwargs) -> T:
        if jax.default_backend() != "cpu":
            return fn(*args, **options)
        traced, shapes = jax.make_jaxpr(lambda: fn(*args, **options), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(_rewrite(traced))())

    return rewritten


def _rewrite(traced: Any) -> Any:
    """Parts without such a convolution stay the same objects, which JAX's caches know."""

    @cache
    def program(old: Any) -> Any:
        inner = getattr(old, "jaxpr", old)
        if inner is not old and not isinstance(old, core.Jaxpr):
            return old if program(inner) is inner else old.replace(jaxpr=program(inner))
        equations = [equation(own) for own in old.eqns]
        return old if _same(equations, old.eqns) else old.replace(eqns=equations)

    def parameter(old: Any) -> Any:
        if type(old) is tuple:  # the branches of a conditional
            new = tuple(map(parameter, old))
            return old if _same(new, old) else new
        return program(old) if hasattr(old, "eqns") else old

    def equation(old: Any) -> Any:
        if old.primitive is lax.conv_general_dilated_p:
            return _in_fast_order(old)
        params = {name: parameter(value) for name, value in old.params.items()}
        return old if _same(params.values(), old.params.values()) else old.replace(params=params)

    return program(traced)


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _in_fast_order(equation: Any) -> Any:
    """Images as (rows, *space, channels), and kernels as (*space, inputs, outputs)."""
    given = equation.params["dimension_numbers"]
    last = len(given.lhs_spec) - 1
    image, kernel = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    fast = lax.ConvDimensionNumbers(image, kernel, image)
    params = equation.params | {"dimension_numbers": fast}
    groups = params["feature_group_count"]
    outputs = equation.outvars[0].aval.shape[given.out_spec[1]]
    if groups > 1 and outputs >= _WIDE_GROUP * groups:
        one = partial(equation.primitive.bind, **params | {"feature_group_count": 1})
        convolve: Any = partial(_by_group, one, groups)
    elif given != fast:
        convolve = partial(equation.primitive.bind, **params)
    else:
        return equation

    def moved(array: jax.Array, old: Any, new: Any) -> jax.Array:
        return array.transpose(np.array(old)[np.argsort(new)].tolist())

    def transposed(images: jax.Array, kernels: jax.Array) -> jax.Array:
        out = convolve(moved(images, given.lhs_spec, image), moved(kernels, given.rhs_spec, kernel))
        return moved(out, image, given.out_spec)

    (call,) = jax.make_jaxpr(jax.jit(transposed))(*(v.aval for v in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _by_group(convolve: Any, groups: int, *operands: jax.Array) -> jax.Array:
    """`vmap` makes a group of each member of an ensemble. One at a time is several times faster."""
    split = [jnp.moveaxis(a.reshape(*a.shape[:-1], groups, -1), -2, 0) for a in operands]
    out = jnp.moveaxis(lax.map(lambda pair: convolve(*pair), split), 0, -2)
    return out.reshape(*out.shape[:-2], -1)
