"""What `audit` does and says on the host, for real targets, when it computes in float32."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reliability_jax._catalogue.methods import METHODS
from reliability_jax._inputs.rounding import LARGEST_GAIN, use_float64
from reliability_jax._numerics.checks import float_dtype
from reliability_jax._numerics.pytree import set_fields
from reliability_jax._text import listed
from reliability_jax.predictive import Normal, Predictive
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.rows import Columns

# Of the strongest axis. The inputs have seven digits, so what is weaker holds only rounding.
_WEAKEST = 1e-10


def applies(classes: int) -> bool:
    """Whether the targets are real, and the precision is float32."""
    return not classes and float_dtype() == np.float32


def on_principal_axes(training: NDArray[Any], x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both sets of rows, after the rotation that makes the training columns orthogonal.

    A duration is lost in the rounding of products with its start and end. As a column of its own
    it keeps its digits, however small it is.
    """
    wide = training.astype(float)
    _, values, axes = np.linalg.svd(np.linalg.qr(wide, mode="r"))
    turned = (wide @ axes.T).astype(training.dtype)
    turned[:, np.sum(values > _WEAKEST * values[0]) :] = 0
    return turned, (x @ axes.T).astype(x.dtype)


def centred(predictive: Predictive) -> tuple[Predictive, NDArray[Any]]:
    """About 0, and the means taken off, as a far one would round its interval's width away."""
    if not isinstance(predictive, Normal):
        return predictive, np.zeros(predictive.row_shape)
    mean = np.asarray(predictive.loc)
    return set_fields(copy.copy(predictive), loc=np.zeros_like(mean)), mean


def notes(names: Sequence[str], rows: int, width: int) -> list[str]:
    """Of the methods that may fit another model than in float64, to this many training rows."""
    found = []
    if "gp" in names:
        found.append(
            "In float32, gp smooths over differences below about 2% of the target's standard "
            "deviation. Where the noise is as small as that, float64 can fit better."
        )
    if rows <= width + 1 and any(METHODS[name].is_isotropic for name in names):
        found.append(
            "With so many inputs a linear fit can pass through every training row. Its noise is "
            "then set by rounding, so its figures in float32 can differ from float64's."
        )
    return found


def rounding_warnings(
    name: str, raw: Columns, losses: NDArray[Any], domains: Sequence[Domain]
) -> list[str]:
    """Where one method's figures are not float64's. `losses` are in the target's deviations."""
    found = []
    if np.median(losses) * LARGEST_GAIN < 1:
        found.append(
            f"The errors of {name} are so small that float32's rounding is a part of them, so its "
            f"coverage and calibration are not sure. To settle it, {use_float64()}."
        )
    if swamped := [
        domain.name
        for domain in domains
        if raw["epistemic"][domain.rows].sum() > LARGEST_GAIN * raw["aleatoric"][domain.rows].sum()
    ]:
        found.append(
            f"In {listed(swamped)}, the aleatoric variance of {name} is lost in float32's rounding "
            f"of the epistemic one. For that figure, {use_float64()}."
        )
    return found
