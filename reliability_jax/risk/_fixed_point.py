"""The three equations that describe a penalised logistic fit in the large-size limit.

The unknowns are the logarithms of `Response`. They give the law of the fit through sums over the
spectrum (`law`), and that law gives them back through means over one row (`respond`).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.roots import Function, implicit_solution
from reliability_jax.risk._link import (
    NORMAL_REACH,
    SIGMOID_REACH,
    blurred_sigmoid,
    normal_density,
    panels,
)
from reliability_jax.risk._logits import Logits

NODES = 16
_MOST_STEPS = 100
_LONGEST_STEP = 4.0
_PROXIMAL_STEPS = 6


class Problem(NamedTuple):
    """One cell. An eigenvalue stands for `copies` features, whose theta^2 sum to its `energy`."""

    n: jax.Array
    copies: jax.Array
    penalty: jax.Array
    signal: jax.Array  # a factor on energy
    spectrum: jax.Array
    energy: jax.Array


class Law(NamedTuple):
    """What is known of the fit w."""

    logits: Logits
    leverage: jax.Array  # v: how far a training row's own gradient moves its logit
    inflation: jax.Array
    squared_norm: jax.Array


class Solution(NamedTuple):
    """The law at the fixed point, and how far to trust it."""

    law: Law
    converged: jax.Array
    sensitivity: jax.Array  # the relative error of the unknowns over that of the equations
    steps: jax.Array


class _Search(NamedTuple):
    steps: jax.Array
    unknowns: jax.Array
    converged: jax.Array
    sensitivity: jax.Array


def solve(problem: Problem, exists: jax.Array) -> Solution:
    """The fixed point, which differentiates implicitly. No step is spent unless it `exists`."""
    fixed = lax.stop_gradient(problem)
    eps = float(jnp.finfo(problem.n.dtype).eps)

    def step(search: _Search) -> _Search:
        jacobian, gap = jax.jacfwd(lambda x: (_gap(fixed, x),) * 2, has_aux=True)(search.unknowns)
        size = abs(gap).max()
        inverse = _inverse(size / _LONGEST_STEP * jnp.eye(3, dtype=gap.dtype) - jacobian)
        move = jnp.sum(inverse * gap[None], axis=1)
        length = abs(move).max()
        converged = (length < max(eps**0.5, 1e-5)) | (size < 16 * eps)
        move *= jnp.minimum(1, _LONGEST_STEP / length)
        sensitivity = abs(inverse).sum(axis=1).max()
        return _Search(search.steps + 1, search.unknowns + move, converged, sensitivity)

    def goes_on(search: _Search) -> jax.Array:
        sound = exists & jnp.isfinite(search.unknowns).all()
        return sound & ~search.converged & (search.steps < _MOST_STEPS)

    start = _Search(jnp.array(0), _start(fixed), jnp.array(False), jnp.zeros_like(fixed.n))
    found = lax.while_loop(goes_on, step, start)
    unknowns = implicit_solution(lambda x: _gap(problem, x), found.unknowns, _solve_linear)
    return Solution(law(problem, unknowns), found.converged, found.sensitivity, found.steps)


def law(problem: Problem, unknowns: jax.Array) -> Law:
    """Each coefficient is a ridge estimate of gain * theta, with normal noise."""
    curvature, gain, noise = jnp.exp(unknowns)
    s, copies = problem.spectrum, problem.copies
    inverse = jnp.where(s == 0, 0, 1 / jnp.where(s == 0, 1, s + problem.penalty / curvature))
    learned, carried = s * inverse, s * problem.energy
    total = carried.sum()
    shares = carried / jnp.where(total == 0, 1, total)
    mean = jnp.sum(shares * learned)
    signal = problem.signal * total
    # The fitted logit is a multiple of the true one, plus an independent part of this variance.
    astray = gain**2 * signal * jnp.sum(shares * (learned - mean) ** 2)
    astray += noise**2 * copies * jnp.sum(learned**2)
    inflation = gain * mean
    variance = inflation**2 * signal + astray
    scale = jnp.sqrt(variance)
    squared_norm = gain**2 * problem.signal * jnp.sum(problem.energy * learned**2)
    squared_norm += noise**2 * copies * jnp.sum(learned * inverse)
    logits = Logits(scale, inflation / scale * signal, signal * (astray / variance))
    return Law(logits, copies * learned.sum() / curvature, inflation, squared_norm)


def row_means(logits: Logits, leverage: jax.Array) -> jax.Array:
    """2 E[P h / (1 + v h)], 2 E[P' g] and the root of 2 E[P g^2], each times 1 + v.

    The integral is over the logit that a row has once it is trained on. The logit that it had
    before is a closed form in that one, so no node needs a root.
    """
    trained, weights = panels(_edges(*lax.stop_gradient((logits, leverage))), NODES)
    pull = jax.nn.sigmoid(-trained)
    bend = pull * jax.nn.sigmoid(trained)
    z = (trained - leverage * pull) / logits.scale
    frequency, slope = blurred_sigmoid(logits.slope * z, logits.unseen)
    mass = 2 * weights / logits.scale * normal_density(z)
    stretched, pull = mass * (1 + leverage * bend), (1 + leverage) * pull
    return jnp.stack(
        [
            jnp.sum(mass * frequency * bend) * (1 + leverage),
            jnp.sum(stretched * slope * pull),
            jnp.sqrt(jnp.sum(stretched * frequency * pull**2)),
        ]
    )


def _gap(problem: Problem, unknowns: jax.Array) -> jax.Array:
    logits, leverage, _, _ = law(problem, unknowns)
    bend, along, across = row_means(logits, leverage)
    n = problem.n
    again = jnp.stack([n * bend / (1 + leverage), along / bend, across / bend * lax.rsqrt(n)])
    return jnp.log(again / jnp.exp(unknowns))


def _start(problem: Problem) -> jax.Array:
    """The fit after one Newton step from w = 0."""
    signal = problem.signal * jnp.sum(problem.spectrum * problem.energy)
    slope = blurred_sigmoid(jnp.zeros_like(signal), signal)[1]
    return jnp.log(jnp.stack([problem.n / 4, 4 * slope, 2 * lax.rsqrt(problem.n)]))


def _edges(logits: Logits, leverage: jax.Array) -> jax.Array:
    """Panels in the trained logit, on each of which the integrand has one scale."""
    steepness = logits.steepness()
    reach = NORMAL_REACH * logits.scale
    before = reach * jnp.stack([-lax.rsqrt(1 + steepness**2), 0, 1 / jnp.maximum(steepness, 2), 1])
    first, middle, settled, last = _trained(before, leverage)
    last = jnp.minimum(last, middle + SIGMOID_REACH)
    settled = jnp.minimum(settled, middle + 0.3 * SIGMOID_REACH)
    even = first + (middle - first) * jnp.asarray([0.25, 0.5, 0.75], first.dtype)
    turns = jnp.maximum(even, jnp.stack([-SIGMOID_REACH + 3, -3.0, jnp.minimum(middle / 3, 1.5)]))
    return jnp.concatenate([first[None], turns, jnp.stack([middle, settled, last])])


def _trained(before: jax.Array, leverage: jax.Array) -> jax.Array:
    """The root t of t = before + leverage sigmoid(-t)."""
    # By symmetry t >= 0. There the equation is concave, and Newton's method rises to the root.
    mirrored = before < -leverage / 2
    before = jnp.where(mirrored, -before - leverage, before)
    most_moved = jnp.maximum(-before, 0) + jnp.log1p(leverage)
    start = jnp.maximum(before, jnp.log(jnp.maximum(leverage / most_moved - 1, 1)))

    def newton(_: int, t: jax.Array) -> jax.Array:
        pull = jax.nn.sigmoid(-t)
        return t - (t - before - leverage * pull) / (1 + leverage * pull * (1 - pull))

    root = lax.fori_loop(0, _PROXIMAL_STEPS, newton, start)
    return jnp.where(mirrored, -root, root)


def _inverse(matrix: jax.Array) -> jax.Array:
    """Of a 3 x 3 matrix, in array operations: LAPACK would take the cells one at a time."""
    cofactors = jnp.cross(jnp.roll(matrix, -1, axis=0), jnp.roll(matrix, -2, axis=0))
    return cofactors.T / jnp.sum(matrix[0] * cofactors[0])


def _solve_linear(times: Function, y: jax.Array) -> jax.Array:
    return jnp.sum(_inverse(jax.jacfwd(times)(jnp.zeros_like(y))) * y[None], axis=1)
