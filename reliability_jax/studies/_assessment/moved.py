"""Which columns differ between ID and a shifted domain."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy  # its statistics load on first use, which takes half a second
import xarray as xr
from numpy.typing import NDArray

from reliability_jax._text import number, percent
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.findings import FALSE_ALARM
from reliability_jax.studies._tables.encoding import as_numbers, is_text


def moved_columns(
    inputs: pd.DataFrame, domains: Sequence[Domain], axis: str = "column"
) -> xr.Dataset:
    """For each domain and column, the largest change in a share of the rows, and what it is.

    The shares are those that are missing, that have one value of a text, or that lie below some
    number (Kolmogorov and Smirnov's distance). `column_moved` allows for all the tests made.
    """
    shape, familiar = (len(domains), inputs.shape[1]), inputs.iloc[domains[0].distinct()]
    distances, p_values = np.full(shape, np.nan), np.ones(shape)
    changes = np.full(shape, "", object)
    shifts = [place for place, domain in enumerate(domains) if domain.is_shifted]
    for place in shifts:
        shifted = inputs.iloc[domains[place].distinct()]
        found = [_largest_change(familiar[name], shifted[name]) for name in inputs]
        distances[place], p_values[place], changes[place] = zip(*found, strict=True)
    axes = "domain", axis
    return xr.Dataset(
        {
            f"{axis}_shift": (axes, distances),
            f"{axis}_moved": (axes, p_values * max(len(shifts), 1) * shape[1] <= FALSE_ALARM),
            f"{axis}_change": (axes, changes),
        },
        {"domain": [domain.name for domain in domains], axis: list(inputs)},
    )


def most_moved(figures: xr.Dataset, domain: Domain, axis: str = "column") -> dict[str, str]:
    """How each column changed that clearly did, from the largest change down."""
    names = [f"{axis}_{what}" for what in ("shift", "moved", "change")]
    own = figures[names].sel(domain=domain.name).to_dataframe()
    moved = own[own[names[1]]].sort_values(names[0], ascending=False, kind="stable")
    return dict(moved[names[2]])


def _largest_change(here: pd.Series, there: pd.Series) -> tuple[float, float, str]:
    """The distance, a p-value that allows for the column's own tests, and some words."""
    counts = pd.DataFrame([[here.isna().sum(), there.isna().sum()]], ["missing"])
    if is_text(here):
        values = pd.concat([side.value_counts() for side in (here, there)], axis=1, keys=[0, 1])
        counts = pd.concat([counts, values.fillna(0).sort_index().rename(repr)])
    counts = counts[(counts.sum(axis=1) > 0) | (np.arange(len(counts)) == 0)]
    before, after = counts[0].to_numpy() / len(here), counts[1].to_numpy() / len(there)
    top = int(abs(after - before).argmax())
    way = "up" if after[top] > before[top] else "down"
    words = (
        f"{counts.index[top]} {way} from {percent(before[top])} to {percent(after[top])} of rows"
    )
    changes = [(abs(after - before)[top], words)]
    p_values = list(_fisher(counts.to_numpy(int), len(here), len(there)))
    if not is_text(here) and min(here.count(), there.count()):
        test = scipy.stats.ks_2samp(
            *(as_numbers(side.dropna()) for side in (here, there)), method="asymp"
        )
        # A column that is nearly all missing has not moved far for its few values.
        present = min(here.notna().mean(), there.notna().mean())
        changes.append((test.statistic * present, _change_of_numbers(here, there)))
        p_values += [test.pvalue] if min(here.count(), there.count()) >= 5 else []
    distance, words = max(changes)
    return float(distance), min(p_values) * len(p_values), words


def _change_of_numbers(here: pd.Series, there: pd.Series) -> str:
    """Of the mean; or of the spread, where that moved more."""
    numbers = [as_numbers(side.dropna()) for side in (here, there)]
    unit = max(abs(side).max() for side in numbers) or 1.0  # or squares could overflow
    (mean, spread), (new_mean, new_spread) = (
        (np.mean(side / unit), np.std(side / unit)) for side in numbers
    )
    if abs(new_spread - spread) > 2 * abs(new_mean - mean) and here.dtype.kind != "M":
        way = "up" if new_spread > spread else "down"
        return f"spread {way} from {number(spread * unit)} to {number(new_spread * unit)}"
    way = "up" if new_mean > mean else "down"
    return f"mean {way} from {_shown(here.mean())} to {_shown(there.mean())}"


def _fisher(counts: NDArray[Any], here: int, there: int) -> NDArray[Any]:
    """Exact two-sided p-values, which rare categories need."""
    drawn = scipy.stats.hypergeom(here + there, counts.sum(axis=1), there)
    return np.asarray(2 * np.minimum(drawn.cdf(counts[:, 1]), drawn.sf(counts[:, 1] - 1)))


def _shown(mean: float | pd.Timestamp) -> str:
    return f"{mean:%Y-%m-%d}" if isinstance(mean, pd.Timestamp) else number(mean)
