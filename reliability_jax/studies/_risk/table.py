"""Risk over a grid of sizes and penalties, on a real table mapped to random features."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import lax

from reliability_jax import exact, metrics
from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Numbers, checked_count, float_dtype
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.memory import on_cpu
from reliability_jax._numerics.risk_grid import checked_axes
from reliability_jax._numerics.risk_settings import MAX_TABLE_SIZE, TABLE_AXES
from reliability_jax._numerics.typed import map_leaves, vmap
from reliability_jax._text import named
from reliability_jax.studies._risk import limits
from reliability_jax.studies._risk.inputs import centred, regression_inputs
from reliability_jax.studies._risk.limits import check_limit
from reliability_jax.studies._risk.parts import Axes, in_parts
from reliability_jax.studies._risk.resuming import Grid
from reliability_jax.studies._threads import one_blas_thread

_HELD_OUT = 250
_FEWEST_HELD_OUT = 5
_MOST_FOR_ONE_THREAD = 500
_FLOAT32_MARGIN = 30  # at the weakest penalty that it resolves, an error can be 3% off
_MAX_ROW_COUNTS = 30
_MAX_FITS = 5_000_000
_MAX_WORK = 500_000_000_000
_MAX_CELL_NUMBERS = 100_000_000
# Of d to n: dense near the peak, with 1 among them.
_DEFAULT_RATIOS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 4)
_SCORES = ("error", "nll", "coverage", "predictive_variance")


def table_risk(
    key: jax.Array,
    frame: pd.DataFrame,
    target: str,
    *,
    n: Numbers | None = None,
    d: Numbers | None = None,
    ridge: Numbers = limits.DEFAULT_RIDGES,
    noise_std: Numbers = 0.5,
    input_noise_std: Numbers = 0.5,
    trials: int = 50,
    store: str | PathLike[str] | None = None,
    check_fingerprint: bool = True,
    progress: bool | None = None,
) -> xr.Dataset:
    """Held-out scores of minimum-norm, ridge and Bayesian regression on random features.

    Each trial draws n training rows and up to 250 others, standardises the p inputs and the target
    on the training rows, and maps x to d features sqrt(2) cos(w'x + b), with w ~ N(0, I / p) and b
    uniform. One factorisation then fits every penalty. All cells of a trial share its random
    numbers, so comparisons are paired. Minimum-norm fits near d = n need float64. The experiment
    is that of Belkin, Hsu, Ma and Mandal (2019), arXiv:1812.11118.

    Args:
        key: A random key.
        frame: The table; all columns but the target are inputs.
        target: The name of a numeric column.
        n: Training rows. The default is 100, or half of a smaller table.
        d: Features. The default is 16 values up to four times the largest n, and each n.
        ridge: Penalties. The Bayesian fit has the prior variance `noise_std^2 / ridge`.
        noise_std: The noise that the Bayesian fit assumes, in standard deviations of the target.
        input_noise_std: Noise added to held-out inputs, in standard deviations of each input.
        trials: Repeats.
        store, check_fingerprint, progress: As in `rj.sweep.grid`. A store grows by more trials, and
            by new values of any setting.

    Returns:
        For each `repeat`, in the target's units: `id_error` (mean squared), `id_nll`, `id_coverage`
        (of 90% intervals), `id_predictive_variance`, their `ood_` twins under input noise, and
        `ok`. The attribute `notes` says what was done with missing values and text.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"x": np.arange(40.0), "y": np.sin(np.arange(40.0) / 9)})
        >>> result = rj.studies.table_risk(jax.random.key(0), frame, "y", d=[2, 4], trials=3)
        >>> result["id_error"].dims
        ('n', 'noise_std', 'repeat', 'd', 'ridge')
    """
    inputs = regression_inputs(frame, target)
    rows = len(inputs.y)
    checked = partial(checked_axes, TABLE_AXES)
    sizes = checked(n=min(100, max(rows // 2, 2)) if n is None else n)["n"]
    if sizes.min() < 2:
        raise InputError(
            f"{named('n')} must be at least 2, since the training rows are standardised"
        )
    held_out = min(_HELD_OUT, rows - int(sizes.max()))
    if held_out < _FEWEST_HELD_OUT:
        raise InputError(
            f"the table has {rows:,} usable rows: too few to train on n = {sizes.max():,} and hold "
            f"out at least {_FEWEST_HELD_OUT}"
        )
    if d is None:
        d = np.r_[np.multiply(_DEFAULT_RATIOS, sizes.max()).round().clip(1, MAX_TABLE_SIZE), sizes]
    axes = checked(n=sizes, noise_std=noise_std)
    own = checked(d=d, ridge=ridge, input_noise_std=input_noise_std)
    _check_limits(axes | own, checked_count("trials", trials), held_out)

    precision, table = float_dtype().name, centred(inputs)
    small = min(sizes.max(), own["d"].max()) <= _MOST_FOR_ONE_THREAD

    def study(own: Axes, grid: Grid) -> xr.Dataset:
        dims = {f"id_{score}": ("d", "ridge") for score in _SCORES} | {"ok": ("d", "ridge")}
        return grid(
            partial(_trial, held_out=held_out, width=int(own["d"].max())),
            axes,
            key=key,
            repeats=trials,
            data=table | own,
            dims={**dims, **{f"ood_{score}": tuple(own) for score in _SCORES}},
            static="n",
            # Two are enough for LAPACK to use two cores; larger batches only leave the cache.
            batch_size=2 if on_cpu() else None,
        ).assign_coords(own)

    fixed: dict[str, str | int] = {"the study": "of a table", "precision": precision}
    fixed["the number of rows held out, which the largest n limits,"] = held_out
    options = {"check_fingerprint": check_fingerprint, "progress": progress}
    with one_blas_thread() if small else nullcontext():
        result = in_parts(study, own, fixed, store, **options)
    return result.drop_attrs().assign_attrs(
        target=inputs.target,
        rows=rows,
        inputs=inputs.x.shape[1],
        held_out=held_out,
        trials=trials,
        precision=precision,
        notes=inputs.notes,
    )


def _check_limits(axes: dict[str, Any], trials: int, held_out: int) -> None:
    count = {name: len(values) for name, values in axes.items()}
    fewer = f"use fewer {named('trials')}, or fewer or smaller sizes"
    check_limit("the number of values of n", count["n"], _MAX_ROW_COUNTS, "each compiles apart")
    cells = np.prod(list(count.values()), dtype=float)
    check_limit("the number of cells", cells, limits.MAX_CELLS, "use fewer values")
    check_limit("trials x cells", trials * cells, _MAX_FITS, fewer)
    width, scored = int(axes["d"].max()), held_out * (1 + count["input_noise_std"])
    numbers = scored * width * count["ridge"]
    check_limit(
        "scored rows x features x penalties", numbers, _MAX_CELL_NUMBERS, "use fewer values"
    )
    one_fit = (axes["n"] + scored) * width * (np.minimum(axes["n"], width) + count["ridge"])
    work = trials * count["noise_std"] * count["d"] * int(one_fit.sum())
    check_limit("the number of multiplications", work, _MAX_WORK, fewer)


def _trial(
    n: int, noise_std: jax.Array, key: jax.Array, data: dict[str, Any], *, held_out: int, width: int
) -> dict[str, jax.Array]:
    row_key, noise_key, feature_key = jax.random.split(key, 3)
    # The top of random numbers is a draw without replacement that does not sort the whole table.
    _, rows = lax.top_k(jax.random.uniform(row_key, data["y"].shape, jnp.float32), held_out + n)
    x, scale = _centre(data["x"][rows], held_out)
    # An input that is constant on the training rows tells the fit nothing, so it counts as missing.
    x = jnp.where((scale > 0) & ~jnp.isnan(x), x / scale, 0)
    y, scale = _centre(data["y"][rows], held_out)
    unit = jnp.where(scale[0] > 0, scale[0], 1)
    y_test, y_train = jnp.split(y / unit, [held_out])

    strengths = jnp.append(0, data["input_noise_std"])[:, None, None]
    noise = jax.random.normal(noise_key, (1, held_out, x.shape[1]), x.dtype)
    features = partial(_random_features, feature_key, width=width)
    train, test = features(x[held_out:]), features(x[None, :held_out] + strengths * noise)

    def fit_and_score(d: jax.Array, ridge: jax.Array) -> dict[str, jax.Array]:
        # Zero columns change no fit, so every d shares one shape and one compilation.
        used = jnp.arange(width) < d
        fit, ok = _fit(train * used[None], y_train, noise_std / jnp.sqrt(ridge), noise_std)
        predictive = jax.vmap(fit.predict)(test * used[None, None])
        scores = (
            (unit * metrics.rmse(predictive, y_test)) ** 2,
            metrics.nll(predictive, y_test) + jnp.log(unit),
            metrics.coverage(predictive, y_test, alpha=0.1),
            unit**2 * predictive.variance.mean(axis=-1),
        )
        clean = {f"id_{name}": score[0] for name, score in zip(_SCORES, scores, strict=True)}
        noisy = {f"ood_{name}": score[1:] for name, score in zip(_SCORES, scores, strict=True)}
        return clean | noisy | {"ok": ok}

    # The design does not depend on the penalty, so this vmap factorises it once.
    return dict(lax.map(lambda d: jax.vmap(partial(fit_and_score, d))(data["ridge"]), data["d"]))


def _fit(
    design: jax.Array, y: jax.Array, prior_std: jax.Array, noise_std: jax.Array
) -> tuple[exact.LinearPosterior, jax.Array]:
    """In float32, a fit counts only if one with a weaker penalty would be resolved too."""

    def fit(prior_std: jax.Array) -> exact.LinearPosterior:
        return exact.linear(design, y, prior_std=prior_std, noise_std=noise_std)

    if y.dtype != np.float32:
        return (only := fit(prior_std)), only.ok
    both = vmap(fit)(prior_std * jnp.array([1, _FLOAT32_MARGIN**0.5], y.dtype))
    return map_leaves(lambda leaf: leaf[0], both), both.ok.all()


def _centre(values: jax.Array, held_out: int) -> tuple[jax.Array, jax.Array]:
    """The values less the training mean, and the training standard deviation (0 if constant)."""
    low, high, mean, std = (
        statistic(values[held_out:], axis=0, keepdims=True)
        for statistic in (jnp.nanmin, jnp.nanmax, jnp.nanmean, jnp.nanstd)
    )
    return values - mean, jnp.where(high > low, std, 0)


def _random_features(key: jax.Array, x: jax.Array, *, width: int) -> jax.Array:
    """Random Fourier features with a mean square of 1. The first d do not depend on `width`."""
    p = x.shape[-1]

    def feature(index: jax.Array) -> jax.Array:
        weight_key, phase_key = jax.random.split(jax.random.fold_in(key, index))
        weights = jax.random.normal(weight_key, (p,), x.dtype) / p**0.5
        phase = jax.random.uniform(phase_key, (), x.dtype, 0, 2 * jnp.pi)
        return 2**0.5 * jnp.cos(matmul(x, weights) + phase)

    return jax.vmap(feature, out_axes=-1)(jnp.arange(width))
