"""The energy score, which is the CRPS of vector rows."""

from __future__ import annotations

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.maps import map_leading
from reliability_jax.metrics._crps import crps
from reliability_jax.metrics._rows import built_in
from reliability_jax.predictive import (
    Predictive,
    Takes,
    as_real,
    held_draws,
    map_draws,
    with_whole_rows,
)

_DRAWS = 1000


def energy_score(
    predictive: Predictive,
    y: Numbers,
    *,
    fair: bool = False,
    weights: Numbers | None = None,
    per_row: bool = False,
) -> jax.Array:
    """The mean of E|X - y| - E|X - X'| / 2, with Euclidean lengths over a row's components.

    It is proper for the whole row, and needs no density. For rows of one number it is `crps`.
    Components of `y` that are NaN are left out. It takes all m^2 pairs of the predictive's `values`
    in memory for m. A predictive with none gets the fair score of a fixed set of 1,000 draws; for
    another number, wrap your own in `rj.Samples`. Gneiting and Raftery (2007),
    doi:10.1198/016214506000001437.

    Args:
        predictive, y, weights, per_row: As in `nll`.
        fair: As in `crps`.

    Example:
        >>> ensemble = rj.Samples([[[3.0, 4.0]], [[-3.0, -4.0]]], event_shape=(2,))
        >>> print(rj.metrics.energy_score(ensemble, [[0.0, 0.0]]))
        2.5
    """
    predictive, y = with_whole_rows(predictive, y)
    if not as_real(predictive, vectors=True).event_shape:
        return crps(predictive, y, fair=fair, weights=weights, per_row=per_row)
    metric = _fair if fair or held_draws(predictive) is None else _plain
    return metric(predictive, y, weights=weights, per_row=per_row)


def _of_rows(predictive: Predictive, y: jax.Array, fair: bool) -> jax.Array:
    def one(predictive: Predictive, y: jax.Array) -> jax.Array:
        return map_draws(partial(_of_row, fair=fair), predictive, _DRAWS, y)

    event = predictive.event_shape
    y = y.reshape(*y.shape[: -len(event)], math.prod(event))
    return map_leading(one, (predictive, y), (predictive.row_shape[:-1], y.shape[:-2]))


def _of_row(values: jax.Array, y: jax.Array, fair: bool) -> jax.Array:
    """For draws `(components, draws)`."""
    count = values.shape[1]
    if fair and count < 2:
        raise InputError(f"the fair energy score needs an ensemble size of 2 or more, not {count}")
    errors = jnp.where(jnp.isnan(y)[:, None], 0, values - y[:, None])
    twice = jnp.concatenate([errors, errors], axis=1)

    def lengths(vectors: jax.Array) -> jax.Array:
        return safe_sqrt(jnp.sum(vectors**2, axis=0))

    @jax.checkpoint
    def add(shift: jax.Array, totals: jax.Array) -> jax.Array:
        """Each draw with the one `shift` places on. Half of the shifts meet every pair."""
        distances = lengths(errors - lax.dynamic_slice_in_dim(twice, shift, count, axis=1))
        return totals + jnp.where(2 * shift == count, distances / 2, distances)

    totals: jax.Array = lax.fori_loop(1, count // 2 + 1, add, jnp.zeros(count, errors.dtype))
    return lengths(errors).mean() - totals.mean() / (count - 1 if fair else count)


@partial(built_in, takes=Takes.VECTORS | Takes.GAPS)
def _plain(predictive: Predictive, y: jax.Array) -> jax.Array:
    return _of_rows(predictive, y, fair=False)


@partial(built_in, takes=Takes.VECTORS | Takes.GAPS)
def _fair(predictive: Predictive, y: jax.Array) -> jax.Array:
    return _of_rows(predictive, y, fair=True)
