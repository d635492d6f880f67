"""Simulation: draw Gaussian designs with a spectrum, measure each, and average."""

import warnings
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import lax
from numpy.typing import NDArray

from reliability_jax import sweep
from reliability_jax._numerics.checks import DType, float_dtype
from reliability_jax._numerics.memory import on_cpu
from reliability_jax._text import named
from reliability_jax.studies._risk.covariance import Covariance, Features
from reliability_jax.studies._risk.limits import check_limit
from reliability_jax.studies._risk.parts import Axes, in_parts
from reliability_jax.studies._risk.resuming import Grid
from reliability_jax.studies._risk.sizes import size_class
from reliability_jax.studies._threads import one_blas_thread

# Whether a size is simulated depends on it alone, so that a store can grow.
_MOST_ENTRIES, _MOST_WORK = 2_000_000, 200_000_000
_MAX_DRAWS, _MAX_WORK = 5_000_000, 1_000_000_000_000


class Measure(NamedTuple):
    """What a study finds on one design.

    Attributes:
        study: Its name in a store.
        names: Its results, each with an axis for every setting but the sizes.
        fn: From a key, the design, its `Features` and those settings, which broadcast. The design
            is padded with rows and columns of zeros.
    """

    study: str
    names: tuple[str, ...]
    fn: Callable[..., dict[str, jax.Array]]


class _Group(NamedTuple):
    """Pairs of sizes, by their places in the grid, and the shape that they are padded to."""

    places: NDArray[Any]
    rows: int
    width: int


def check_simulation(coords: Axes, trials: int, fits: int = 1) -> None:
    """Refuse a simulation that is too large. `fits` counts those that factorise a design anew."""
    fewer = f"use fewer {named('trials')} (0 simulates nothing) or fewer values"
    cells = np.prod([len(values) for values in coords.values()], dtype=float)
    check_limit("trials x cells", trials * cells, _MAX_DRAWS, fewer)
    work = sum(len(places) * float(_work(*shape)) for places, *shape in _groups(coords))
    check_limit("the sum of n d min(n, d) over all fits", trials * fits * work, _MAX_WORK, fewer)


def simulated(
    key: jax.Array,
    measure: Measure,
    covariance: Covariance,
    coords: Axes,
    trials: int,
    store: str | PathLike[str] | None,
    **options: Any,
) -> tuple[xr.Dataset, list[str]]:
    """`*_simulated` and `*_standard_error` for each result, and notes on the cells without them."""
    if not trials:
        return xr.Dataset(), []

    def study(own: Axes, grid: Grid) -> xr.Dataset:
        groups = _groups(own)
        vectors = covariance.vectors(max((group.width for group in groups), default=1))
        return grid(
            partial(_trial, measure=measure, groups=groups, axes=tuple(own)),
            {},
            key=key,
            repeats=trials,
            data=own | {"eigenvalues": vectors},
            dims=dict.fromkeys(measure.names, tuple(own)),
            batch_size=1 if on_cpu() else None,
        ).assign_coords(own)

    fixed = {"the study": measure.study, "precision": float_dtype().name, **covariance.identity()}
    with one_blas_thread(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "failed cells")  # the notes count them
        summary = sweep.summary(in_parts(study, coords, fixed, store, **options), quantiles=[0.5])

    # The designs that fail are those with the largest errors, so the rest would flatter.
    failed = summary[measure.names[0]].sel(statistic="failed", drop=True) > 0
    result = xr.Dataset()
    for label, statistic in (("simulated", "mean"), ("standard_error", "standard_error")):
        for name in measure.names:
            result[f"{name}_{label}"] = summary[name].sel(statistic=statistic, drop=True)
    small, notes = xr.apply_ufunc(_is_small, *xr.broadcast(summary["n"], summary["d"])), []
    if large := int((~small).sum()):
        notes.append(
            f"{large:,} of {small.size:,} sizes are too large to simulate: n d is past "
            f"{_MOST_ENTRIES:,}, or n d min(n, d) past {_MOST_WORK:,}."
        )
    if lost := int((failed & small).sum()):
        notes.append(
            f"{lost:,} of {failed.size:,} cells have no simulated value, as {float_dtype().name} "
            "could not resolve the fit to one of their designs."
        )
    return result.where(~failed), notes


def _work(n: Any, d: Any) -> NDArray[np.float64]:
    work: NDArray[np.float64] = np.minimum(n, d) * (1.0 * n * d)
    return work


def _is_small(n: NDArray[Any], d: NDArray[Any]) -> NDArray[np.bool_]:
    small: NDArray[np.bool_] = (n * d <= _MOST_ENTRIES) & (_work(n, d) <= _MOST_WORK)
    return small


def _groups(coords: Axes) -> list[_Group]:
    n, d = (sizes.ravel() for sizes in np.meshgrid(coords["n"], coords["d"], indexing="ij"))
    classes = np.stack([size_class(n, 512), size_class(d, 512)], axis=1)
    small, groups = _is_small(n, d), []
    for own in np.unique(classes[small], axis=0):
        places = np.flatnonzero(small & (classes == own).all(axis=1))
        groups.append(_Group(places, int(n[places].max()), int(d[places].max())))
    return groups


def _trial(
    key: jax.Array,
    data: dict[str, Any],
    *,
    measure: Measure,
    groups: list[_Group],
    axes: tuple[str, ...],
) -> dict[str, jax.Array]:
    """All sizes cut their design from one, so comparisons are paired."""
    design_key, measure_key = jax.random.split(key)
    others = [name for name in axes if name not in ("n", "d")]
    settings = dict(zip(others, jnp.ix_(*(data[name] for name in others)), strict=True))
    n, d = (sizes.ravel() for sizes in jnp.meshgrid(data["n"], data["d"], indexing="ij"))
    shape, dtype = [len(data[name]) for name in axes], data["eigenvalues"].dtype

    def at_size(white: jax.Array, sizes: tuple[jax.Array, jax.Array]) -> dict[str, jax.Array]:
        features = Features.first(data["eigenvalues"][:, : white.shape[1]], sizes[1])
        drawn = jnp.arange(len(white)) < sizes[0]
        design = white * drawn[:, None] * jnp.sqrt(features.spectrum)[None]
        found = measure.fn(measure_key, design, features, **settings)
        return {name: jnp.broadcast_to(found[name], shape[2:]) for name in measure.names}

    results = dict.fromkeys(measure.names, jnp.full((len(n), *shape[2:]), jnp.nan, dtype))
    for places, rows, width in groups:
        white = _white_design(design_key, rows, width, dtype)
        found = lax.map(partial(at_size, white), (n[places], d[places]))
        results = {name: whole.at[places].set(found[name]) for name, whole in results.items()}
    return {name: values.reshape(shape) for name, values in results.items()}


def _white_design(key: jax.Array, rows: int, width: int, dtype: DType) -> jax.Array:
    """Standard normal entries, of which a corner does not depend on the whole shape."""

    def column(index: jax.Array) -> jax.Array:
        return jax.random.normal(jax.random.fold_in(key, index), (rows,), dtype)

    return jax.vmap(column, out_axes=1)(jnp.arange(width))
