"""Risk over a grid of sizes and penalties, for Gaussian designs."""

from __future__ import annotations

import math
from functools import partial
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from reliability_jax import risk
from reliability_jax._numerics.checks import Numbers, checked_count, float_dtype
from reliability_jax._numerics.maps import even_chunk, map_in_cache
from reliability_jax._numerics.memory import on_cpu
from reliability_jax._numerics.risk_grid import checked_axes
from reliability_jax._numerics.risk_settings import GAUSSIAN_AXES, MAX_GAUSSIAN_SIZE, SETTINGS
from reliability_jax._numerics.weighted import kth_smallest
from reliability_jax._text import named
from reliability_jax.studies._risk import limits
from reliability_jax.studies._risk.limits import check_limit
from reliability_jax.studies._risk.means import (
    Fields,
    check_range,
    exact_fields,
    labelled,
)
from reliability_jax.studies._risk.parts import Axes, in_parts
from reliability_jax.studies._risk.resuming import Grid
from reliability_jax.studies._threads import background

_MAX_DRAWS_FOR_A_PAIR = 4_000_000
_MAX_DRAWS = 200_000_000
_MAX_STEPS = 20_000_000_000
_MAX_QUADRATURE = 2_000_000_000
_BLOCK_DRAWS = 4_000_000
_QUANTILES = (0.05, 0.5, 0.95)
_SAMPLED = (
    "id_risk",
    "ood_risk",
    "gap_signal",
    "gap_variance",
    "id_predictive_variance",
    "ood_predictive_variance",
)


def gaussian_risk(
    key: jax.Array,
    *,
    n: Numbers = 100,
    d: Numbers | None = None,
    ridge: Numbers = limits.DEFAULT_RIDGES,
    noise_std: Numbers = 0.5,
    input_noise_std: Numbers = 0.5,
    covariate_shift_std: Numbers = 0.0,
    signal_norm: Numbers = 1.0,
    trials: int = 1000,
    store: str | PathLike[str] | None = None,
    check_fingerprint: bool = True,
    progress: bool | None = None,
) -> xr.Dataset:
    """Exact mean risks, and their quantiles over sampled designs, for every combination.

    Each argument of `rj.risk.expected` takes a number or a list, and becomes a dimension. `d`
    defaults to 400 values from 1 to four times the largest n. `store`, `check_fingerprint` and
    `progress` are as in `rj.sweep.grid`. A store grows by new values of any setting. It holds
    quantiles, so `trials` cannot grow. Means are in JAX's precision, and draws in float32.

    Returns:
        The fields of `Risk` and both honesty ratios; `*_q05`, `*_q50` and `*_q95` over `trials`
        designs; `best_id_ridge` and `best_ood_ridge` with the risks that they reach;
        `tuned_id_honesty` and `tuned_ood_honesty`, both at `best_id_ridge`; and `id_risk_limit`
        and `ood_risk_limit`, the large-size limit.

    Example:
        >>> result = rj.studies.gaussian_risk(jax.random.key(0), d=200, ridge=50, trials=10)
        >>> print(f"{result['id_risk'].item():.4f}")
        0.6408
    """
    given = {name: value for name, value in locals().items() if name in GAUSSIAN_AXES}
    if d is None:
        rows = checked_axes(GAUSSIAN_AXES, n=n)["n"]
        widest = min(4 * rows.max(), MAX_GAUSSIAN_SIZE)
        given["d"] = np.r_[np.linspace(1, widest, 400).round(), rows]
    coords = checked_axes(GAUSSIAN_AXES, **{name: given[name] for name in GAUSSIAN_AXES})
    _check_limits(coords, checked_count("trials", trials))
    precision = float_dtype().name
    check_range(coords)

    # Compiling is most of the wait, so the two routes compile side by side.
    with background(1) as start:
        means = start(_exact, coords)
        quantiles = in_parts(
            partial(_quantiles, key, trials),
            coords,
            {"the study": "of Gaussian designs", "precision": precision, "trials": trials},
            store,
            check_fingerprint=check_fingerprint,
            progress=progress,
        )
        exact: xr.Dataset = means.result()
    # The quantiles keep their places among the columns of a table.
    later = [
        name for name in exact if str(name).endswith("_limit") or str(name).startswith("tuned")
    ]
    result = exact.drop_vars(later).assign(quantiles).assign(exact[later])
    if quantiles.attrs.get("unlabelled_store"):
        result.attrs["notes"] = [
            f"The store does not record its precision or its {named('trials')}. Its draws are the "
            "same in either precision. Its quantiles are over the trials of the call that made it, "
            f"which may not be exactly {trials:,}."
        ]
    return result.assign_attrs(trials=trials, precision=precision)


def _check_limits(coords: dict[str, NDArray[Any]], trials: int) -> None:
    cells = math.prod(map(len, coords.values()))
    check_limit("the number of cells", cells, limits.MAX_CELLS, "use fewer values")
    smaller = np.minimum.outer(coords["n"], coords["d"])
    fewer = f"use fewer {named('trials')} or fewer values"
    for_a_pair = trials * (cells // smaller.size)
    check_limit("trials x cells for one n and d", for_a_pair, _MAX_DRAWS_FOR_A_PAIR, fewer)
    check_limit("trials x cells", trials * cells, _MAX_DRAWS, fewer)
    # Drawing the chain for a size costs about as much as running twenty penalties along it.
    steps = trials * int(smaller.sum()) * (len(coords["ridge"]) + 20)
    check_limit("trials x (penalties + 20) x the sum of min(n, d)", steps, _MAX_STEPS, fewer)
    quadrature = int(smaller.max()) * int(smaller.sum())
    what = "the largest min(n, d) x their sum"
    check_limit(what, quadrature, _MAX_QUADRATURE, "use fewer or smaller sizes")


def _laid_out(coords: Axes) -> tuple[NDArray[Any], NDArray[Any], dict[str, Any]]:
    """Pairs of sizes, penalties and scales, which broadcast. One axis holds all the pairs."""
    scales = {name: values for name, values in coords.items() if name not in ("n", "d", "ridge")}
    sizes = np.meshgrid(coords["n"], coords["d"], indexing="ij")
    pairs = np.reshape(sizes, (2, -1, *(1,) * (1 + len(scales))))
    ridges, *spread = (values[None] for values in np.ix_(coords["ridge"], *scales.values()))
    return pairs, ridges, dict(zip(scales, spread, strict=True))


def _exact(coords: Axes) -> xr.Dataset:
    (n, d), ridges, settings = _laid_out(coords)
    best = jax.device_get(risk.optimal_ridge(n, d, **settings))
    # The two optima ride along as further penalties, which saves a compilation.
    chosen = np.broadcast_to(ridges, np.broadcast_shapes(ridges.shape, best.id_ridge.shape))
    penalties = np.concatenate([chosen, best.id_ridge, best.ood_ridge], axis=1)
    means = jax.device_get(risk.expected(n, d, penalties, **settings))
    return labelled(exact_fields(means, best, _limit(n, d, ridges, **settings)), coords)


def _limit(
    n: NDArray[Any], d: NDArray[Any], ridge: NDArray[Any], **scales: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both risks of `risk.asymptotic`, whose compilation would delay the command's first answer.

    For isotropic inputs its equation is quadratic: n kappa^2 + (n - d - ridge) kappa = ridge.
    """
    signal, noise, jitter, drift = (
        scales[name] ** 2
        for name in ("signal_norm", "noise_std", "input_noise_std", "covariate_shift_std")
    )
    slope = n - d - ridge
    root = np.sqrt(slope**2 + 4 * n * ridge)
    with np.errstate(invalid="ignore", divide="ignore"):
        kappa = np.where(slope > 0, 2 * ridge / (root + slope), (root - slope) / (2 * n))
        missed, learned = signal * (kappa / (1 + kappa)) ** 2, signal / (1 + kappa) ** 2
        # Signal that the fit misses acts on it like label noise.
        variance = np.where(missed + noise > 0, (missed + noise) * d / (root * (1 + kappa)), 0)
    ood_risk = (1 + drift) * missed + jitter * learned + (1 + drift + jitter) * variance
    return np.broadcast_to(missed + variance, ood_risk.shape).copy(), ood_risk


def _quantiles(key: jax.Array, trials: int, coords: Axes, grid: Grid) -> xr.Dataset:
    pairs, ridges, settings = _laid_out(coords)
    total = pairs.shape[1]
    for_a_pair = trials * ridges.size * math.prod(values.size for values in settings.values())
    size = even_chunk(total, _BLOCK_DRAWS // for_a_pair)
    blocks = math.ceil(total / size)
    n, d = pairs.take(range(blocks * size), axis=1, mode="clip").reshape(2, blocks, size)
    # The rounding of float32 is far below the Monte Carlo error, at half the time and memory.
    data = {k: values.astype(np.float32) for k, values in ({"ridge": ridges} | settings).items()}
    result = grid(
        partial(_block_quantiles, trials=trials),
        {"block": np.arange(blocks)},
        data=data | {"key": key, "n and d": risk.SampledBlocks.of(n, d)},
        batch_size=1 if on_cpu() else None,  # a block fills a CPU
    )
    fields: Fields = {
        f"{name}_q{100 * level:02g}": np.concatenate(values)[:total]
        for name, by_level in zip(_SAMPLED, result["value"].values.swapaxes(0, 1), strict=True)
        for level, values in zip(_QUANTILES, by_level.swapaxes(0, 1), strict=True)
    }
    return labelled(fields, coords)


def _block_quantiles(block: jax.Array, data: dict[str, Any], *, trials: int) -> jax.Array:
    settings = {name: values for name, values in data.items() if name in SETTINGS}
    draws = data["n and d"].sample(data["key"], block, trials=trials, **settings)
    fields = jnp.stack([getattr(draws, name) for name in _SAMPLED])
    # Order statistics need no arithmetic, so infinite draws stay infinite.
    ranks = np.ceil(np.array(_QUANTILES) * trials).astype(int)
    columns = jnp.moveaxis(fields, 1, -1).reshape(-1, trials)
    found = map_in_cache(jax.vmap(lambda x: jax.vmap(partial(kth_smallest, x))(ranks)), columns)
    return jnp.moveaxis(found.reshape(len(fields), *fields.shape[2:], len(ranks)), -1, 1)
