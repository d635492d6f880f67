"""Predictions for new rows, with regions, from the method that an audit chose."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax import conformal
from reliability_jax._catalogue.methods import Method
from reliability_jax._catalogue.metrics import task_of
from reliability_jax._catalogue.recalibrators import recalibrators_of
from reliability_jax._errors import InputError
from reliability_jax._inputs.results import POSITIONS, result_arrays, result_frame
from reliability_jax._text import listed
from reliability_jax.predictive import Predictive, take_rows
from reliability_jax.studies._assessment.domains import LEAST_SHIFTED_ROWS, Domain
from reliability_jax.studies._assessment.moved import most_moved, moved_columns
from reliability_jax.studies._audit import narrow
from reliability_jax.studies._audit.climbing import FAILURES
from reliability_jax.studies._audit.fits import workers
from reliability_jax.studies._audit.own import OwnModel
from reliability_jax.studies._audit.splits import Split
from reliability_jax.studies._audit.treatments import checked_fit
from reliability_jax.studies._compiling import jit_by_size


def predictions(
    key: jax.Array, method: Method | OwnModel, split: Split, classes: list[str], alpha: float
) -> pd.DataFrame:
    """Treated as the report's are: recalibrated, with conformal regions about the raw ones."""
    with workers() as pool:
        try:
            predictive, _ = checked_fit(pool.start(key, method, [split], len(classes))[0], 0)
        except FAILURES as error:
            raise InputError(f"the chosen method failed on the rows to predict, {error}") from None
    held, means = split.calibration_weights.shape[1], np.zeros(len(split.y))
    y: NDArray[Any] = split.y
    if narrow.applies(len(classes)):
        predictive, means = narrow.centred(predictive)
        y = y - means
    stated, regions = _treated(predictive, y[:held], alpha)
    arrays = result_arrays(stated, regions, task_of(len(classes)), classes)
    if not classes:
        arrays |= {k: split.centre + split.unit * (arrays[k] + means[held:]) for k in POSITIONS}
        arrays["std"] = split.unit * arrays["std"].astype(float)
    return result_frame(arrays)


@partial(jit_by_size, static_argnums=())
def _treated(
    predictive: Predictive, y: jax.Array, alpha: jax.Array
) -> tuple[Predictive, conformal.Sets | conformal.Intervals]:
    known, new = take_rows(predictive, slice(len(y))), take_rows(predictive, slice(len(y), None))
    recalibrate, *_ = recalibrators_of(predictive.class_count).values()
    score = None if predictive.class_count else "normalised"
    return recalibrate(known, y)(new), conformal.split(known, y, alpha=alpha, score=score)(new)


def shift_warnings(columns: pd.DataFrame, familiar: Domain, first: int) -> list[str]:
    """Of the rows to predict, which stand in `columns` from `first` on."""
    rows = np.arange(first, len(columns))
    if len(rows) < LEAST_SHIFTED_ROWS:
        return []
    new = Domain("new", "unlabelled", rows, rows, rows)
    if not (moved := most_moved(moved_columns(columns, [familiar, new]), new)):
        return []
    return [
        f"The rows to predict differ from the familiar ones in {listed(list(moved)[:3])}, so their "
        "regions may cover less than stated."
    ]
