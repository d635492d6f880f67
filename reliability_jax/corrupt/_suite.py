"""The 15 corruptions, by name or by number."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax.corrupt._batch import Corruption
from reliability_jax.corrupt._blur import defocus_blur, glass_blur, motion_blur, zoom_blur
from reliability_jax.corrupt._digital import brightness, contrast, elastic_transform, pixelate
from reliability_jax.corrupt._jpeg import jpeg_compression
from reliability_jax.corrupt._noise import gaussian_noise, impulse_noise, shot_noise
from reliability_jax.corrupt._weather import fog, frost, snow

_SUITE = (
    *(gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur, zoom_blur),
    *(snow, frost, fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression),
)
NAMES: tuple[str, ...] = tuple(corruption.__name__ for corruption in _SUITE)
_PLACE = checks.Domain(
    f"a name, or a whole number from 0 to {len(NAMES) - 1}",
    lambda x: (x >= 0) & (x < len(NAMES)) & (x == x.round()),
)


def apply(
    key: jax.Array, x: Numbers, corruption: str | Corruption | Numbers, severity: Numbers
) -> jax.Array:
    """The corruption with this name, or at this place in `NAMES`; or one from `from_image`.

    A traced place compiles all 15, and under `vmap` it runs them all. In a sweep, make the names a
    static axis instead. Hendrycks and Dietterich (2019), arXiv:1903.12261.

    Example:
        >>> rj.corrupt.apply(jax.random.key(0), jnp.array([[[0.0, 1.0]]]), "contrast", 2)
        Array([[[0.25, 0.75]]], dtype=float32)
    """
    if callable(corruption):
        return corruption(key, x, severity)
    if isinstance(corruption, str):
        checks.check_choice("corruption", corruption, NAMES)
        return _SUITE[NAMES.index(corruption)](key, x, severity)
    place = checks.checked_scalar("corruption", corruption, _PLACE, checks.float_dtype())
    if not checks.is_traced(place):
        return _SUITE[int(place)](key, x, severity)
    branches = [lambda fn=fn: fn(key, x, severity) for fn in _SUITE]
    return jnp.where(jnp.isnan(place), jnp.nan, lax.switch(place.astype(int), branches))
