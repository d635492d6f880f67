"""A calibration error with no bins."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.roots import positive_root
from reliability_jax.metrics._confidence import over_outcomes
from reliability_jax.predictive import Predictive

_CELLS = 2048


def smooth_ece(
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    form: str = "top_label",
    bandwidth: Numbers | None = None,
    weights: Numbers | None = None,
) -> jax.Array:
    """The smooth ECE: the integral over t of |mean_i K(t, p_i) (y_i - p_i)|.

    K is a Gaussian that is reflected at 0 and 1, and its bandwidth is the one that equals the
    result. So there is nothing to choose, and the error is continuous in the probabilities. It
    costs O(rows), on a grid of 2,048 cells. A calibrated model gets about 0.4 / rows^(1/3).
    Błasiok and Nakkiran (2023), arXiv:2309.12236.

    Args:
        predictive, y, form, weights: As in `ece`.
        bandwidth: A fixed standard deviation for K instead. Below 0.001 the grid sets the blur.

    Example:
        >>> print(f"{rj.metrics.smooth_ece([0.9, 0.9], [0, 1]):.3f}")
        0.400
    """
    if bandwidth is not None:
        dtype = checks.float_dtype(bandwidth)
        bandwidth = checks.checked_scalar("bandwidth", bandwidth, checks.POSITIVE, dtype)
    errors = over_outcomes(_smooth_gap, predictive, y, weights, form, bandwidth=bandwidth)
    return errors.mean(axis=-1) if form == "classwise" else errors


def _smooth_gap(
    stated: jax.Array, outcomes: jax.Array, weights: jax.Array, bandwidth: jax.Array | None
) -> jax.Array:
    gaps, place = weights * (outcomes - stated), stated * _CELLS
    cell = jnp.clip(place.astype(jnp.int32), 0, _CELLS - 1)
    # Each row is shared between the two nearest nodes.
    left, right = (
        weighted.bin_sums(gaps * share, cell, _CELLS) for share in (cell + 1 - place, place - cell)
    )
    nodes = (jnp.append(left, 0) + jnp.append(0, right)) / weights.sum()
    # With its mirror image the grid is a circle, on which reflection is plain convolution.
    half = jnp.pad(nodes, (0, _CELLS - 1))
    spectrum = jnp.fft.rfft(half).real
    frequencies = jnp.pi * jnp.arange(_CELLS + 1, dtype=stated.dtype)

    def error(width: jax.Array) -> jax.Array:
        return abs(jnp.fft.irfft(spectrum * jnp.exp(-((frequencies * width) ** 2) / 2))).sum()

    finest = jnp.asarray(2 / _CELLS, stated.dtype)
    if bandwidth is not None:
        return error(jnp.maximum(bandwidth.astype(stated.dtype), finest))
    width = positive_root(lambda width: width - error(width), finest, jnp.ones_like(finest))
    return error(jnp.where(error(finest) > finest, width, finest))
