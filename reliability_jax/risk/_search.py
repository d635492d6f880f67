"""The penalties with the least mean risk for any covariance, where there may be several minima.

One loop walks up a grid of log penalties, noting the best change of the slope's sign, and then
closes in on it. It is one loop because each use of the risk takes seconds to compile.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.pytree import select
from reliability_jax._numerics.roots import implicit_root
from reliability_jax._numerics.typed import jit
from reliability_jax.risk._any_spectrum import Problem, cell_parts, map_cells
from reliability_jax.risk._nodes import saddle
from reliability_jax.risk._result import Scales, assemble

# Past the range in which the risk can turn twice, each step is twice the last: 1, 2, 4 and 8.
_OUTER_REACH = 15.0
_MOST_STEPS = 400


class _Point(NamedTuple):
    """A log penalty, and the risk and its slope there. Each is (2,), for ID and OOD."""

    y: jax.Array
    risk: jax.Array
    slope: jax.Array


class _Best(NamedTuple):
    """The least minimum so far lies between two points, which may be at -inf or +inf."""

    falling: _Point
    rising: _Point
    risk: jax.Array


class _Walk(NamedTuple):
    steps: jax.Array
    y: jax.Array  # the next to try
    closing: jax.Array  # whether the grid has ended
    last: _Point
    best: _Best


@jit
def best_ridges(problem: Problem, scales: Scales) -> tuple[jax.Array, jax.Array]:
    """The ID and the OOD optimum, over the broadcast shape."""
    return map_cells(_best_ridges, problem, *scales)


def _best_ridges(problem: Problem, *values: jax.Array) -> tuple[jax.Array, jax.Array]:
    scales = Scales(*values)
    still = lax.stop_gradient((problem, scales))
    low, high = _turning_range(*still)
    y = _search(partial(_risks, *still), low, high)
    inside = jnp.isfinite(y)

    def slopes(y: jax.Array) -> jax.Array:
        points: _Point = lax.map(partial(_risks, problem, scales), y)
        return jnp.stack([points.slope[0, 0], points.slope[1, 1]])

    root = implicit_root(slopes, jnp.where(inside, y, high))
    id_ridge, ood_ridge = jnp.where(inside, jnp.exp(root), jnp.exp(y))
    return id_ridge, ood_ridge


@jit
def _risks(problem: Problem, scales: Scales, y: jax.Array) -> _Point:
    def both(y: jax.Array) -> jax.Array:
        risk = assemble(scales, *cell_parts(problem, jnp.exp(y)))
        return jnp.stack([risk.id_risk, risk.ood_risk])

    return _Point(jnp.stack([y, y]), *jax.jvp(both, (y,), (jnp.ones_like(y),)))


def _turning_range(problem: Problem, scales: Scales) -> tuple[jax.Array, jax.Array]:
    """Log penalties round the eigenvalues of X'X, and round the optimum for a random theta."""
    n, spectrum = problem.n, problem.population.spectrum
    signal = scales.signal_norm**2 * problem.population.energy.sum()
    guess = len(spectrum) * scales.noise_std**2 / signal
    spectrum = jnp.where(spectrum.sum() == 0, 1, spectrum)
    least = jnp.min(spectrum, where=spectrum > 0, initial=jnp.inf)
    low = jnp.maximum(least, saddle(n + 0.5, jnp.zeros_like(n), spectrum).kappa) / 2
    high = n * spectrum.max() + spectrum.sum()
    guess = jnp.where((guess > 0) & (guess < jnp.inf), guess, low)
    return jnp.log(jnp.minimum(low, guess)), jnp.log(jnp.maximum(high, guess))


def _search(at: Callable[[jax.Array], _Point], low: jax.Array, high: jax.Array) -> jax.Array:
    """The two best log penalties: -inf or +inf at an end, and NaN if a risk was."""
    eps = jnp.finfo(low.dtype).eps
    tolerance = eps**0.6
    both = partial(jnp.full, 2, dtype=low.dtype)

    def step(walk: _Walk) -> _Walk:
        point = at(walk.y)
        ends = walk.y >= high + _OUTER_REACH
        noted = _noting(walk.best, walk.last, point)
        # A risk that still falls at the end of the grid is least at +inf.
        beyond = _Point(both(jnp.inf), point.risk, both(0))
        # Out there the slope can be all rounding, and so can a minimum that gains nothing.
        flat = (noted.rising.y > high) & (point.risk <= noted.risk * (1 + 64 * eps))
        at_end = select(flat, _Best(point, beyond, point.risk), _noting(noted, point, beyond))
        noted = select(ends, at_end, noted)
        best = select(walk.closing, _narrowed(walk.best, walk.last, point), noted)
        best = best._replace(risk=spoiled_by(best.risk, point.risk + point.slope))

        stride = 1 + jnp.maximum(jnp.maximum((low - walk.y - 1) / 2, walk.y - high), 0)
        closing, following = walk.closing | ends, _crossing(best)[jnp.argmax(is_open(best))]
        return _Walk(
            walk.steps + 1, jnp.where(closing, following, walk.y + stride), closing, point, best
        )

    def is_open(best: _Best) -> jax.Array:
        width = best.rising.y - best.falling.y
        wide = jnp.isfinite(width) & (width > tolerance * (1 + abs(best.rising.y)))
        return jnp.logical_and(wide, best.rising.slope > 0)

    def goes_on(walk: _Walk) -> jax.Array:
        sound = (walk.steps < _MOST_STEPS) & ~jnp.isnan(walk.best.risk).any()
        return sound & (~walk.closing | is_open(walk.best).any())

    # The risk counts as falling into the grid, so that one which rises from there is least at 0.
    before = _Point(both(-jnp.inf), both(jnp.inf), both(-1))
    start = _Walk(
        jnp.array(0),
        low - _OUTER_REACH,
        jnp.array(False),
        before,
        _Best(before, before, both(jnp.inf)),
    )
    walk = lax.while_loop(goes_on, step, start)
    falling, rising, risk = walk.best
    y = jnp.where(falling.y == -jnp.inf, -jnp.inf, _crossing(walk.best))
    y = jnp.where(rising.y == jnp.inf, jnp.inf, y)
    return jnp.where(jnp.isnan(risk).any() | (walk.steps == _MOST_STEPS), jnp.nan, y)


def _noting(best: _Best, left: _Point, right: _Point) -> _Best:
    """With the minimum between two neighbours of the grid, if there is one and it is lower."""
    dip = _Best(left, right, right.risk)
    # The slope is close to a straight line, so the risk to a parabola.
    gain = left.slope * (_secant(dip) - left.y) / 2
    risk = jnp.where(jnp.isfinite(gain), jnp.minimum(left.risk + gain, right.risk), right.risk)
    lower = (left.slope < 0) & (right.slope >= 0) & (risk < best.risk)
    return select(lower, dip._replace(risk=risk), best)


def _narrowed(best: _Best, last: _Point, point: _Point) -> _Best:
    """The Illinois rule: an end that stays twice running counts for half, so both ends close in."""
    inside = (best.falling.y <= point.y) & (point.y <= best.rising.y)
    inside &= jnp.isfinite(best.rising.y - best.falling.y)
    falls = point.slope < 0
    stays = select(falls, best.rising, best.falling)
    again = last.y == jnp.where(falls, best.falling.y, best.rising.y)
    stays = stays._replace(slope=jnp.where(again, stays.slope / 2, stays.slope))
    narrowed = _Best(select(falls, point, stays), select(falls, stays, point), best.risk)
    return select(inside, narrowed, best)


def _secant(best: _Best) -> jax.Array:
    falling, rising, _ = best
    return falling.y + (rising.y - falling.y) * falling.slope / (falling.slope - rising.slope)


def _crossing(best: _Best) -> jax.Array:
    """Where the slope is likely to be 0. Over a wide gap it is far from a straight line."""
    wide = (best.rising.y - best.falling.y > 1.5) & (best.rising.slope > 0)
    return jnp.where(wide, (best.rising.y + best.falling.y) / 2, _secant(best))
