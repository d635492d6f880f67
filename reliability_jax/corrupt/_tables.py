"""Shifts of a table `(rows, features)`. Strengths are scalars, or have one entry a feature."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Domain, Numbers
from reliability_jax._numerics.extended import spoiled_by


def input_noise(key: jax.Array, x: Numbers, std: Numbers) -> jax.Array:
    """x + std N(0, 1), independently in every entry, as from noisy sensors.

    Example:
        >>> print(f"{rj.corrupt.input_noise(jax.random.key(0), jnp.zeros((5000, 2)), 3).std():.0f}")
        3
    """
    x = _checked_table(x)
    std = _by_feature("std", std, checks.NON_NEGATIVE, x)
    return x + std * jax.random.normal(key, x.shape, x.dtype)


def scale_drift(key: jax.Array, x: Numbers, std: Numbers) -> jax.Array:
    """Each feature times exp(std N(0, 1)), alike in all rows, as from a miscalibrated sensor.

    Example:
        >>> drifted = rj.corrupt.scale_drift(jax.random.key(0), jnp.ones((2, 3)), 0.1)
        >>> (drifted[0] == drifted[1]).all()
        Array(True, dtype=bool)
    """
    x = _checked_table(x)
    std = _by_feature("std", std, checks.NON_NEGATIVE, x)
    return x * jnp.exp(std * jax.random.normal(key, (1, x.shape[1]), x.dtype))


def drop_features(
    key: jax.Array, x: Numbers, probability: Numbers, *, fill: Numbers = 0.0
) -> jax.Array:
    """Replace each entry by `fill` with this probability. Fill with the training means, or NaN.

    Example:
        >>> rj.corrupt.drop_features(jax.random.key(0), [[5.0, 5.0]], [0, 1], fill=[1, 2])
        Array([[5., 2.]], dtype=float32)
    """
    x = _checked_table(x)
    probability = _by_feature("probability", probability, checks.PROBABILITY, x)
    fill = _by_feature("fill", fill, _FINITE_OR_MISSING, x)
    dropped = jax.random.uniform(key, x.shape, x.dtype) < probability
    return spoiled_by(jnp.where(dropped, fill, x), probability)


_FINITE_OR_MISSING = Domain("finite or NaN", lambda x: abs(x) != float("inf"))


def _checked_table(x: Numbers) -> jax.Array:
    table = checks.checked("x", x, _FINITE_OR_MISSING, checks.float_dtype(x))
    if table.ndim != 2:
        raise InputError(f"x must have shape (rows, features), but has shape {table.shape}")
    return table


def _by_feature(name: str, value: Numbers, domain: Domain, x: jax.Array) -> jax.Array:
    array = checks.checked(name, value, domain, x.dtype)
    if array.shape not in ((), x.shape[1:]):
        raise InputError(f"{name} has shape {array.shape}, and x has shape {x.shape}")
    return array.reshape(1, -1)
