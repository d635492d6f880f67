"""Labelled results as flat tables."""

import pandas as pd
import xarray as xr


def tidy(dataset: xr.Dataset) -> pd.DataFrame:
    """One row for each cell: its coordinates, then its results.

    The dimension `statistic` of `rj.sweep.summary` spreads into columns such as `error_q50`.

    Example:
        >>> result = rj.sweep.grid(lambda a: {"square": a * a}, {"a": [2, 3]})
        >>> rj.report.tidy(result).to_dict("list")
        {'a': [2, 3], 'square': [4, 9]}
    """
    if "statistic" in dataset.dims:
        dataset = xr.Dataset(
            {
                f"{name}_{statistic}": variable.sel(statistic=statistic, drop=True)
                for name, variable in dataset.items()
                for statistic in dataset["statistic"].values
            }
        )
    if not dataset.dims:
        return pd.DataFrame({name: [variable.item()] for name, variable in dataset.items()})
    return dataset.to_dataframe().reset_index()
