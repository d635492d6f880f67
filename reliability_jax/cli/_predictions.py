"""Bring a file's predictions to the precision that `score` computes in."""

from typing import Any

import numpy as np

import reliability_jax as rj
from reliability_jax._inputs.stated import stated_predictive
from reliability_jax._numerics.checks import float_dtype

# Widening more would double the time and memory, for no digit that the file holds.
_MOST_WIDENED = 1_000_000


def working_precision(read: rj.io.Predictions, asked: str | None) -> str:
    """The one asked for; else the command's, except that a large file keeps its float32."""
    largest = max(read.arrays.values(), key=np.size)
    return asked or float_dtype(largest if largest.size > _MOST_WIDENED else None).name


def prepared(read: rj.io.Predictions, precision: str) -> dict[str, Any]:
    """As arguments of `rj.studies.score`. In float32, real numbers get an origin for each row."""
    arrays, predictive, y, origin = read.arrays, read.predictive, read.y, None
    # What is finer than the precision stays so, for `stated_predictive` to round with care.
    wide = {
        k: v.astype(np.promote_types(v.dtype, precision), copy=False) for k, v in arrays.items()
    }
    if read.task == "regression" and precision == "float32":
        # Float32 holds a mean of 1e9 only to within 32.
        name = "mean" if "mean" in arrays else "quantiles"
        values = arrays[name].astype(float)
        origin = values if name == "mean" else np.median(values, axis=1)
        wide[name] = (values.T - origin).T.astype(precision)
        y = None if y is None else y.astype(float) - origin
    if set(arrays) in ({"confidence"}, {"mean"}):
        (predictive,) = wide.values()
    elif any(wide[name] is not arrays[name] for name in arrays):
        predictive = stated_predictive(**wide)
    others = {"groups": read.groups, "slices": read.slices, "origin": origin}
    return {"predictive": predictive, "y": y, **others}
