"""The three equations that describe a penalised logistic fit in the large-size limit.

Each coefficient of the fit is `gain` times the true one, plus normal noise of size `noise` over the
root of its eigenvalue, shrunk as by a ridge of penalty / `curvature`. The unknowns are the logs of
curvature, gain and noise. Sums over the spectrum turn them into the law of the fit, and means over
one row of that law give them back.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.extended import quotient
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.roots import Function, implicit_solution
from reliability_jax._numerics.typed import map_leaves
from reliability_jax.risk._link import ROUGH_SIGMOID
from reliability_jax.risk._logits import Logits
from reliability_jax.risk._row_means import FINE, ROUGH, Rule, row_means

_LONGEST_STEP = 4.0
_DAMPING = 1 / 16


class _Stage(NamedTuple):
    rule: Rule
    most_steps: int
    last_step: float  # a Newton step leaves an error of about its square


_APPROACH, _FINISH = _Stage(ROUGH, 20, 2e-2), _Stage(FINE, 60, 5e-4)


class Problem(NamedTuple):
    """One cell. An eigenvalue stands for `copies` features, whose theta^2 sum to its `energy`."""

    n: jax.Array
    copies: jax.Array
    penalty: jax.Array
    signal: jax.Array  # a factor on `energy`
    spectrum: jax.Array
    energy: jax.Array
    separable_rank: jax.Array  # from this rank on, the classes are separable

    @property
    def rank(self) -> jax.Array:
        """The features that vary."""
        return self.copies * jnp.sum(self.spectrum > 0)

    @property
    def has_no_fit(self) -> jax.Array:
        """Whether the loss falls for ever."""
        return (self.penalty == 0) & (self.rank >= self.separable_rank)


class Law(NamedTuple):
    """What is known of the fit w."""

    logits: Logits
    leverage: jax.Array
    inflation: jax.Array
    squared_norm: jax.Array
    signal: jax.Array  # the variance of the true logit
    missed: jax.Array  # the part of that which the penalty shrinks away


class Solution(NamedTuple):
    """The law at the fixed point, and how far to trust it."""

    law: Law
    converged: jax.Array
    error: jax.Array  # the relative error that rounding and quadrature may have left


class _Search(NamedTuple):
    steps: jax.Array
    unknowns: jax.Array
    converged: jax.Array
    error: jax.Array


def solve(problem: Problem) -> Solution:
    """The fixed point, which differentiates implicitly."""
    fixed = lax.stop_gradient(problem)
    start = _start(fixed)
    # Most steps need few digits. Where even those fail, the exact search starts afresh.
    near = _search(*map_leaves(lambda x: x.astype(jnp.float32), (fixed, start)), _APPROACH)
    found = _search(fixed, jnp.where(near.converged, near.unknowns, start), _FINISH)
    unknowns = implicit_solution(lambda x: _gap(problem, x, FINE)[0], found.unknowns, _solve_linear)
    return Solution(_law(problem, unknowns), found.converged, found.error)


def _search(problem: Problem, start: jax.Array, stage: _Stage) -> _Search:
    """Newton's method. Far from the root, damping turns its step towards that of iteration."""
    doubt = stage.rule.error + 4 * float(jnp.finfo(start.dtype).eps)

    def step(search: _Search) -> _Search:
        gap, jacobian = _gap(problem, search.unknowns, stage.rule)
        inverse = _inverse(_DAMPING * abs(gap).max() * jnp.eye(3, dtype=gap.dtype) - jacobian)
        move, error = matmul(inverse, gap), doubt * abs(inverse).sum(axis=1).max()
        length = abs(move).max()
        unknowns = search.unknowns + move * jnp.minimum(1, _LONGEST_STEP / length)
        return _Search(search.steps + 1, unknowns, length < stage.last_step + error, error)

    def goes_on(search: _Search) -> jax.Array:
        return (
            jnp.isfinite(search.unknowns).all()
            & ~search.converged
            & (search.steps < stage.most_steps)
        )

    first = _Search(jnp.array(0), start, jnp.array(False), jnp.zeros_like(problem.n))
    return lax.while_loop(goes_on, step, first)


def _start(problem: Problem) -> jax.Array:
    """One Newton step from w = 0, corrected for separable classes. NaN if there is no fit."""
    n, s = problem.n, problem.spectrum
    # Separable classes keep the fit's degrees of freedom near the rank that separates them.
    surplus = jnp.maximum(1 / problem.separable_rank - 1 / problem.rank, 0)
    curvature = 1 / (4 / n + quotient(problem.copies * s.sum() * surplus, problem.penalty))
    leverage = problem.copies * jnp.sum(quotient(s, problem.penalty + curvature * s))
    growth = 1 + jnp.log1p(leverage / 4)
    signal = problem.signal * sum_of(s * problem.energy)
    slope, _ = ROUGH_SIGMOID.blurred_slopes(jnp.zeros_like(signal), signal)
    start = jnp.log(jnp.stack([curvature, 4 * slope * growth, 2 * lax.rsqrt(n) * growth]))
    return jnp.where(problem.has_no_fit, jnp.nan, start)


def _law(problem: Problem, unknowns: jax.Array) -> Law:
    curvature, gain, noise = jnp.exp(unknowns)
    s, copies = problem.spectrum, problem.copies
    ridge = problem.penalty / curvature
    inverse = jnp.where(s == 0, 0, 1 / jnp.where(s == 0, 1, s + ridge))
    learned, carried = s * inverse, s * problem.energy
    total = carried.sum()
    shares = carried / jnp.where(total == 0, 1, total)
    mean, signal = sum_of(shares * learned), problem.signal * total
    # The fitted logit is a multiple of the true one, plus an independent part of this variance.
    astray = gain**2 * signal * sum_of(shares * (learned - mean) ** 2)
    squares = jnp.sum(learned**2)
    astray += noise**2 * copies * squares
    # Close to underflow, some of the squares have been lost.
    limits = jnp.finfo(s.dtype)
    astray = jnp.where(squares > float(limits.tiny) / float(limits.eps) ** 2, astray, jnp.nan)
    inflation = gain * mean
    # Through this ratio, the slope's derivative does not cancel under a strong signal.
    blur = (jnp.sqrt(astray) / jnp.where(total == 0, 1, inflation)) ** 2
    logits = Logits(
        scale=jnp.sqrt(inflation**2 * signal + astray),
        slope=signal * lax.rsqrt(signal + blur),
        unseen=signal * (blur / (signal + blur)),
    )
    squared_norm = gain**2 * problem.signal * sum_of(problem.energy * learned**2)
    squared_norm += noise**2 * copies * sum_of(learned * inverse)
    missed = signal * ridge * sum_of(shares * inverse)
    return Law(logits, copies * learned.sum() / curvature, inflation, squared_norm, signal, missed)


def _gap(problem: Problem, unknowns: jax.Array, rule: Rule) -> tuple[jax.Array, jax.Array]:
    """How far one pass through the equations moves the unknowns, and the Jacobian of that."""
    here = _law(problem, unknowns)
    unit = lax.stop_gradient(1 + here.leverage)
    table = row_means(here.logits, here.leverage, unit, rule)
    # Under a strong signal, the gain's equation and its errors are small by this factor.
    size = lax.stop_gradient((1 + here.logits.unseen + here.missed) / (1 + here.signal))

    def row_arguments(law: Law) -> jax.Array:
        return jnp.stack([jnp.log(law.logits.scale), law.logits.slope, jnp.log(law.leverage)])

    def gap(unknowns: jax.Array, law: Law, means: jax.Array) -> jax.Array:
        curvature, gain, noise = jnp.exp(unknowns)
        stiffness, drive, spread = means
        # Stein's lemma has taken the part that would cancel out of E[P' g] / (stiffness gain) - 1.
        surplus = (drive / (stiffness * gain) - 1 - law.missed) / (1 + law.signal)
        return jnp.stack(
            [
                jnp.log(problem.n * stiffness / (unit * curvature)),
                jnp.log1p(surplus) / size,
                jnp.log(jnp.sqrt(spread / problem.n) / (stiffness * noise)),
            ]
        )

    def gap_nearby(unknowns: jax.Array) -> jax.Array:
        law = _law(problem, unknowns)
        moved = row_arguments(law) - row_arguments(here)
        return gap(unknowns, law, table[:, 0] + matmul(table[:, 1:], moved))

    return gap(unknowns, here, table[:, 0]), jax.jacfwd(gap_nearby)(unknowns)


def _inverse(matrix: jax.Array) -> jax.Array:
    """Of a 3 x 3 matrix, in array operations: LAPACK would take the cells one at a time."""
    cofactors = jnp.cross(jnp.roll(matrix, -1, axis=0), jnp.roll(matrix, -2, axis=0))
    return cofactors.T / sum_of(matrix[0] * cofactors[0])


def _solve_linear(times: Function, y: jax.Array) -> jax.Array:
    return matmul(_inverse(jax.jacfwd(times)(jnp.zeros_like(y))), y)
