"""Predictions for rows that have no targets, beside those for rows that have."""

import jax

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.rows import checked_weights, require_rows
from reliability_jax.predictive._base import (
    Predictive,
    checked_predictive,
    dtype_of,
    require_numbers,
)


def checked_unlabelled(
    labelled: Predictive, target: Predictive, weights: Numbers | None
) -> tuple[Predictive, jax.Array]:
    """The arguments `target` and `target_weights`, which must predict what `labelled` does."""
    if not isinstance(target, Predictive):
        raise TypeError(f"target must be an rj.Predictive too, not {type(target).__name__}")
    require_numbers(target := checked_predictive(target))
    if (counts := (labelled.class_count, target.class_count))[0] != counts[1]:
        kinds = [f"{k} classes" if k else "real numbers" for k in counts]
        raise InputError(f"the labelled rows predict {kinds[0]}, but target predicts {kinds[1]}")
    require_rows("target", target.row_shape)
    try:
        with jax.ensure_compile_time_eval():
            return target, checked_weights(weights, target.row_shape, dtype_of(target))
    except InputError as error:
        raise InputError(f"in target_weights: {error}") from None
