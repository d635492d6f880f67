"""The large-size limit of the risk, by deterministic equivalents."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import product
from reliability_jax._numerics.memory import for_device
from reliability_jax._numerics.typed import jit, map_leaves
from reliability_jax.risk._cells import over_cells
from reliability_jax.risk._equivalent import Problem, has_limit, least_ridge
from reliability_jax.risk._limit_terms import Member
from reliability_jax.risk._population import Population, checked_population
from reliability_jax.risk._result import Parts, Risk, Scales, assemble, checked_setting

T = TypeVar("T")

_WORKING_NUMBERS = 2**20
_AT_LEAST_ONE = checks.Domain("at least 1", lambda x: x >= 1)


class _Cells(NamedTuple):
    """The arguments that shape the fit. They broadcast."""

    n: jax.Array
    d: jax.Array
    ridge: jax.Array
    features: jax.Array | None
    members: jax.Array | None
    subsample: jax.Array | None

    def problem(self, spectrum: jax.Array) -> Problem:
        rows = self.n if self.subsample is None else self.subsample
        return Problem(spectrum, self.d, rows, self.features, self.ridge)


def asymptotic(
    n: Numbers,
    d: Numbers,
    ridge: Numbers,
    *,
    noise_std: Numbers,
    input_noise_std: Numbers = 0.0,
    covariate_shift_std: Numbers = 0.0,
    signal_norm: Numbers = 1.0,
    spectrum: Numbers | None = None,
    theta: Numbers | None = None,
    ood_cov: Numbers | None = None,
    ood_theta: Numbers | None = None,
    features: Numbers | None = None,
    members: Numbers = 1,
    subsample: Numbers | None = None,
) -> Risk:
    """The risk as n and d grow together, for inputs with covariance diag(spectrum).

    The fit acts like one to infinite data with the penalty kappa, which solves

        kappa (n - sum s / (s + kappa)) = ridge

    over the eigenvalues s. With D = n - sum s^2 / (s + kappa)^2:

        id_risk = (n kappa^2 sum s theta^2 / (s + kappa)^2 + noise_std^2 (n - D)) / D

    The error against `expected` falls as 1 / n, away from the peak at d = n and ridge 0. Every
    argument may be traced, and kappa differentiates implicitly. See Hastie, Montanari, Rosset and
    Tibshirani (2019), arXiv:1903.08560, and for random features Bach (2023), arXiv:2303.01372.
    The manual's Methods page has the formulas for features and for averaged fits.

    Args:
        n, d: Positive numbers, which need not be whole. With a vector argument, d is its length.
        ridge: The penalty of each fit. It may be negative, down to minus the least nonzero
            eigenvalue of the fit's Gram matrix, where the limit ends. Below that, a concrete call
            raises an error that names the bound, and a traced one gives NaN. As at ridge 0, the
            predictive variance is then +inf if test inputs leave the span of the fit's rows.
        noise_std, input_noise_std, covariate_shift_std: As in `expected`.
        signal_norm: |theta|, or a factor on `theta` and `ood_theta` if they are given.
        spectrum: The eigenvalues, `(d,)`; all 1 by default. Zeros are allowed.
        theta: The true coefficients in the eigenbasis, `(d,)`. By default the risk is averaged over
            the directions of theta.
        ood_cov: The test inputs' second moment under true covariate shift, in the eigenbasis: a
            scalar, `(d,)` or `(d, d)`. It defaults to diag(spectrum).
        ood_theta: The true coefficients at test time, `(d,)`. It needs `theta`, its default.
        features: Fit the weights of this many linear random features x'P, where P has independent
            N(0, 1 / features) entries, so that very many features give the plain fit. The risk is
            averaged over P too, whose randomness counts as bias.
        members: Average this many fits, each with its own P and its own rows; `inf` is allowed.
            The predictive variance is that of their mixture: the mean of their own, plus the
            variance of their predictions.
        subsample: The rows in each fit, drawn from the n without replacement. By default, all.

    Returns:
        A `Risk` whose fields have the shape that all but the four vector arguments broadcast to.

    Example:
        >>> power_law = jnp.arange(1.0, 1001.0) ** -1.5
        >>> rj.risk.asymptotic([100, 400], 1000, 0.1, noise_std=0.5, spectrum=power_law).id_risk
        Array([0.1079, 0.0961], dtype=float32)
        >>> rj.risk.asymptotic(100, 200, 0, noise_std=0.5, features=90, members=[1, 10]).id_risk
        Array([7.75  , 1.3857], dtype=float32)
    """
    given = Scales.among(locals())
    vectors = spectrum, theta, ood_cov, ood_theta
    dtype = checks.float_dtype(ridge, *vectors, *given.values())
    is_single = isinstance(members, int) and members == 1
    cells = _Cells(
        checked_setting("n", n, dtype),
        checked_setting("d", d, dtype),
        checks.checked("ridge", ridge, checks.FINITE, dtype),
        None if features is None else checks.checked("features", features, checks.POSITIVE, dtype),
        None if is_single else checks.checked("members", members, _AT_LEAST_ONE, dtype),
        None
        if subsample is None
        else checks.checked("subsample", subsample, checks.POSITIVE, dtype),
    )
    scales = Scales.checked(given, dtype)
    scales.shape_with(**{k: v.shape for k, v in cells._asdict().items() if v is not None})
    d, population = checked_population(cells.d, *vectors)
    cells = cells._replace(d=d, subsample=_checked_subsample(cells.subsample, cells.n))
    _require_limit(cells, population.spectrum)
    return _asymptotic(cells, scales, population)


def _checked_subsample(subsample: jax.Array | None, n: jax.Array) -> jax.Array | None:
    if subsample is None:
        return None
    if checks.is_traced(subsample, n):
        return subsample * jnp.where(subsample <= n, 1, jnp.nan).astype(n.dtype)
    rows, most = np.broadcast_arrays(subsample, n)
    checks.require("subsample", rows, checks.Domain("at most n", lambda x: x <= most))
    return subsample


def _require_limit(cells: _Cells, spectrum: jax.Array) -> None:
    """Refuse a ridge past the end of the limit, if all that decides where that is is concrete."""
    if checks.is_traced(cells.ridge) or not (np.asarray(cells.ridge) < 0).any():
        return
    problem = cells.problem(spectrum)
    if checks.is_traced(problem):
        return
    cells = _Cells(problem.rows, cells.d, cells.ridge, cells.features, None, None)
    with jax.ensure_compile_time_eval():
        inside = np.asarray(_have_limits(cells, spectrum))
        if inside.all():
            return
        index = np.unravel_index(np.argmin(inside), inside.shape)
        cell = map_leaves(lambda x: np.broadcast_to(x, inside.shape)[index], cells)
        least = float(least_ridge(cell.problem(spectrum)))
    bound = f"above {least:.6g}" if least else "at least 0"
    place = f" at index {[int(i) for i in index]}" if index else ""
    raise InputError(
        f"ridge must be {bound}, where the limit ends for these sizes and this spectrum, "
        f"but is {cell.ridge!s}{place}"
    )


@jit
def _have_limits(cells: _Cells, spectrum: jax.Array) -> jax.Array:
    return _map_cells(lambda cell: has_limit(cell.problem(spectrum)), cells, len(spectrum))


def _map_cells(fn: Callable[[_Cells], T], cells: _Cells, length: int) -> T:
    return over_cells(fn, cells, size=for_device(_WORKING_NUMBERS) // length)


@jit
def _asymptotic(cells: _Cells, scales: Scales, population: Population) -> Risk:
    def parts(cell: _Cells) -> tuple[Parts, Parts | None]:
        member = Member(population, cell.problem(population.spectrum), cell.n)
        is_plain = cells.features is None and cells.subsample is None and cells.members is None
        return member.shared(), None if is_plain else member.own()

    # The count of members only weighs the parts, so all counts share one solution.
    shared, own = _map_cells(parts, cells._replace(members=None), len(population.spectrum))
    if own is None:
        return assemble(scales, *shared)
    if cells.members is None:
        return assemble(scales, *_add(shared, own))
    share = 1 / cells.members
    risk = assemble(scales, *_add(shared, _weighed(share, own)))
    # What averaging takes from the risk is the variance of the members' predictions.
    saved = assemble(scales, *_weighed(1 - share, own))
    return replace(
        risk,
        id_predictive_variance=risk.id_predictive_variance + saved.id_risk,
        ood_predictive_variance=risk.ood_predictive_variance + saved.ood_risk,
    )


def _weighed(weight: jax.Array, parts: Parts) -> Parts:
    return map_leaves(lambda part: product(weight, part), parts)


def _add(shared: Parts, own: Parts) -> Parts:
    total = map_leaves(
        lambda *pair: sum(jnp.broadcast_arrays(*pair)), shared._replace(relation=None), own
    )
    return total._replace(relation=shared.relation)
