"""The cells of a report as one labelled dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from reliability_jax._catalogue.metrics import NAMES, STATISTICS
from reliability_jax._numerics.jackknife import Estimate
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.figures import CURVE_BINS, KEPT, Cells

# Not "method", which xarray's `sel` takes as an option of its own.
_CELL = ("domain", "model", "treatment")


def as_dataset(
    cells: Cells, domains: Sequence[Domain], methods: Sequence[str], treatments: Sequence[str]
) -> xr.Dataset:
    """NaN stands where a figure has no meaning, or its method failed."""
    names = [domain.name for domain in domains], list(methods), list(treatments)
    shape = tuple(map(len, names))
    given = [name for name in NAMES if any(name in cell.figures for cell in cells.values())]
    figures = {name: np.full((*shape, len(STATISTICS)), np.nan) for name in given}
    curves = np.full((3, *shape, CURVE_BINS), np.nan)
    risks = np.full((*shape[:2], len(KEPT), len(STATISTICS)), np.nan)
    for labels, cell in cells.items():
        place = tuple(axis.index(label) for axis, label in zip(names, labels, strict=True))
        for name, estimate in cell.figures.items():
            figures[name][place] = statistics(estimate)
        if cell.calibration is not None:
            np.moveaxis(curves, 0, 3)[place] = cell.calibration
        if cell.risks:
            risks[place[:2]] = [statistics(risk) for risk in cell.risks]

    variables: dict[str, Any] = {k: ((*_CELL, "statistic"), v) for k, v in figures.items()}
    for name, values in zip(("stated", "observed", "bin_rows"), curves, strict=True):
        variables[name] = (*_CELL, "bin"), np.where(curves[2] > 0, values, np.nan)
    variables["risk"] = ("domain", "model", "kept", "statistic"), risks
    coordinates: dict[str, Any] = dict(zip(_CELL, names, strict=True))
    coordinates["kind"] = "domain", [domain.kind for domain in domains]
    coordinates["rows"] = "domain", [len(domain.rows) for domain in domains]
    return xr.Dataset(variables, coordinates | {"statistic": list(STATISTICS), "kept": KEPT})


def statistics(estimate: Estimate) -> list[float]:
    """In the order of `STATISTICS`."""
    return [estimate.value, *estimate.interval()]
