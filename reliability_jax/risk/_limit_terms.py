"""The terms of the risk in the large-size limit. The manual's Methods page derives them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from reliability_jax._numerics.extended import product, quotient
from reliability_jax._numerics.fusions import sum_of
from reliability_jax.risk._equivalent import Problem, equivalent
from reliability_jax.risk._population import (
    Population,
    moment_diagonal,
    relation_bias,
    times_moment,
)
from reliability_jax.risk._result import Parts, Relation, Terms


class Member:
    """One of the fits that are averaged, to `problem.rows` of the n rows."""

    def __init__(self, population: Population, problem: Problem, n: jax.Array) -> None:
        self.population, self.problem = population, problem
        s, self.energy = population.spectrum, population.energy
        self.kappa, self.spare_rows, self.spare_features = equivalent(problem)
        self.gains, self.spread = problem.gains(self.kappa), problem.spread(self.kappa)
        self.learned, self.missed = s * self.gains, jnp.where(s > 0, self.kappa * self.gains, 1)
        self.fitted = sum_of(self.energy * self.learned**2)
        # Signal that the fit misses acts on it like label noise.
        self.missed_noise = sum_of(self.energy * s * self.missed**2)
        self.left_out = n - problem.rows
        self.freedom = self.left_out + self.spare_rows + self.spread

    def shared(self) -> Parts:
        """What is left in the average of endless members."""
        isotropic, familiar, shifted = self._for_each_moment(self._shared_terms)
        fitted = self.fitted + product(self.missed_noise, isotropic.variance)
        return Parts(fitted, isotropic, familiar, shifted, self._relation())

    def own(self) -> Parts:
        """What a member's own rows and projection add to that."""
        isotropic, familiar, shifted = self._for_each_moment(self._own_terms)
        return Parts(isotropic.bias, isotropic, familiar, shifted)

    def _for_each_moment(
        self, terms: Callable[[jax.Array], Terms]
    ) -> tuple[Terms, Terms, Terms | None]:
        s, _, ood_cov, _ = self.population
        return terms(jnp.ones((), s.dtype)), terms(s), None if ood_cov is None else terms(ood_cov)

    def _trace(self, moment: jax.Array, diagonal: jax.Array) -> jax.Array:
        """tr(C diag(diagonal))."""
        return self.problem.copies * sum_of(moment_diagonal(moment, len(diagonal)) * diagonal)

    def _shared_terms(self, moment: jax.Array) -> Terms:
        s, theta, _, _ = self.population
        variance = quotient(self._trace(moment, self.learned * self.gains), self.freedom)
        if theta is None:
            direct = sum_of(moment_diagonal(moment, len(s)) * self.energy * self.missed**2)
        else:
            direct = sum_of(self.missed * theta * times_moment(self.missed * theta, moment))
        spanned = quotient(self._trace(moment, self.gains), self.spare_rows)
        unspanned = quotient(self._trace(moment, s == 0), self.kappa * self.spare_rows)
        return Terms(direct + product(self.missed_noise, variance), variance, spanned + unspanned)

    def _own_terms(self, moment: jax.Array) -> Terms:
        zero = jnp.zeros_like(self.kappa)
        if self.spare_features is None:
            overlap, scatter, own_freedom = zero, zero, self.spare_rows + self.spread
        else:
            room = self.spare_features + self.spread
            overlap = quotient(self.spread, room)
            scatter = quotient(self._trace(moment, self.missed**2), room)
            # spare_rows + spread - spread^2 / room, in a form that does not cancel at the peak.
            own_freedom = self.spare_rows + overlap * self.spare_features
        # A member's variance is the sum of these two; the members share part of the first.
        by_rows = quotient(self._trace(moment, self.learned * self.gains), own_freedom)
        by_projection = product(self.problem.slope(self.kappa), _over(scatter, own_freedom))
        unshared = quotient(self.left_out + overlap * self.spread, self.freedom)
        variance = product(unshared, by_rows) + by_projection
        # The projection scatters the fitted signal, and what it scatters acts like noise too.
        scatter += product(self.kappa * overlap, by_rows + by_projection)
        bias = product(self.missed_noise, variance) + product(self.fitted, scatter)
        return Terms(bias, variance, zero)

    def _relation(self) -> Relation | None:
        s, theta, ood_cov, ood_theta = self.population
        if theta is None or ood_theta is None:
            return None
        moments = jnp.ones((), s.dtype), s if ood_cov is None else ood_cov
        change, missed = ood_theta - theta, self.missed * theta
        return Relation(*(relation_bias(change, missed, moment) for moment in moments))


def _over(term: jax.Array, denominator: jax.Array) -> jax.Array:
    """`quotient` for a numerator that may be +inf."""
    is_infinite = term == jnp.inf
    return jnp.where(is_infinite, term, quotient(jnp.where(is_infinite, 0, term), denominator))
