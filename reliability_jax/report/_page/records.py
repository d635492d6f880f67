"""The figures as rows, for programs and spreadsheets."""

from importlib import metadata
from typing import Any

import pandas as pd
import xarray as xr

from reliability_jax._catalogue.metrics import metrics_in
from reliability_jax._inputs.bounds import gated_verdict

_COLUMNS = ["domain", "rows", "model", "treatment", "figure", "of", "value", "lower", "upper"]
_CURVES = ("risk", "stated", "observed", "bin_rows", "column_shift")
# These are of the chosen method alone.
_CHOSEN = ("confusion", "confusion_rows", "error_if", "estimated_share", "output_shift")
_PARTS = ("kept", "bin", "column", "output", "slice", "assumption", "true_class")
_MOST_IN_FULL = 10


def figure_rows(result: xr.Dataset) -> pd.DataFrame:
    """One row for each figure. `of` is a share kept, a bin, a column, a slice or a class."""
    of_chosen = [*(name for name in map(str, result) if name.startswith("slice_")), *_CHOSEN]
    parts = []
    for name in [*metrics_in(result), *_CURVES, *of_chosen]:
        if name in result:
            rows = _rows(result, name).assign(figure=name)
            parts.append(rows.assign(model=result.attrs["model"]) if name in of_chosen else rows)
    axis = "model" if result.attrs["study"] == "audit" else "treatment"
    failed = [
        {axis: name, "figure": "failed", "of": why}
        for name, why in result.attrs["failures"].items()
    ]
    records = [record for part in parts for record in part.to_dict("records")]
    return pd.DataFrame([*records, *failed], columns=_COLUMNS, dtype=object)


def _rows(result: xr.Dataset, name: str) -> pd.DataFrame:
    values = result[name]
    if "predicted_class" in values.dims and values.sizes["predicted_class"] > _MOST_IN_FULL:
        values = values.where(result["confusion_rows"] > 0)
    if "statistic" not in values.dims:
        values = values.expand_dims(statistic=["value"])
    rows = values.to_dataset("statistic").to_dataframe().dropna(subset="value").reset_index()
    if "predicted_class" in rows:
        rows["true_class"] = rows["true_class"] + " as " + rows["predicted_class"]
    return rows.rename(columns=dict.fromkeys(_PARTS, "of"))


def document(
    result: xr.Dataset, figures: pd.DataFrame, requirements: pd.DataFrame | None
) -> dict[str, Any]:
    """What the JSON holds. `figures` are the result's `figure_rows`."""
    checked = [] if requirements is None else requirements.to_dict("records")
    attributes = {k: v for k, v in result.attrs.items() if k not in ("calibrator", "predictions")}
    attributes["verdict"] = gated_verdict(attributes["verdict"], checked)
    domains = result[[name for name in result.variables if result[name].dims == ("domain",)]]
    rows = figures.to_dict("records")
    return {
        "version": metadata.version("reliability-jax"),
        **attributes,
        "requirements": checked,
        "domains": domains.to_dataframe().reset_index().to_dict("records"),
        "figures": [{k: v for k, v in row.items() if pd.notna(v)} for row in rows],
    }
