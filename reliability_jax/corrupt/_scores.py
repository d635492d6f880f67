"""Summaries of errors `(..., corruptions, severities)`."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers


def mce(errors: Numbers, baseline: Numbers) -> jax.Array:
    """The mean over corruptions of sum_s E(c, s) / sum_s E_baseline(c, s). The baseline scores 1.

    Errors are shares from 0 to 1. It is NaN if the baseline makes none under some corruption.
    Hendrycks and Dietterich (2019), arXiv:1903.12261.

    Example:
        >>> rj.corrupt.mce([[0.1, 0.2], [0.2, 0.2]], [[0.2, 0.4], [0.2, 0.2]])
        Array(0.75, dtype=float32)
    """
    return relative_mce(errors, baseline, clean=0, baseline_clean=0)


def relative_mce(
    errors: Numbers, baseline: Numbers, *, clean: Numbers, baseline_clean: Numbers
) -> jax.Array:
    """`mce` after each model's clean error, `(...)`, is taken from its error at every severity.

    A model that loses nothing scores 0. It is NaN if some corruption costs the baseline nothing.

    Example:
        >>> rj.corrupt.relative_mce([[0.2, 0.3]], [[0.4, 0.6]], clean=0.1, baseline_clean=0.2)
        Array(0.5, dtype=float32)
    """
    dtype = checks.float_dtype(errors, baseline, clean, baseline_clean)

    def excess(name: str, errors: Numbers, clean: Numbers) -> jax.Array:
        table = checks.checked(name, errors, checks.NEARLY_PROBABILITY, dtype)
        floor = checks.checked("a clean error", clean, checks.NEARLY_PROBABILITY, dtype)
        if table.ndim < 2 or floor.shape not in ((), table.shape[:-2]):
            raise InputError(
                f"{name} must have shape (..., corruptions, severities), and its clean error "
                f"(...), but they have {table.shape} and {floor.shape}"
            )
        return table - jnp.broadcast_to(floor, table.shape[:-2])[..., None, None]

    own, other = excess("errors", errors, clean), excess("baseline", baseline, baseline_clean)
    if own.shape[-2:] != other.shape[-2:]:
        raise InputError(f"errors has shape {own.shape}, and baseline has shape {other.shape}")
    shape = checks.broadcast_shape(errors=own.shape, baseline=other.shape)
    own, other = (jnp.broadcast_to(table, shape).sum(axis=-1) for table in (own, other))
    # Errors that cancel leave rounding behind, which is no loss.
    lost = other > shape[-1] * jnp.finfo(dtype).eps
    return jnp.mean(own / jnp.where(lost, other, jnp.nan), axis=-1)
