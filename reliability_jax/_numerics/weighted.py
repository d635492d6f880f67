"""Means, sums by bin and order statistics of weighted rows. Rows of weight 0 may hold anything."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._numerics.allowed import check_choice, checked_count
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.typed import jit

_BLOCK = 256
_COUNTING_ROWS = 8


@jit(inline=True)
def shown(values: jax.Array, weights: jax.Array, stand_in: float = 0) -> jax.Array:
    """The values, with a stand-in for each row of weight 0."""
    values, weights = jnp.broadcast_arrays(values, weights)
    return jnp.where(weights == 0, stand_in, values)


def mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """Along the last axis."""
    values, weights = jnp.broadcast_arrays(values, weights)
    return sum_of(weights * shown(values, weights), axis=-1) / weights.sum(axis=-1)


def ratio(total: jax.Array, weight: jax.Array) -> jax.Array:
    """total / weight, where both may be 0."""
    return total / jnp.where(weight == 0, 1, weight)


def effective_size(weights: jax.Array) -> jax.Array:
    """(sum w)^2 / sum w^2 along the last axis, with no overflow."""
    weights = weights / weights.max(axis=-1, keepdims=True)
    return weights.sum(axis=-1) ** 2 / jnp.sum(weights**2, axis=-1)


def bin_sums(values: jax.Array, index: jax.Array, bins: int) -> jax.Array:
    """Each bin's sum of a vector. Blocks are summed apart, since one long sum drifts in float32."""
    block = max(_BLOCK, 4 * bins)
    blocks = -(-len(values) // block)
    places = jnp.arange(len(values), dtype=index.dtype) // block * bins + index
    sums = jnp.zeros(blocks * bins, values.dtype).at[places].add(values, mode="promise_in_bounds")
    return sums.reshape(blocks, bins).sum(axis=0)


def checked_binning(bins: int, binning: str) -> tuple[int, str]:
    """The two static settings of `binned`."""
    check_choice("binning", binning, ("width", "mass"))
    return checked_count("bins", bins), binning


def binned(
    stated: jax.Array, weights: jax.Array, bins: int, binning: str
) -> tuple[jax.Array, jax.Array]:
    """The bin of each of a vector of probabilities, and the edges."""
    if binning == "width":
        return equal_width_index(stated, bins), jnp.asarray(equal_width_edges(bins, stated.dtype))
    inner = equal_mass_edges(stated, weights, bins)
    return jnp.searchsorted(inner, stated), jnp.pad(inner, 1, constant_values=(0, 1))


def equal_width_index(probabilities: jax.Array, bins: int) -> jax.Array:
    """The bin (k / bins, (k + 1) / bins] of each, with 0 in the first."""
    edges = jnp.asarray(equal_width_edges(bins, probabilities.dtype))
    # The product may round across an edge, so it only finds the nearest one.
    nearest = jnp.clip((probabilities * bins + 0.5).astype(jnp.int32), 0, bins)
    return jnp.clip(nearest - (probabilities <= edges[nearest]), 0, bins - 1)


def equal_width_edges(bins: int, dtype: np.dtype[np.generic]) -> np.ndarray:
    """k / bins, correctly rounded."""
    return (np.arange(bins + 1) / bins).astype(dtype)


def ordered(keys: jax.Array, weights: jax.Array, *others: jax.Array) -> tuple[jax.Array, ...]:
    """All the vectors by rising key. Rows of weight 0 tie with the largest key, and hold 0."""
    others = tuple(shown(values, weights) for values in others)
    return tuple(lax.sort((_hidden_last(keys, weights), weights, *others), is_stable=False))


def pooled(keys: jax.Array, weights: jax.Array, values: jax.Array) -> tuple[jax.Array, ...]:
    """As `ordered`, but the first of tied rows holds their weight and their weighted sum."""
    keys = _hidden_last(keys, weights)
    (first, starts), rows = _ranks(keys), jnp.arange(len(keys))
    parts = weights, weights * shown(values, weights)
    # Any row of a tie gives its key, which so keeps a gradient.
    source = jnp.zeros_like(rows).at[first].max(rows)
    return keys[source[starts]], *(jax.ops.segment_sum(part, first, len(keys)) for part in parts)


def rank_range(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each entry of a vector, the first and the last place of its ties in rising order."""
    first, _ = _ranks(values)
    ties = jnp.zeros_like(first).at[first].add(1, mode="promise_in_bounds")
    return first, first + ties.at[first].get(mode="promise_in_bounds") - 1


def equal_mass_edges(values: jax.Array, weights: jax.Array, bins: int) -> jax.Array:
    """The `bins - 1` inner edges. Each is one of the values, so ties are never split."""
    values, weights = ordered(values, lax.stop_gradient(weights))
    mass = jnp.cumsum(weights)
    # The slack keeps a level that falls on a step from being rounded past it.
    levels = equal_width_edges(bins, mass.dtype)[1:-1] * (1 - 4 * jnp.finfo(mass.dtype).eps)
    return values[jnp.searchsorted(mass, levels * mass[-1])]


def last_of_ties(keys: jax.Array) -> jax.Array:
    """For each entry of a sorted vector, the index of the last one that equals it."""
    ends = jnp.append(keys[1:] != keys[:-1], True)
    return lax.cummin(jnp.where(ends, jnp.arange(len(keys)), len(keys)), reverse=True)


def kth_smallest(values: jax.Array, k: jax.Array | int) -> jax.Array:
    """Of a vector, counting from 1: +inf past its end, -inf before it, and NaN if any is NaN."""
    place = lax.platform_dependent(
        lax.stop_gradient(values), k, cpu=_kth_place_by_bits, default=_kth_place
    )
    found = jnp.where(k > len(values), jnp.inf, jnp.where(k < 1, -jnp.inf, values[place]))
    return jnp.where(jnp.isnan(values).any(), jnp.nan, found)


def _kth_place(values: jax.Array, k: jax.Array) -> jax.Array:
    """Where it stands; of ties, the last."""
    kth = lax.sort(values, is_stable=False)[jnp.clip(k - 1, 0, len(values) - 1)]
    return jnp.max(jnp.where(values == kth, jnp.arange(len(values)), 0))


def _kth_place_by_bits(values: jax.Array, k: jax.Array) -> jax.Array:
    """It settles the answer's bits one at a time, which on a CPU is far quicker than sorting."""
    bits = jnp.finfo(values.dtype).bits
    keys = _in_order(values)
    unsigned = keys.dtype
    sign = unsigned.type(1 << (bits - 1))

    # Adding up a few rows first is twice as quick as one long sum. Padding is never below.
    padded = jnp.pad(keys, (0, -len(keys) % _COUNTING_ROWS), constant_values=~unsigned.type(0))
    rows = padded.reshape(_COUNTING_ROWS, -1)

    def settle(place: jax.Array, known: jax.Array) -> jax.Array:
        trial = known | (sign >> place.astype(unsigned))
        below = sum((row < trial).astype(jnp.int32) for row in rows)
        return jnp.where(jnp.sum(below, dtype=jnp.int32) < k, trial, known)

    key = lax.fori_loop(0, bits, settle, unsigned.type(0))
    return jnp.max(jnp.where(keys == key, jnp.arange(len(keys)), 0))


def _ranks(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first place of each entry's ties in rising order: for the vector, and for it sorted."""
    rows = jnp.arange(len(values), dtype=jnp.int32)

    def starts(rising: jax.Array) -> jax.Array:
        return lax.cummax(jnp.where(jnp.append(True, rising[1:] != rising[:-1]), rows, 0))

    def by_search(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        """On a CPU, a sort of integers alone is four times as fast as any other."""
        codes = _in_order(jnp.where(values == 0, 0, values))
        rising = lax.sort(codes, is_stable=False)
        return jnp.searchsorted(rising, codes), starts(rising)

    def by_sort(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        rising, order = lax.sort((values, rows), is_stable=False)
        first = starts(rising)
        return jnp.zeros_like(rows).at[order].set(first, unique_indices=True), first

    both: tuple[jax.Array, jax.Array] = lax.platform_dependent(
        lax.stop_gradient(values), cpu=by_search, default=by_sort
    )
    return both


def _hidden_last(keys: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.where(weights == 0, jnp.max(shown(keys, weights, -np.inf)), keys)


def _in_order(values: jax.Array) -> jax.Array:
    """Unsigned integers in the same order as these floats."""
    bits = jnp.finfo(values.dtype).bits
    raw = lax.bitcast_convert_type(lax.stop_gradient(values), np.dtype(f"uint{bits}"))
    sign = raw.dtype.type(1 << (bits - 1))
    return jnp.where(raw >= sign, ~raw, raw | sign)
