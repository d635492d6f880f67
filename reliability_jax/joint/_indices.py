"""Find indices that are out of range. JAX would read the nearest entry instead, in silence."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import editing
from reliability_jax._numerics.programs import Equation, is_literal
from reliability_jax._numerics.typed import PyTree


def unchecked_index(equation: Equation, read: list[frozenset[str]]) -> frozenset[str] | None:
    """The labels of the index, if this operation reads at one that JAX would clamp."""
    labels = frozenset().union(*read[1:])
    # Loops slice at their own counter, which is always in range.
    return labels if _is_lookup(equation) or (labels and _is_slice(equation)) else None


def strictly(fn: Callable[[], PyTree], *, negative: bool = False, fill: float = np.nan) -> PyTree:
    """`fn()`, with `fill` for whatever it reads out of range, or at a `negative` index too."""
    unwrapped = _without_wrapping() if negative else lambda equation: equation
    return editing.edited(fn, lambda equation: _strict(unwrapped(equation), fill), rules=False)()


def _without_wrapping() -> editing.Change:
    """Undo `select(i < 0, i, i + size)`, by which an index counts from the end."""
    tests: dict[object, object] = {}
    sums: set[object] = set()

    def change(equation: Equation) -> Equation:
        name, operands = equation.primitive.name, equation.invars
        if name == "lt":
            tests[equation.outvars[0]] = operands[0]
        elif name == "add":
            sums.add(equation.outvars[0])
        if name != "select_n" or len(operands) != 3 or any(map(is_literal, operands)):
            return equation
        test, index, wrapped = operands
        is_wrap = tests.get(test) is index and wrapped in sums
        if is_wrap and jnp.issubdtype(index.aval.dtype, jnp.integer):  # type: ignore[attr-defined]
            equation = equation.replace(invars=[test, index, index])
        return equation

    return change


def is_spoilt(plain: PyTree, strict: PyTree) -> jax.Array:
    """Whether the second has lost a number that the first has. A masked NaN changes nothing."""

    def lost(plain: jax.Array, strict: jax.Array) -> jax.Array:
        became_nan = jnp.isnan(strict) & ~jnp.isnan(plain)
        return jnp.any(became_nan | (jnp.isfinite(plain) & ~jnp.isfinite(strict)))

    return jnp.array([False, *jax.tree.leaves(jax.tree.map(lost, plain, strict))]).any()


def out_of_range(site: str, arguments: Mapping[str, Any], indexing: Collection[str]) -> InputError:
    """The error for concrete arguments."""
    ranges = [
        f"{name!r} runs from {np.min(leaf)} to {np.max(leaf)}. "
        for name in sorted(indexing)
        for leaf in jax.tree.leaves(arguments.get(name))
        if np.size(leaf) and not isinstance(leaf, jax.core.Tracer)
    ]
    return InputError(
        f"the site {site!r} reads an index that is out of range. {''.join(ranges)}Number groups "
        "from 0. To predict a new one, give the model a larger number of groups, or use redraw="
    )


def _is_lookup(equation: Equation) -> bool:
    unchecked = lax.GatherScatterMode.PROMISE_IN_BOUNDS
    return equation.primitive is lax.gather_p and equation.params["mode"] == unchecked


def _is_slice(equation: Equation) -> bool:
    return equation.primitive is lax.dynamic_slice_p


def _strict(equation: Equation, fill: float) -> Equation:
    if not (_is_lookup(equation) or _is_slice(equation)):
        return equation
    dtype = equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
    if jnp.issubdtype(dtype, jnp.signedinteger):
        missing: float = jnp.iinfo(dtype).min  # out of range in turn, if it is an index
    elif jnp.issubdtype(dtype, jnp.floating):
        missing = fill
    else:
        return equation
    if _is_lookup(equation):
        filled = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": missing}
        lookup: Equation = equation.replace(params=equation.params | filled)
        return lookup

    @jax.jit
    def sliced(array: jax.Array, *starts: jax.Array) -> jax.Array:
        sizes = equation.params["slice_sizes"]
        # Longer windows may be clamped on purpose.
        beyond = [
            (start < 0) | (start >= length)
            for start, size, length in zip(starts, sizes, array.shape, strict=True)
            if size == 1
        ]
        part = equation.primitive.bind(array, *starts, **equation.params)
        return jnp.where(jnp.array([False, *beyond]).any(), missing, part)

    return editing.as_call(sliced, equation)
