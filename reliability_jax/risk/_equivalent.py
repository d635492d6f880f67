"""The penalty kappa under which a fit to infinite data acts like the given one.

With k rows, p random features and the degrees of freedom f = sum s / (s + kappa), it solves

    kappa (k - f) (1 - f / p) = ridge

where the last factor is 1 without features. The root is the largest one. As the ridge falls below
0 that root meets another and both vanish, which is where the limit ends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.extended import quotient, safe_sqrt
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.roots import first_reaching, implicit_root
from reliability_jax._numerics.typed import jit


class Problem(NamedTuple):
    """One fit. Only the spectrum is a vector."""

    spectrum: jax.Array
    d: jax.Array
    rows: jax.Array
    features: jax.Array | None
    ridge: jax.Array

    @property
    def copies(self) -> jax.Array:
        """How many eigenvalues each entry of the spectrum stands for."""
        return self.d / len(self.spectrum)

    @property
    def fewer(self) -> jax.Array:
        """The lesser of the rows and the features."""
        if self.features is None:
            return self.rows
        return jnp.where(self.rows <= self.features, self.rows, self.features)

    @property
    def is_determined(self) -> jax.Array:
        """Whether there are rows and features enough to learn every direction."""
        return self.copies * jnp.sum(self.spectrum > 0) <= self.fewer

    def gains(self, kappa: jax.Array) -> jax.Array:
        """1 / (s + kappa), and 0 where s is."""
        s = self.spectrum
        return jnp.where(s == 0, 0, 1 / jnp.where(s == 0, 1, s + kappa))

    def slack(self, kappa: jax.Array) -> jax.Array:
        """fewer - f, with the terms of f near 1 counted apart so that nothing cancels."""
        large = self.spectrum > jnp.maximum(kappa, 0)
        rest = sum_of(jnp.where(large, kappa, -self.spectrum) * self.gains(kappa))
        return self.fewer - self.copies * large.sum() + self.copies * rest

    def spread(self, kappa: jax.Array) -> jax.Array:
        """kappa sum s / (s + kappa)^2, which is kappa times the slope of the slack."""
        gains = self.gains(kappa)
        return self.copies * sum_of((kappa * gains) * (self.spectrum * gains))

    def slope(self, kappa: jax.Array) -> jax.Array:
        """sum s / (s + kappa)^2."""
        gains = self.gains(kappa)
        return self.copies * sum_of(self.spectrum * gains * gains)


class Equivalent(NamedTuple):
    """The root, and what the fit leaves unused there. Each is NaN past the end of the limit."""

    kappa: jax.Array
    spare_rows: jax.Array  # k - f
    spare_features: jax.Array | None  # p - f


def equivalent(problem: Problem) -> Equivalent:
    """Solve for kappa, which differentiates implicitly."""
    root = _descend(lax.stop_gradient(problem))

    def residual(kappa: jax.Array) -> jax.Array:
        return kappa * problem.slack(kappa) - _felt_ridge(problem, kappa)

    # A product, not a selection, so that the gradient is NaN too.
    kappa = implicit_root(residual, root) * jnp.where(jnp.isnan(root), jnp.nan, 1)
    # At the root the two forms are equal; each is exact where the other is 0 / 0 or cancels.
    slack = jnp.where(
        problem.is_determined, problem.slack(kappa), quotient(_felt_ridge(problem, kappa), kappa)
    )
    if problem.features is None:
        return Equivalent(kappa, slack, None)
    return Equivalent(
        kappa, slack + (problem.rows - problem.fewer), slack + (problem.features - problem.fewer)
    )


def has_limit(problem: Problem) -> jax.Array:
    """Whether kappa exists."""
    return ~jnp.isnan(_descend(problem))


@jit
def least_ridge(problem: Problem) -> jax.Array:
    """Where the limit ends, for a problem whose ridge is below that."""
    return first_reaching(
        lambda ridge: has_limit(problem._replace(ridge=ridge)),
        problem.ridge,
        jnp.zeros_like(problem.ridge),
    )


class _Projected(NamedTuple):
    """With features, the equation is kappa slack (gap + slack / more) = ridge."""

    more: jax.Array  # the greater of the rows and the features
    gap: jax.Array  # 1 - fewer / more
    ridge: jax.Array  # the fit's, times features / more

    @classmethod
    def of(cls, problem: Problem, features: jax.Array) -> "_Projected":
        more = jnp.where(problem.rows <= features, features, problem.rows)
        return cls(more, (more - problem.fewer) / more, problem.ridge * (features / more))

    def radical(self, kappa: jax.Array) -> jax.Array:
        """gap + 2 slack / more, with the slack solved from the equation, for kappa > 0."""
        return safe_sqrt(self.gap**2 + 4 * self.ridge / self.more / jnp.where(kappa > 0, kappa, 1))


def _felt_ridge(problem: Problem, kappa: jax.Array) -> jax.Array:
    """What kappa times the slack equals at the root: a projection adds to the ridge."""
    if problem.features is None:
        return problem.ridge
    projected = _Projected.of(problem, problem.features)
    direct = projected.gap + problem.slack(kappa) / projected.more
    solved = (projected.gap + projected.radical(kappa)) / 2
    return quotient(projected.ridge, jnp.where(problem.is_determined, direct, solved))


class _Descent(NamedTuple):
    kappa: jax.Array
    next_kappa: jax.Array


def _descend(problem: Problem) -> jax.Array:
    """The equation is made convex, so from above Newton's method falls to the root and stops."""
    s, ridge = problem.spectrum, problem.ridge
    pole = -jnp.min(s, where=s > 0, initial=jnp.inf)

    def newton(kappa: jax.Array) -> jax.Array:
        slack, spread = problem.slack(kappa), problem.spread(kappa)
        height, tilt = _tangent_of_felt_ridge(problem, kappa, slack)
        slope = slack + spread - tilt
        # Beyond the bottom of the curve no root is left.
        is_past = (ridge < 0) & ~((slope > 0) & (kappa > pole))
        return jnp.where(is_past, jnp.nan, (height + kappa * spread) / slope)

    trace = problem.copies * s.sum()
    above = (jnp.maximum(ridge, 0) + trace) / problem.rows
    if problem.features is not None:
        above += trace / problem.features
    start = jnp.where((ridge <= 0) & problem.is_determined, 0 * above, above)
    kappa, next_kappa = lax.while_loop(
        lambda now: now.next_kappa < now.kappa,
        lambda now: _Descent(now.next_kappa, newton(now.next_kappa)),
        _Descent(2 * start + 1, start),  # as if a step had led to the start
    )
    return jnp.where((ridge != 0) & jnp.isnan(next_kappa), jnp.nan, kappa)


def _tangent_of_felt_ridge(
    problem: Problem, kappa: jax.Array, slack: jax.Array
) -> tuple[jax.Array, jax.Array | float]:
    """Its height at 0 and its slope, in whichever form is concave in kappa; NaN past the end."""
    if problem.features is None:
        return problem.ridge, 0.0
    projected = _Projected.of(problem, problem.features)
    more, gap, ridge = projected

    # Above ridge 0: kappa times the slack that solves the equation.
    radical = projected.radical(kappa)
    solved_slack = 2 * ridge / kappa / (gap + radical)
    height_above, tilt_above = ridge / radical, solved_slack**2 / more / radical

    # Below it: ridge / (gap + slack / more).
    factor = gap + slack / more
    tilt_below = -ridge / factor * problem.slope(kappa) / more / factor
    is_sound = (factor > 0) & ((kappa <= 0) | (radical > 0))
    height_below = jnp.where(is_sound, ridge / factor - kappa * tilt_below, jnp.nan)

    def by_sign(above: jax.Array, below: jax.Array) -> jax.Array:
        return jnp.where(ridge > 0, above, jnp.where(ridge < 0, below, 0))

    return by_sign(height_above, height_below), by_sign(tilt_above, tilt_below)
