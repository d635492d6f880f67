"""Rows that are counted, for exact tests, which take a mask but no other weights."""

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Domain, Numbers, as_array
from reliability_jax._numerics.rows import checked_columns


def counted_columns(
    weights: Numbers | None, **columns: tuple[Numbers, Domain]
) -> tuple[jax.Array, ...]:
    """As `checked_columns`, for a mask that may hide every row, and leading axes that broadcast."""
    with jax.ensure_compile_time_eval():
        if weights is not None and (dtype := as_array(weights).dtype).kind != "b":
            raise InputError(f"this test counts rows: weights must be a boolean mask, not {dtype}")
        arrays = {name: as_array(value) for name, (value, _) in columns.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        if len({shape[-1:] for shape in shapes.values()}) > 1:
            raise InputError(f"these need one entry for each row, but have the shapes {shapes}")
        shape = checks.broadcast_shape(**shapes)
        alike = {name: (jnp.broadcast_to(x, shape), columns[name][1]) for name, x in arrays.items()}
    return checked_columns(weights, empty=True, **alike)


def tally(flags: jax.Array, index: jax.Array, bins: int) -> jax.Array:
    """How many of a vector's flags are true in each bin, as integers, whose sums do not round."""
    return jnp.zeros(bins, jnp.int32).at[index].add(flags.astype(jnp.int32))
