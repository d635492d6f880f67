"""Keep the gradient of a narrow last layer fast on a CPU, for many small networks side by side.

XLA's kernels for a batch of matrices waste most of their width on a side of two or three.
"""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import editing, programs

P = ParamSpec("P")
T = TypeVar("T")

_THIN, _WIDE, _LEAST_VALUES = (2, 3), 16, 2**16


def fast_thin_products(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn`, traced, with each large batch of thin products in a form that suits a CPU."""
    return editing.edited(fn, _rewritten, rules=False)


def _rewritten(equation: programs.Equation) -> programs.Equation:
    if equation.primitive is not lax.dot_general_p:
        return equation
    variables = *equation.invars, *equation.outvars
    left, right, out = (cast(jax.core.ShapedArray, variable.aval) for variable in variables)
    summed, batch = equation.params["dimension_numbers"]
    alike = all(own.ndim == 3 and own.dtype == jnp.float32 for own in (left, right, out))
    if not alike or tuple(map(tuple, batch)) != ((0,), (0,)):
        return equation
    large = max(left.size, right.size, out.size) >= _LEAST_VALUES
    axes, (first, second) = tuple(map(tuple, summed)), out.shape[1:]
    if large and axes == ((2,), (2,)) and left.shape[2] in _THIN and second >= _WIDE:
        fast = _as_a_sum
    elif large and axes == ((1,), (1,)) and first in _THIN and second >= _WIDE:
        fast = partial(_turned_first, equation.params["precision"])
    else:
        return equation
    plain = partial(equation.primitive.bind, **equation.params)
    either = jax.custom_jvp(lambda *a: lax.platform_dependent(*a, cpu=fast, default=plain))
    either.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return editing.as_call(either, equation)


def _as_a_sum(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right.mT` over so few terms that it fuses with whatever reads it."""
    rows = lax.optimization_barrier(right.mT)
    first, *others = (left[:, :, None, k] * rows[:, None, k] for k in range(left.shape[2]))
    return jnp.asarray(sum(others, first))


def _turned_first(precision: lax.PrecisionLike, left: jax.Array, right: jax.Array) -> jax.Array:
    """`left.mT @ right`. The barriers keep XLA from folding the transposes back into it."""
    product = jnp.matmul(lax.optimization_barrier(left.mT), right, precision=precision)
    return jnp.asarray(lax.optimization_barrier(product))
