"""Predictions with their regions as a table, beside the columns that the user's file had."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax import conformal
from reliability_jax._text import spreadsheet_safe
from reliability_jax.predictive import Predictive

POSITIONS = ("mean", "lower", "upper")
_MOST_CLASS_COLUMNS = 100


def result_arrays(
    stated: Predictive,
    regions: conformal.Sets | conformal.Intervals,
    task: str,
    classes: Sequence[str],
) -> dict[str, NDArray[Any]]:
    """By the names that they have in an `.npz` file."""
    arrays: dict[str, object]
    if isinstance(regions, conformal.Intervals):
        arrays = {"mean": stated.mean, "std": stated.variance**0.5, **vars(regions)}
    else:
        bare = task == "confidence"
        arrays = {"confidence": stated.probs[:, 1]} if bare else {"probs": stated.probs}
        arrays |= {"sets": regions.members, "classes": classes}
    return {name: np.asarray(values) for name, values in arrays.items()}


def result_frame(arrays: dict[str, NDArray[Any]]) -> pd.DataFrame:
    """From `result_arrays`, and perhaps whether each row is `accepted`."""
    if "sets" not in arrays:
        return pd.DataFrame(arrays)
    classes, sets = arrays["classes"].astype(object), arrays["sets"]
    columns = {
        "set": ["|".join(classes[members]) for members in sets],
        "set_size": sets.sum(axis=1),
        **{name: arrays[name] for name in arrays.keys() & {"accepted"}},
    }
    if "confidence" in arrays:
        return pd.DataFrame({"confidence": arrays["confidence"]} | columns)
    probs = arrays["probs"]
    each = zip(classes, probs.T, strict=True) if len(classes) <= _MOST_CLASS_COLUMNS else ()
    top = {"prediction": classes[probs.argmax(axis=1)], "prediction_prob": probs.max(axis=1)}
    return pd.DataFrame(top | columns | {f"prob_{name}": values for name, values in each})


def beside(results: pd.DataFrame, others: pd.DataFrame | None) -> pd.DataFrame:
    """The file's own columns follow the results. One whose name is taken gets "_given" after it."""
    if others is None:
        return results
    names, used = [], set(results)
    for name in others:
        while name in used:
            name += "_given"
        names.append(name)
        used.add(name)
    return pd.concat([results, others.set_axis(names, axis=1).set_axis(results.index)], axis=1)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """As CSV in which no text is a formula. Without the mark, Excel garbles what is not ASCII."""
    safe = partial(spreadsheet_safe, keep_numbers=True)
    texts = frame.select_dtypes(exclude=["number", "bool"])
    frame = frame.copy()
    for name in texts:
        frame[name] = texts[name].astype(object).map(safe)
    frame.rename(columns=safe).to_csv(path, index=False, encoding="utf-8-sig")
