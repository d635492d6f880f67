"""Keep sums of products clear of a fusion that jaxlib 0.10.2 gets wrong on a CPU.

It runs `sum(a * b)` as a matrix product, and fuses matrix products with the steps that follow.
If it then cuts the work into tiles, later tiles can read the wrong columns. So a fence stands
before each such sum, and after each thin matrix product. A fence changes no value. It compiles to
nothing on other hardware, and where the shapes, with all of `vmap`'s axes, are too small to err.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from reliability_jax._numerics import editing
from reliability_jax._numerics.programs import Equation, is_literal

P = ParamSpec("P")
T = TypeVar("T")
# A fence's parameters, or None where none is needed.
Options: TypeAlias = dict[str, int] | None

CAN_ERR = jaxlib.version.__version_info__ == (0, 10, 2)
FENCE = core.Primitive("fence")
_LEAST_FUSED, _TILE = 4096, 32_768  # values
_THIN = 8
# No rewriting by XLA turns these into a product of two different arrays.
_NO_PRODUCTS = {"exp", "abs", "square", "integer_pow", FENCE.name}


def sum_of(products: jax.Array, axis: int | None = None, *, keepdims: bool = False) -> jax.Array:
    """`jnp.sum`, for `a * b`."""
    lengths = products.shape if axis is None else [products.shape[axis]]
    return jnp.sum(_past(products, _before_sum(lengths, products.dtype)), axis, keepdims=keepdims)


def multiplied(product: jax.Array, terms: int) -> jax.Array:
    """A matrix product, each of whose entries has this many terms, past its fence."""
    return _past(product, _after_product(terms, product.dtype))


def fenced(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn`, traced, with fences. A gradient has sums of its own, so take it inside `fn`."""
    return editing.edited(fn, lambda equation: equation, then=with_fences) if CAN_ERR else fn


def with_fences(equations: list[Any]) -> list[Equation]:
    """A program's operations, with each fence that they lack."""
    if not CAN_ERR:
        return equations
    no_products = {e.outvars[0] for e in equations if e.primitive.name in _NO_PRODUCTS}
    at_fences = (e.invars[0] for e in equations if e.primitive is FENCE)
    already_fenced = {atom for atom in at_fences if not is_literal(atom)}
    new = []
    for step in equations:
        if (options := _of_sum(step)) and step.invars[0] not in no_products:
            terms = [core.Var(step.invars[0].aval)]
            fence = step.replace(primitive=FENCE, outvars=terms, params=options)
            new += [fence, step.replace(invars=terms)]
        elif (options := _of_product(step)) and step.outvars[0] not in already_fenced:
            product = [core.Var(step.outvars[0].aval)]
            fence = step.replace(primitive=FENCE, invars=product, params=options)
            new += [step.replace(outvars=product), fence]
        else:
            new.append(step)
    return new


def _of_sum(step: Any) -> Options:
    if step.primitive is not lax.reduce_sum_p or is_literal(step.invars[0]):
        return None
    terms = step.invars[0].aval
    return _before_sum([terms.shape[axis] for axis in step.params["axes"]], terms.dtype)


def _of_product(step: Any) -> Options:
    if step.primitive is not lax.dot_general_p:
        return None
    (axes, _), _ = step.params["dimension_numbers"]
    terms = math.prod(step.invars[0].aval.shape[axis] for axis in axes)
    return _after_product(terms, step.outvars[0].aval.dtype)


def _before_sum(lengths: Sequence[int], dtype: object) -> Options:
    """Only float32 sums along one axis are run as matrix products."""
    if dtype != jnp.float32 or sum(length != 1 for length in lengths) != 1:
        return None
    return {"terms": math.prod(lengths), "before_sum": True}


def _after_product(terms: int, dtype: object) -> Options:
    if dtype not in (jnp.float32, jnp.float64) or terms not in range(2, _THIN + 1):
        return None
    return {"terms": terms, "before_sum": False}


def _past(values: jax.Array, options: Options) -> jax.Array:
    same: jax.Array = FENCE.bind(values, **options) if CAN_ERR and options else values
    return same


def _on_a_cpu(values: jax.Array, *, terms: int, before_sum: bool) -> jax.Array:
    if before_sum and values.size >= _LEAST_FUSED and values.size > terms:
        # With a zero that XLA cannot see, this is no sum of products, and is still fused.
        return lax.add(values, lax.optimization_barrier(np.float32(-0.0)))
    if not before_sum and values.size > _TILE and any(1 < side <= _THIN for side in values.shape):
        # This rounds nothing, and ends the fusion. A barrier is gone by then, and would not.
        own = jnp.finfo(values.dtype)
        return jnp.asarray(lax.reduce_precision(values, own.nexp, own.nmant))
    return values


if CAN_ERR:
    FENCE.def_impl(lambda values, **_: values)
    FENCE.def_abstract_eval(lambda values, **_: values)
    ad.deflinear2(FENCE, lambda cotangent, *_, **__: [cotangent])
    batching.defvectorized(FENCE)
    mlir.register_lowering(FENCE, lambda _, values, **__: [values])
    mlir.register_lowering(FENCE, mlir.lower_fun(_on_a_cpu, multiple_results=False), "cpu")
