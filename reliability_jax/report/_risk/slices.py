"""Which slices of a risk study a figure or a short table shows."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

MAX_BLOCKS = 4
AXIS_LABELS = {
    "d": "features d",
    "n": "training rows n",
    "ridge": "penalty λ",
    "noise_std": "label noise",
    "input_noise_std": "input noise",
    "covariate_shift_std": "covariate shift",
    "signal_norm": "signal norm",
}


def swept_axis(dataset: xr.Dataset) -> str:
    """The axis that goes along the bottom: the first of d, n, ridge, ... with several values."""
    return next((name for name in AXIS_LABELS if dataset.sizes.get(name, 1) > 1), "d")


def settings(dataset: xr.Dataset) -> list[dict[str, Any]]:
    """Each combination of the axes that a block of panels holds fixed."""
    along = swept_axis(dataset)
    fixed = [name for name in AXIS_LABELS if name in dataset.dims and name not in (along, "ridge")]
    combinations = itertools.product(*(dataset[name].values for name in fixed))
    return [dict(zip(fixed, values, strict=True)) for values in combinations]


def describe(setting: dict[str, Any]) -> str:
    """The setting in words."""
    words = {name: name if name in ("n", "d") else AXIS_LABELS[name] for name in setting}
    return ", ".join(f"{words[name]} = {value:g}" for name, value in setting.items())


def peak(along: str, setting: dict[str, Any]) -> float:
    """Where d = n on the swept axis, or NaN if that is not a size."""
    return setting[{"d": "n", "n": "d"}[along]] if along in ("d", "n") else np.nan


def spread(values: Any, count: int) -> Any:
    """At most `count` of the values, evenly placed, with both ends."""
    return values[np.unique(np.linspace(0, len(values) - 1, count).round().astype(int))]


def excerpt(dataset: xr.Dataset, names: Sequence[str]) -> pd.DataFrame:
    """A few rows of the first setting, the peak among them."""
    along, setting = swept_axis(dataset), settings(dataset)[0]
    values = dataset[along].values
    shown = np.union1d(spread(values, 4), values[values == peak(along, setting)])
    picks = {"ridge": spread(dataset["ridge"].values, 3), along: shown}
    axes = list(dict.fromkeys([along, "ridge"]))
    rows = dataset[list(names)].sel(setting, drop=True).sel(picks).to_dataframe(axes)
    return rows.reset_index()[[*axes, *names]]
