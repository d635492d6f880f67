"""The exact mean risk for any covariance: which integral a cell takes, and its terms."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, whole_numbers
from reliability_jax._numerics.extended import product, quotient, spoiled_by
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.maps import largest_in_batch
from reliability_jax._numerics.memory import for_device, on_cpu
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import jit, map_leaves
from reliability_jax.risk import _determinants, _one_row
from reliability_jax.risk._cells import over_cells
from reliability_jax.risk._means import BLOCK, Means, Signal
from reliability_jax.risk._population import (
    Population,
    Vectors,
    checked_population,
    moment_diagonal,
    relation_bias,
)
from reliability_jax.risk._result import Parts, Relation, Risk, Scales, Terms, assemble
from reliability_jax.risk._sizes import MAX_SIZE

T = TypeVar("T")

_CPU_FEATURES, _FEATURES = 2**9, 2**16  # of all the cells that are worked on at once


@pytree
class Problem:
    """The checked sizes and population."""

    n: jax.Array  # as floats, with the axes of d too
    population: Population
    # Whether n may be 1. That integral is compiled only if so.
    one_row: bool = static()


def checked_problem(
    n: Numbers, d: Numbers, vectors: Vectors, scales: Scales, **shapes: checks.Shape
) -> Problem:
    """Check them, and that they broadcast with the scales and the other named shapes."""
    dtype = scales.noise_std.dtype
    rows = checks.checked("n", n, whole_numbers(MAX_SIZE), dtype)
    columns = checks.checked("d", d, whole_numbers(MAX_SIZE), dtype)
    if 0 in (shape := scales.shape_with(n=rows.shape, d=columns.shape, **shapes)):
        raise InputError(f"the grid is empty: its shape is {shape}")
    columns, population = checked_population(columns, *vectors)
    one_row = checks.is_traced(rows) or bool((np.asarray(rows) == 1).any())
    return Problem(spoiled_by(*jnp.broadcast_arrays(rows, columns)), population, one_row)


def warn_of_nan(result: jax.Array) -> None:
    """Concrete arguments were checked, so a NaN can only be a cell that was not resolved."""
    if not checks.is_traced(result) and (count := np.isnan(result).sum()):
        remedy = "float64, " if result.dtype == np.float32 else ""
        warnings.warn(
            f"{count} of {result.size} cells are NaN, since their integrals span more than "
            f"{result.dtype} can resolve. Use {remedy}a larger ridge or a narrower spectrum.",
            RuntimeWarning,
            stacklevel=3,
        )


def map_cells(fn: Callable[..., T], problem: Problem, *values: jax.Array) -> T:
    """`fn(problem, *values)` for each scalar n and scalar values of the broadcast shape."""
    # A CPU does best with one long spectrum at a time, and an accelerator with many.
    features = _CPU_FEATURES if on_cpu() else for_device(_FEATURES)
    size = features // max(len(problem.population.spectrum), BLOCK)
    return over_cells(
        lambda n, *own: fn(replace(problem, n=n), *own), problem.n, *values, size=size
    )


@jit
def mean_risk(problem: Problem, ridge: jax.Array, scales: Scales) -> Risk:
    """Over the broadcast shape. The scales only weigh the terms, so they cost no integrals."""
    # Derivatives then keep nothing of the length d for each cell.
    return assemble(scales, *map_cells(jax.checkpoint(cell_parts), problem, ridge))


def cell_parts(problem: Problem, ridge: jax.Array) -> Parts:
    """The terms for one n and one ridge. They are NaN if the quadrature cannot resolve them."""
    n, (spectrum, theta, ood_cov, _) = problem.n, problem.population
    couplings = None
    if theta is not None and ood_cov is not None and ood_cov.ndim == 2:
        couplings = jnp.outer(theta, theta) * (ood_cov - jnp.diag(jnp.diagonal(ood_cov)))
    rank = jnp.sum(spectrum > 0, dtype=n.dtype)
    infinite = (ridge == 0) & (abs(rank - n) <= 1) & (rank > 0)
    # With no penalty, rows beyond the rank change the variance by a factor, and nothing else.
    rows = jnp.where((ridge == 0) & (rank <= n), jnp.maximum(n, rank + 2), n)
    signal = Signal(problem.population.energy, couplings)
    means = _means(replace(problem, n=rows), ridge, signal, infinite)

    tolerance = 1e-8 if jnp.finfo(n.dtype).bits == 64 else 1e-4
    sums = sum(part.sum() for part in lax.stop_gradient(means))
    resolved = (means.misfit <= tolerance) & jnp.isfinite(sums + n + ridge)
    # A product, not a selection, so that the gradient is NaN too.
    factor = jnp.where(resolved, 1, jnp.nan).astype(n.dtype)
    means = map_leaves(lambda part: part * factor, means)
    return _parts(problem.population, means, ridge, infinite)


def _means(problem: Problem, ridge: jax.Array, signal: Signal, infinite: jax.Array) -> Means:
    n, spectrum = problem.n, problem.population.spectrum
    if not problem.one_row:
        return _determinants.means(n, ridge, spectrum, signal, infinite)
    # Each integral gets a harmless ridge for the other's cells, so that no slope turns NaN.
    single, harmless = n == 1, 1 + spectrum.sum()
    several = _determinants.means(
        jnp.maximum(n, 2), jnp.where(single, harmless, ridge), spectrum, signal, infinite
    )

    def with_one_row() -> Means:
        own = _one_row.means(jnp.where(single, ridge, harmless), spectrum, signal, infinite)
        return map_leaves(partial(jnp.where, single), own, several)

    return cast(Means, lax.cond(largest_in_batch(single), with_one_row, lambda: several))


def _parts(population: Population, means: Means, ridge: jax.Array, infinite: jax.Array) -> Parts:
    spectrum, theta, ood_cov, ood_theta = population

    def variance_for(diagonal: jax.Array) -> jax.Array:
        finite = sum_of(diagonal * means.variance)
        return product(finite, jnp.where(infinite, jnp.inf, 1).astype(finite.dtype))

    def terms_for(diagonal: jax.Array) -> Terms:
        spanned = quotient(sum_of(diagonal * means.uncertainty), means.divisor)
        unspanned = quotient(jnp.sum(jnp.where(spectrum + ridge == 0, diagonal, 0)), ridge)
        uncertainty = jnp.where(infinite & (spanned > 0), jnp.inf, spanned) + unspanned
        return Terms(sum_of(diagonal * means.bias), variance_for(diagonal), uncertainty)

    one = jnp.ones_like(ridge)
    parts = Parts(means.fitted, terms_for(one), terms_for(spectrum))
    if ood_cov is not None:
        diagonal = moment_diagonal(ood_cov, len(spectrum))
        shifted = terms_for(diagonal)
        # Both variances may be infinite, and their difference still have a sign.
        rise = diagonal - spectrum
        rises, falls = jnp.where(rise > 0, rise, 0), jnp.where(rise > 0, 0, -rise)
        parts = parts._replace(
            shifted=shifted._replace(bias=shifted.bias + means.coupled_bias),
            added_variance=variance_for(rises) - variance_for(falls),
        )
    if theta is not None and ood_theta is not None:
        added = partial(relation_bias, ood_theta - theta, means.missed * theta)
        moment = spectrum if ood_cov is None else ood_cov
        parts = parts._replace(relation=Relation(added(one), added(moment)))
    return parts
