"""The exact means for any spectrum and n >= 2, from a mean ratio of determinants.

docs/methods.md derives the triple integral, and the scaled form that is computed here. Two of its
variables are real, q = q_0 x, and share their nodes. The third is t = t_0 z on a circle, with
t_0 = 1 / kappa. Nodes of z come in arcs, and those of x in blocks. A table for one arc and one
block has the axes (z, x, features), in this order.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.typed import map_leaves
from reliability_jax.risk._means import Blocks, Grid, Means, Signal, joined, summed
from reliability_jax.risk._nodes import Saddle, Shares, Window, depth, log_density, saddle, window

T = TypeVar("T")

_ARCS = 2


class _Plan(NamedTuple):
    """The nodes for one n and one ridge."""

    centre: Saddle  # of t
    ratio: jax.Array  # q_0 / t_0
    window: Window
    curvature: jax.Array  # of log v(t) along the circle


class _Features(NamedTuple):
    """Each eigenvalue as t_0 and as q_0 see it."""

    at_t: Shares
    at_q: Shares


class _Circle(NamedTuple):
    """Nodes on the upper half; the lower half has their conjugates."""

    angles: jax.Array
    step: jax.Array  # z - 1


class _Sums(NamedTuple):
    """All that the integrand takes from the spectrum. The logarithms leave out whole powers."""

    log_v: jax.Array  # (z,)
    log_m: jax.Array  # (x,)
    linear: jax.Array  # (z, x): L less the slack
    square: jax.Array  # (z, x): E


class _Weights(NamedTuple):
    """The integrand, summed over the variables that a feature's own factors lack. Z is 1."""

    circle: jax.Array  # (z,): v
    whole: jax.Array  # (z,): with the bracket. It is free of x, so only the first block has it
    single: jax.Array  # (z, x): for a function of one q, times L at the other
    pair: jax.Array  # (x,): beta(x_1) beta(x_2) integrates to the sum of this times beta(x)


class _Nodes(NamedTuple):
    """`_Sums` and `_Weights` for all the nodes have the leading axes (arcs, blocks)."""

    arcs: Blocks
    circle: _Circle
    grid: Grid

    def each(self, fn: Callable[[_Circle, jax.Array], T]) -> T:
        """`fn(arc, y)` for each arc and block."""
        blocks, y = self.grid.blocks, self.grid.y
        return self.arcs.each(lambda arc: blocks.each(partial(fn, arc), y), self.circle)

    def total(self, fn: Callable[..., T], *weights: _Weights) -> T:
        """The sum of `fn(arc, y, *weights)` over them."""
        blocks, y = self.grid.blocks, self.grid.y
        return self.arcs.total(
            lambda arc, *own: blocks.total(partial(fn, arc), y, *own), self.circle, *weights
        )


def _plan(n: jax.Array, ridge: jax.Array, spectrum: jax.Array, infinite: jax.Array) -> _Plan:
    # The circle goes through the saddle for n, not n - 1: else the wanted Fourier term can be tiny.
    both = jax.vmap(lambda rows: saddle(rows, ridge, spectrum))(jnp.stack([n, n - 1]))
    centre, peak = (Saddle(*parts) for parts in zip(*both, strict=True))
    ratio = jnp.where(centre.kappa == 0, peak.slack / centre.slack, centre.kappa / peak.kappa)
    return _Plan(
        centre,
        ratio,
        window(n, peak.slack, Shares.of(spectrum, peak.kappa), infinite),
        centre.slack + Shares.of(spectrum, centre.kappa).spread,
    )


def means(
    n: jax.Array, ridge: jax.Array, spectrum: jax.Array, signal: Signal, infinite: jax.Array
) -> Means:
    """At ridge 0, the rank must not be n or n - 1. If `infinite`, the variance has no meaning."""
    plan = _plan(*lax.stop_gradient((n, ridge, spectrum, infinite)))
    nodes = _Nodes(*_circle(plan.curvature), Grid.over(plan.window))
    kappa, slack = _following(plan, ridge)
    features = _Features(Shares.of(spectrum, kappa), Shares.of(spectrum, kappa / plan.ratio))

    # The bias is a slope: that of dividing each eigenvalue by 1 + epsilon theta_i^2.
    def shrinking(shares: Shares) -> Shares:
        moved = signal.energy * shares.learned * shares.missed
        return Shares(-moved, moved)

    moved = _Features(*map(shrinking, features))

    def sums_and_slopes(arc: _Circle, y: jax.Array) -> tuple[_Sums, _Sums]:
        def of_chunk(chunk: tuple[_Features, _Features]) -> tuple[_Sums, _Sums]:
            sums, slopes = jax.jvp(partial(_sums, arc, y), (_filled(chunk[0]),), (chunk[1],))
            return sums, slopes

        return summed(of_chunk, (features, moved))

    sums, moved_sums = nodes.each(sums_and_slopes)
    weights_at = partial(_weights, nodes, n, plan.ratio, features)
    weights, linear = jax.linearize(weights_at, slack, sums)
    no_move = map_leaves(jnp.zeros_like, sums)
    moves = map_leaves(lambda *both: jnp.stack(both), moved_sums, no_move)
    slopes = jax.vmap(linear)(jnp.array([0, 1], slack.dtype), moves)
    by_signal, by_slack = (map_leaves(itemgetter(index), slopes) for index in range(2))

    def corrections(arc: _Circle, y: jax.Array, *weights: _Weights) -> tuple[jax.Array, ...]:
        correction, (at, by_signal, by_slack) = partial(_correction, arc, y), weights

        def of_chunk(chunk: tuple[_Features, _Features]) -> tuple[jax.Array, ...]:
            own = _filled(chunk[0])
            value, slope = jax.jvp(correction, (own, at), (chunk[1], by_signal))
            return value, slope, jax.jvp(partial(correction, own), (at,), (by_slack,))[1]

        return joined(of_chunk, (features, moved))

    def coupled_bias(couplings: jax.Array, arc: _Circle, y: jax.Array, at: _Weights) -> jax.Array:
        left, right = _divided_differences(arc, y, plan.ratio, features, at)
        return sum_of(matmul(left, couplings) * right)

    rho, rho_by_signal, rho_by_slack = nodes.total(corrections, weights, by_signal, by_slack)
    coupled = jnp.zeros_like(slack)
    if signal.couplings is not None:
        coupled = nodes.total(partial(coupled_bias, signal.couplings), weights)

    learned, missed = features.at_t
    null = spectrum + kappa == 0
    gain = jnp.where(null, 0, 1 / jnp.where(null, 1, spectrum + kappa))
    leaked = -missed * learned * rho_by_signal
    # Summed over the features, the bias is also theta^2 (missed - ridge variance).
    weight = signal.energy * missed * learned
    again = weight * (1 + (learned - missed) * rho - slack * rho_by_slack)
    size = jnp.sum(abs(leaked) + weight * (1 + abs(rho)))
    return Means(
        missed=missed * (1 + learned * rho),
        bias=signal.energy * missed**2 * (1 + 2 * learned * rho) + leaked,
        variance=learned * gain * rho_by_slack,
        uncertainty=gain * (1 + learned * rho),
        divisor=slack,
        fitted=jnp.sum(signal.energy * learned**2 * (1 - 2 * missed * rho) + leaked),
        coupled_bias=coupled,
        misfit=abs(jnp.sum(leaked - again)) / jnp.where(size == 0, 1, size),
    )


def _circle(curvature: jax.Array) -> tuple[Blocks, _Circle]:
    """Of the midpoint rule's nodes, those nearest the positive axis, where v has its mass."""
    deepest = depth(curvature.dtype)
    count = _ARCS * round(1 + 0.36 * deepest)
    # The rule takes powers of t that differ by its number of points for the same.
    points = jnp.maximum(jnp.ceil(7 + jnp.sqrt(2.5 * deepest * curvature)), 2 * count)
    angles = jnp.pi * (2 * jnp.arange(count, dtype=curvature.dtype) + 1) / points
    angles = angles.reshape(_ARCS, -1)
    step = lax.complex(-2 * jnp.sin(angles / 2) ** 2, jnp.sin(angles))
    # |v| is at most exp(curvature Re(z - 1)).
    needed = jnp.sum(curvature * step[:, 0].real > -deepest - 1)
    return Blocks.first(needed, _ARCS), _Circle(angles, step)


def _following(plan: _Plan, ridge: jax.Array) -> Saddle:
    """The saddle, with kappa slack = ridge in derivatives too.

    Holding either one still is exact, but holding the one that dominates avoids a cancellation.
    """
    kappa, slack = plan.centre
    hold_slack = 2 * slack > plan.curvature
    return Saddle(
        jnp.where(hold_slack, ridge / jnp.where(hold_slack, slack, 1), kappa),
        jnp.where(hold_slack, slack, ridge / jnp.where(hold_slack, 1, kappa)),
    )


def _filled(features: _Features) -> _Features:
    """The zeros that fill up a chunk become zero eigenvalues."""
    return _Features(*(Shares(s, jnp.where(s + r == 0, 1, r)) for s, r in features))


def _beta(y: jax.Array, shares: Shares) -> jax.Array:
    """(1 + sigma q_0) / (1 + sigma q)."""
    return 1 / (shares.missed[None] + shares.learned[None] * jnp.exp(y)[:, None])


def _alphas(circle: _Circle, shares: Shares) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The first three powers of (1 + sigma t_0) / (1 + sigma t), each as `_stacked` has it.

    XLA does not vectorise complex numbers. A number a has a^2 = 2 Re(a) a - |a|^2.
    """
    learned, step = shares.learned[None], jnp.tile(circle.step, 2)[:, None]
    one = _stacked(jnp.ones_like(circle.step))[:, None]
    real, imaginary = 1 + learned * step.real, learned * step.imag
    size = 1 / (real**2 + imaginary**2)
    first = size * (one + learned * _stacked(circle.step.conj())[:, None])
    second = size * (2 * real * first - one)
    return first, second, size * (2 * real * second - first)


def _stacked(values: jax.Array) -> jax.Array:
    """The real parts above the imaginary ones."""
    return jnp.concatenate([values.real, values.imag])


def _unstacked(parts: jax.Array) -> jax.Array:
    return lax.complex(*jnp.split(parts, 2))


def _times_real(values: jax.Array, real: jax.Array) -> jax.Array:
    """The product of a complex and a real matrix, at the cost of real ones."""
    return _unstacked(matmul(_stacked(values), real))


def _sums(circle: _Circle, y: jax.Array, features: _Features) -> _Sums:
    at_t, at_q = features
    step, lesser = circle.step[:, None], at_t.lesser[None]
    log_size = jnp.log1p(2 * (at_t.learned * at_t.missed)[None] * step.real) / 2
    turn = jnp.arctan2(lesser * step.imag, 1 + lesser * step.real)
    log_v = lax.complex(log_size.sum(1), jnp.where(at_t.large[None], -turn, turn).sum(1))
    first, second, _ = _alphas(circle, at_t)
    beta, factor = _beta(y, at_q).T, (at_t.learned * at_q.missed)[None]
    linear, square = matmul(factor * first, beta), matmul(factor**2 * second, beta)
    return _Sums(log_v, at_q.log_product(y), _unstacked(linear), _unstacked(square))


def _weights(
    nodes: _Nodes,
    n: jax.Array,
    ratio: jax.Array,
    features: _Features,
    slack: jax.Array,
    sums: _Sums,
) -> _Weights:
    """Here arrays have the axes (arcs, blocks, z, x), with 1 for any that they lack."""
    (angles, step), (blocks, y, width) = nodes.circle, nodes.grid
    m = width * jnp.exp(log_density(n, ratio * slack, features.at_q.large_count, sums.log_m[0], y))
    turns = (features.at_t.large_count - (n - 2)) * angles
    v = jnp.exp(sums.log_v[:, 0] + slack * step + 1j * turns)
    v = jnp.where(nodes.arcs.used[:, None], v, 0)[:, None, :, None]
    weighted = m[None, :, None] * (slack + sums.linear)
    rows = weighted.swapaxes(1, 2).reshape(angles.size, y.size)

    def over_the_other(own: jax.Array, block: jax.Array) -> tuple[jax.Array, jax.Array]:
        signs, own, other = _signs(block, y), own[None], y.reshape(-1, 1)
        apart = own - other
        gap = jnp.sign(apart) * jnp.exp(jnp.maximum(own, other)) * -jnp.expm1(-abs(apart))
        return _times_real(rows, signs * gap).reshape(*angles.shape, -1), matmul(m.ravel(), signs)

    others, signed = blocks.each(over_the_other, y, jnp.arange(len(y)))
    others, pair = others.swapaxes(0, 1), (2 * jnp.expm1(y) * m * signed)[None, :, None]
    whole = v * jnp.sum(weighted * others - pair * sums.square, axis=(1, 3), keepdims=True)
    total, first = whole.real.sum(), (jnp.arange(len(y)) == 0)[None, :, None, None]

    def spread(values: jax.Array, over: int) -> jax.Array:
        return lax.index_in_dim(jnp.broadcast_to(values, others.shape), 0, over, keepdims=False)

    return _Weights(
        circle=spread(v / total, 3),
        whole=spread(jnp.where(first, whole / total, 0), 3),
        single=2 * v / total * m[None, :, None] * others,
        pair=spread(pair, 2),
    )


def _signs(block: jax.Array, y: jax.Array) -> jax.Array:
    """The sign of a block's x less each x, in a form that keeps the convergence exponential."""
    lags, size = np.arange(1 - y.size, y.size), y.shape[1]
    values = jnp.asarray(2 / np.pi * scipy.special.sici(np.pi * lags)[0], y.dtype)
    return values[block * size + jnp.arange(size)[None] - jnp.arange(y.size)[:, None] - lags[0]]


def _correction(circle: _Circle, y: jax.Array, features: _Features, weights: _Weights) -> jax.Array:
    """rho, where the mean of ridge G_ii is missed (1 + learned rho)."""
    at_t, at_q = features
    (first, second, third), beta = _alphas(circle, at_t), _beta(y, at_q)

    def round_the_circle(weight: jax.Array, power: jax.Array) -> jax.Array:
        """The real part of the sum over z."""
        return matmul(_stacked(weight.conj()).T, power)

    whole = round_the_circle(circle.step * weights.whole, first)
    single = sum_of(round_the_circle(weights.single, second) * beta, axis=0)
    pair = round_the_circle(2 * weights.circle, third) * matmul(weights.pair, beta)
    return at_q.missed * (at_t.learned * at_q.missed * pair - single) - whole


def _divided_differences(
    circle: _Circle, y: jax.Array, ratio: jax.Array, features: _Features, weights: _Weights
) -> tuple[jax.Array, jax.Array]:
    """Two factors of the matrix (sigma_i p_i - sigma_k p_k) / (sigma_i - sigma_k) = left' right.

    At each node sigma p is a product of fractions in sigma, whose divided differences are again
    products. So nothing is divided, and equal eigenvalues are no special case.
    """
    at_t, at_q = features
    alpha, a_q = _unstacked(_alphas(circle, at_t)[0]), at_q.missed[None] * _beta(y, at_q)
    a_t, fit = at_t.missed[None] * alpha, at_t.learned[None] * alpha
    twice_v, x = 2 * weights.circle[:, None], jnp.exp(y)[:, None]

    pair = at_q.missed * matmul(weights.pair, a_q)
    cubic = twice_v * pair[None]
    quadratic = cubic * fit - _times_real(weights.single, a_q)
    cubes = at_q.missed * jnp.sum((twice_v * fit**3).real, axis=0)
    through_q = matmul(weights.single.T, fit**2).real - weights.pair[:, None] * cubes[None]

    left_t = jnp.concatenate([a_t, a_t * fit, a_t * fit**2])
    right_t = jnp.tile(a_t, (3, 1)) * jnp.concatenate(
        [weights.whole[:, None] + quadratic * fit, quadratic, cubic]
    )
    left = [left_t.real, -left_t.imag, ratio * x * a_q * through_q, -ratio * cubes[None]]
    return jnp.concatenate(left), jnp.concatenate([right_t.real, right_t.imag, a_q, pair[None]])
