"""The mean eigenvalue density of a real Wishart matrix, as a quadrature rule.

With m = min(n, d) and a = |n - d|, the density of the m nonzero eigenvalues of X'X is a sum of
squared orthonormal Laguerre functions plus one correction term. docs/methods.md derives it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax import lax

from reliability_jax._numerics.maps import even_chunk, map_chunks
from reliability_jax.risk._sizes import Pairs

_MARGIN = 7  # singular values lie within this of the bulk, but for a mass below 1e-20
_LOWEST = -36.0  # the nodes reach down to a singular value of about exp(_LOWEST)
_LARGEST_STEP = 0.35
_NODE_MULTIPLE = 64  # similar sizes then share a compilation
_RESCALE_BITS = 32
_BLOCK = 2**20  # nodes held at one time
_CPU_TILE = 2**13  # nodes whose recurrence stays in cache


class Spectrum(NamedTuple):
    """E sum_i h(eigenvalue_i) = sum(weights * h(nodes)), for one pair of sizes."""

    n: jax.Array
    d: jax.Array
    nodes: jax.Array
    weights: jax.Array
    # For |n - d| <= 1: near 0, singular values s have the density edge * s^|n - d|.
    edge: jax.Array


class _Start(NamedTuple):
    """Values at the nodes that need special functions, each `(pairs, nodes)` or `(pairs, 1)`."""

    root: Any  # the square root of the node
    width: Any  # the trapezoid weight in that root
    mantissa: Any  # f_0 = mantissa * 2^exponent, since f_0 itself underflows
    exponent: Any
    centred_cdf: Any  # e_0 / w_0
    w0: Any


def map_spectra(fn: Callable[..., Any], pairs: Pairs, *cells: jax.Array) -> Any:
    """Call `fn(spectrum, *scalars)` for each entry of `cells`, which have the shape (pairs, k).

    `fn` must be a module-level function, so that its compilation is reused.
    """
    if pairs.max_size is not None:
        return _map_traced(fn, pairs.max_size, pairs.n, pairs.d, cells)

    # The host works in float64, and its incomplete gamma function is far faster than XLA's.
    nodes, total = _node_count(pairs.n, pairs.d), len(pairs.n)
    size = even_chunk(total, _BLOCK // nodes)
    blocks = []
    for first in range(0, total, size):
        index = np.minimum(np.arange(first, first + size), total - 1)
        n, d = pairs.n[index], pairs.d[index]
        start = _start(np, scipy.special, n.astype(float), d.astype(float), nodes, cells[0].dtype)
        block = cells if size == total else tuple(cell[index] for cell in cells)
        blocks.append(_map_cells(fn, _spectra(n, d, start), block))
    if size == total:
        return blocks[0]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[:total], *blocks)


@partial(jax.jit, static_argnums=(0, 1))
def _map_traced(
    fn: Callable[..., Any], max_size: int, n: jax.Array, d: jax.Array, cells: Any
) -> Any:
    # The most nodes go to a pair whose bulk lies high, yet within the margin of 0.
    nodes, dtype = _node_count(max_size, (math.sqrt(max_size) + _MARGIN) ** 2 - 1), cells[0].dtype

    def block(n: jax.Array, d: jax.Array, cells: Any) -> Any:
        rows, columns = (jnp.maximum(size, 1).astype(dtype) for size in (n, d))
        start = _start(jnp, jax.scipy.special, rows, columns, nodes, dtype)
        return _map_cells(fn, _spectra(n, d, start), cells)

    return map_chunks(block, n, d, cells, size=_BLOCK // nodes)


@partial(jax.jit, static_argnums=0)
def _map_cells(fn: Callable[..., Any], spectra: Spectrum, cells: Any) -> Any:
    budget = 8 * _tile() // spectra.nodes.shape[1]

    def for_one_pair(spectrum: Spectrum, *cells: jax.Array) -> Any:
        return map_chunks(jax.vmap(partial(fn, spectrum)), *cells, size=budget)

    return map_chunks(jax.vmap(for_one_pair), spectra, *cells, size=budget // cells[0].shape[1])


@jax.jit
def _spectra(n: jax.Array, d: jax.Array, start: _Start) -> Spectrum:
    n, d = (jnp.where(size > 0, size.astype(start.root.dtype), jnp.nan) for size in (n, d))
    return map_chunks(_recurrence, n, d, start, size=_tile() // start.root.shape[1])


def _tile() -> int:
    return _CPU_TILE if jax.default_backend() == "cpu" else _BLOCK


def _interval(xp: Any, n: Any, d: Any) -> tuple[Any, Any, Any]:
    """The scale b and the range of t, where singular value = b softplus(t).

    The map is logarithmic near 0, where a small ridge puts a pole, and linear in the bulk.
    """
    scale = 3 / (xp.sqrt(xp.minimum(n, d)) + 2)
    lowest = abs(xp.sqrt(n) - xp.sqrt(d)) - _MARGIN
    first = xp.where(lowest > 0, lowest / scale - 3, _LOWEST)
    return scale, first, (xp.sqrt(n) + xp.sqrt(d) + _MARGIN) / scale


def _node_count(n: Any, d: Any) -> int:
    _, first, last = _interval(np, n, d)
    return _NODE_MULTIPLE * math.ceil((np.max(last - first) / _LARGEST_STEP + 1) / _NODE_MULTIPLE)


def _start(xp: Any, special: Any, n: Any, d: Any, nodes: int, dtype: np.dtype[Any]) -> _Start:
    """Starting values, by NumPy or by JAX, in the precision of `n` and `d`."""
    n, d = n[:, None], d[:, None]
    scale, first, last = _interval(xp, n, d)
    step = (last - first) / (nodes - 1)
    t = first + step * xp.arange(nodes, dtype=n.dtype)[None]
    softplus = xp.maximum(t, 0) + xp.log1p(xp.exp(-abs(t)))
    # f_0 is steep, so it must be taken at the very nodes that the recurrence will see.
    root = (scale * softplus).astype(dtype)
    x, a = root.astype(n.dtype) ** 2, abs(n - d)

    # The Stirling forms below keep terms of size a log(a) from cancelling.
    safe_a, half = xp.maximum(a, 1), (a + 1) / 2
    excess = (x - a) / safe_a
    log_ratio = xp.where(excess > 0, xp.log1p(abs(excess)), xp.log(x) - xp.log(safe_a))
    log_ratio = xp.where(abs(excess) < 0.5, xp.log1p(xp.maximum(excess, -0.5)), log_ratio)
    rest = _stirling_rest(xp, special, a)
    log2_f0 = (a * log_ratio - (x - a) - rest) / math.log(4)
    log_w0 = (a * xp.log1p(1 / safe_a) + xp.log1p(a) - 1 - rest) / 2
    log_w0 += _stirling_rest(xp, special, half) - xp.log(half)

    exponent = xp.floor(log2_f0)
    start = _Start(
        root=root,
        width=scale * step * -xp.expm1(-softplus),
        mantissa=xp.exp2(log2_f0 - exponent),
        exponent=exponent,
        centred_cdf=special.gammainc(xp.broadcast_to(half, x.shape), x / 2) - 0.5,
        w0=xp.exp(log_w0),
    )
    return _Start(*(value.astype(dtype) for value in start))


def _stirling_rest(xp: Any, special: Any, a: Any) -> Any:
    """log Gamma(a + 1) - (a log a - a)."""
    large = xp.maximum(a, 16)
    series = sum(c * (1 / large) ** (2 * k + 1) for k, c in enumerate(_STIRLING))
    direct = special.gammaln(a + 1) - special.xlogy(a, a) + a
    return xp.where(a < 16, direct, xp.log(2 * math.pi * large) / 2 + series)


_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


def _recurrence(n: jax.Array, d: jax.Array, start: _Start) -> Spectrum:
    """Run the Laguerre recurrence for a tile of pairs; each stops at its own m."""
    m, a, root = jnp.minimum(n, d)[:, None], abs(n - d)[:, None], start.root

    def step(k: jax.Array, state: Any) -> Any:
        f, g, squares, e, product = state
        running = k <= m - 2
        up, down = jnp.sqrt(k + a + 1), lax.rsqrt(k + 1)
        # Only every other e_k leads to e_(m - 2), and only every other w_k to w_(m - 1).
        ratio = jnp.sqrt(k * (k + a)) * down / up
        feeds_e = (k <= m - 3) & ((m - k) % 2 == 1)
        e = jnp.where(feeds_e, ratio, 1) * e + jnp.where(feeds_e, 2 * down / up, 0) * f
        product *= jnp.where(running & (k % 2 == 1), ratio, 1)
        squares += jnp.where(running, 1, 0) * f * f
        # The pair (f, g) keeps digits in float32 that the three-term recurrence for f loses.
        g = jnp.where(running, 1 / up, 0) * (root * f + jnp.sqrt(k) * g)
        f = jnp.where(running, up * down, 1) * f - down * root * g
        return f, g, squares, e, product

    def two_steps(index: jax.Array, state: Any) -> Any:
        *state, exponent = state
        k = (2 * index).astype(root.dtype)
        large = abs(state[0]) > 1
        shrink = jnp.where(large, 2.0**-_RESCALE_BITS, 1).astype(root.dtype)
        f, g, squares, e, product = state
        state = (f * shrink, g * shrink, squares * shrink * shrink, e * shrink, product)
        return *step(k + 1, step(k, state)), exponent + jnp.where(large, _RESCALE_BITS, 0)

    zeros = jnp.zeros_like(root)
    state = (start.mantissa, zeros, zeros, zeros, jnp.ones_like(m), start.exponent)
    count = jnp.nanmax(m, initial=0).astype(jnp.int32) // 2
    f, _, squares, e, product, exponent = lax.fori_loop(0, count, two_steps, state)

    # Nodes that never climbed out of underflow hold no mass.
    unit = jnp.ldexp(jnp.ones_like(root), jnp.maximum(exponent, -2000).astype(jnp.int32))
    even, w = m % 2 == 0, product * start.w0
    e = root * e * unit + jnp.where(even, w * start.centred_cdf, 0)
    correction = jnp.where(even, 0, 2 / w) - jnp.sqrt((m - 1) * (m - 1 + a)) * e
    density = 2 * root * (squares * unit) * unit + f * unit * correction
    edge = density[:, 0] / jnp.where(a[:, 0] == 1, root[:, 0], 1)
    return Spectrum(n, d, root**2, density * start.width, edge)
