"""Risk over a grid of sizes and penalties, for Gaussian designs with any covariance."""

from __future__ import annotations

import dataclasses
import math
from os import PathLike
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from reliability_jax import risk
from reliability_jax._inputs.spectra import Spectrum, checked_sources
from reliability_jax._numerics.checks import Numbers, checked_count, float_dtype
from reliability_jax._numerics.extended import product
from reliability_jax._numerics.risk_grid import checked_axes
from reliability_jax._numerics.risk_settings import GAUSSIAN_AXES
from reliability_jax._numerics.typed import jit, map_leaves, vmap
from reliability_jax._text import argument
from reliability_jax.studies._risk import limits
from reliability_jax.studies._risk.covariance import Covariance, Features
from reliability_jax.studies._risk.designs import Measure, check_simulation, simulated
from reliability_jax.studies._risk.limits import check_limit
from reliability_jax.studies._risk.means import Array, check_range, exact_fields, labelled
from reliability_jax.studies._risk.optima import best_ridge, scanned_ridges
from reliability_jax.studies._risk.parts import Axes
from reliability_jax.studies._risk.sizes import chosen_sizes, padded_widths
from reliability_jax.studies._threads import background

# Of d to n: dense near the peak, with 1 among them.
_RATIOS = [0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1]
_RATIOS += [1.05, 1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3, 3.5, 4]
_SEARCH = 30  # what the two best ridges cost, in penalties
_MAX_WORK = 500_000_000
_HEAVY_TAILS = 3  # within this of n, the rank gives minimum-norm risks an infinite variance
_LARGEST_RIDGE = 1e30


def spectrum_risk(
    key: jax.Array,
    spectrum: Spectrum,
    *,
    signal_decay: float = 0.0,
    ood_spectrum: Spectrum | None = None,
    n: Numbers | None = None,
    d: Numbers | None = None,
    ridge: Numbers = limits.DEFAULT_RIDGES,
    noise_std: Numbers = 0.5,
    input_noise_std: Numbers = 0.5,
    covariate_shift_std: Numbers = 0.0,
    signal_norm: Numbers = 1.0,
    trials: int = 20,
    store: str | PathLike[str] | None = None,
    check_fingerprint: bool = True,
    progress: bool | None = None,
) -> xr.Dataset:
    """As `gaussian_risk`, for inputs with any covariance: exact, in the limit, and simulated.

    At each d the inputs are the d leading eigenvectors, and all of the signal lies along them.

    Args:
        key: A random key.
        spectrum: A number a, for the eigenvalues i^-a; the eigenvalues, as a vector or a DataFrame
            of one column; or a DataFrame whose numeric columns give the covariance.
        signal_decay: The coefficient of eigenvector i is in proportion to i^-this.
        ood_spectrum: The variances of shifted inputs along the same eigenvectors: an exponent, or
            one for each eigenvalue. Beside a table it is a table with the same columns, whose mean
            squares about the first one's mean are taken along the first one's eigenvectors. The
            risk is then the mean over the signs of the coefficients.
        n: Training rows; 100 by default. If neither size is given and there are at most 100
            eigenvalues, d is their number, and n takes 24 values up to four times that.
        d: Features. The default is 24 values up to four times the largest n, and each n; with
            given eigenvalues it ends at their number.
        ridge, noise_std, input_noise_std, covariate_shift_std, signal_norm: As in `gaussian_risk`.
        trials: Designs to draw for each size; 0 draws none.
        store, check_fingerprint, progress: As in `rj.sweep.grid`. A store grows by more trials, and
            by new values of any axis. It refuses another spectrum.

    Returns:
        The results of `gaussian_risk`, but in place of its quantiles the mean of both risks over
        the designs, `*_simulated`, and its `*_standard_error`. The attribute `notes` says how the
        spectra were understood, and which cells are NaN.

    Example:
        >>> result = rj.studies.spectrum_risk(jax.random.key(0), 1, n=20, d=40, ridge=1, trials=0)
        >>> print(f"{result['id_risk'].item():.2f} {result['best_id_ridge'].item():.1f}")
        0.13 10.0
    """
    given = {name: value for name, value in locals().items() if name in GAUSSIAN_AXES}
    widths = None if d is None else checked_axes(GAUSSIAN_AXES, d=d)["d"]
    covariance = Covariance.of(*checked_sources(spectrum, ood_spectrum, widths), signal_decay)
    sizes = chosen_sizes(n, d, covariance.length, _RATIOS)
    given |= {"n": sizes.n, "d": sizes.d}
    coords = checked_axes(GAUSSIAN_AXES, **{name: given[name] for name in GAUSSIAN_AXES})
    _check_limits(coords)
    check_simulation(coords, checked_count("trials", trials, least=0))
    vectors = covariance.vectors(int(sizes.d.max()))
    check_range(coords)

    options = {"check_fingerprint": check_fingerprint, "progress": progress}
    with background(1) as start:
        jobs = [
            start(_at_one_d, coords, vectors[:, :width], size, not covariance.signal_decay)
            for size, width in zip(sizes.d, padded_widths(sizes.d), strict=True)
        ]
        points, notes = simulated(key, _RISKS, covariance, coords, trials, store, **options)
        by_d = [job.result() for job in jobs]
    means, best, limit = map_leaves(lambda *own: np.stack(own, axis=1), *by_d)
    fields = exact_fields(*map_leaves(lambda x: x.reshape(-1, *x.shape[2:]), (means, best, limit)))
    result = labelled(fields, coords).assign(points)

    rank = xr.DataArray(np.cumsum(vectors[0] > 0)[sizes.d - 1], dims="d")
    heavy = (result["ridge"] == 0) & (abs(rank - result["n"]) <= _HEAVY_TAILS)
    errors = [name for name in points if str(name).endswith("_standard_error")]
    mixed = _mixed_shift_notes(coords) if ood_spectrum is not None else []
    return result.assign({name: result[name].where(~heavy) for name in errors}).assign_attrs(
        **covariance.facts(),
        trials=trials,
        precision=float_dtype().name,
        notes=[*covariance.notes, *mixed, *sizes.notes, *_unresolved_notes(result), *notes],
    )


def _check_limits(coords: Axes) -> None:
    cells = math.prod(map(len, coords.values()))
    check_limit("the number of cells", cells, limits.MAX_CELLS, "use fewer values")
    penalties = len(coords["ridge"])
    for_a_d = cells // len(coords["d"]) // penalties * (penalties + _SEARCH)
    what = f"the sum of d x (penalties + {_SEARCH}) x the other settings"
    work = for_a_d * sum(padded_widths(coords["d"]))
    check_limit(what, work, _MAX_WORK, "use fewer or smaller values")


def _mixed_shift_notes(coords: Axes) -> list[str]:
    """Input noise is there by default, and can swamp the shift of a falling spectrum."""
    if not coords["input_noise_std"].all():
        return []
    alone = argument("input_noise_std", 0)
    return [f"Input noise is added on top of that shift. Give {alone} to see the shift alone."]


def _unresolved_notes(result: xr.Dataset) -> list[str]:
    blank = result[["id_risk", "best_id_ridge", "best_ood_ridge"]].isnull()
    cells, optima = blank["id_risk"], blank["best_id_ridge"] | blank["best_ood_ridge"]
    return [
        f"{int(lost.sum()):,} of {lost.size:,} {what} are blank: the quadrature could not resolve "
        f"them in {float_dtype().name}."
        for what, lost in (("exact means", cells), ("best ridges", optima))
        if lost.any()
    ]


def _at_one_d(
    coords: Axes, vectors: NDArray[Any], d: int, even_signal: bool
) -> tuple[risk.Risk, risk.OptimalRidge, tuple[jax.Array, jax.Array]]:
    """The exact means, the best ridges, and the limit of both risks. n has the first axis."""
    others, dtype = [name for name in coords if name not in ("n", "d")], vectors.dtype
    n, swept, *spread = np.ix_(coords["n"], *(coords[name].astype(dtype) for name in others))
    scales, rows = dict(zip(others[1:], spread, strict=True)), tuple(coords["n"].tolist())
    shape = np.broadcast_shapes(n.shape, *(scale.shape for scale in spread))

    def means_at(ridge: Numbers) -> risk.Risk:
        """One penalty for each cell, so that one program serves the sweep and the search."""
        penalties = np.broadcast_to(np.minimum(ridge, _LARGEST_RIDGE), shape).astype(dtype)
        means: risk.Risk = jax.device_get(_means(rows, vectors, d, penalties, scales))
        return means

    # For an even signal this is the ridge of the true prior, which no other beats in distribution.
    bayes = np.broadcast_to(d * (scales["noise_std"] / scales["signal_norm"]) ** 2, shape)
    ridges = scanned_ridges(vectors[0, :d], n, bayes)
    scan = [means_at(ridge) for ridge in ridges]

    def optimum(name: str) -> NDArray[Any]:
        risks = np.stack([getattr(means, name) for means in scan])
        return best_ridge(lambda ridge: getattr(means_at(ridge), name), ridges, risks)

    id_ridge = bayes if even_signal else optimum("id_risk")
    unshifted = all(np.array_equal(means.id_risk, means.ood_risk) for means in scan)
    best = id_ridge, id_ridge if unshifted else optimum("ood_risk")
    found = [means_at(ridge) for ridge in (*coords["ridge"], *best)]
    return (
        map_leaves(lambda *own: np.concatenate(own, axis=1), *found),
        risk.OptimalRidge(*cast(Any, best)),
        _limit(n, vectors, d, swept, scales),
    )


def _population(features: Features) -> dict[str, Any]:
    return {"d": len(features.spectrum), "spectrum": features.spectrum, "theta": features.theta}


@jit(static_argnums=0)
def _means(
    rows: tuple[int, ...], vectors: Array, d: int, ridge: Array, scales: dict[str, Any]
) -> risk.Risk:
    features, n = Features.first(vectors, d), np.reshape(rows, (-1, *[1] * (ridge.ndim - 1)))
    # Both shifts would reach the padding too, where the prior would add to the claimed variance.
    # So that is put together from the claims without them, for two test moments.
    shifts = "input_noise_std", "covariate_shift_std"
    on_and_off = {k: jnp.stack([v, 0 * v if k in shifts else v]) for k, v in scales.items()}
    arguments: dict[str, Any] = _population(features) | on_and_off

    def means_for(moment: jax.Array) -> risk.Risk:
        return risk.expected(n, ridge=ridge, ood_cov=moment, **arguments)

    four = vmap(means_for)(jnp.stack([features.ood_cov, features.used]))
    means = map_leaves(lambda field: field[0, 0], four)
    claimed, white = four.ood_predictive_variance[:, 1]
    moved = scales[shifts[0]] ** 2 + scales[shifts[1]] ** 2
    claimed += product(moved, white - means.noise_variance)
    return dataclasses.replace(means, ood_predictive_variance=claimed)


@jit
def _limit(
    n: Array, vectors: Array, d: int, ridge: Array, scales: dict[str, Any]
) -> tuple[jax.Array, jax.Array]:
    features = Features.first(vectors, d)
    arguments = _population(features) | scales
    limit = risk.asymptotic(n, ridge=ridge, ood_cov=features.ood_cov, **arguments)
    return limit.id_risk, limit.ood_risk


def _risks_of_a_design(
    key: jax.Array, design: jax.Array, features: Features, signal_norm: jax.Array, **others: Any
) -> dict[str, jax.Array]:
    """The label noise is averaged over exactly, so the key is not needed."""
    others["noise_std"] /= signal_norm  # a risk is quadratic in the two together
    found = risk.conditional(
        design, features.theta, id_cov=features.spectrum, ood_cov=features.ood_cov, **others
    )
    return {"id_risk": signal_norm**2 * found.id_risk, "ood_risk": signal_norm**2 * found.ood_risk}


_RISKS = Measure("of a spectrum", ("id_risk", "ood_risk"), _risks_of_a_design)
