"""Some of a predictive's rows."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from reliability_jax._numerics.pytree import without_checks
from reliability_jax.predictive._categorical import Categorical
from reliability_jax.predictive._mixture import Mixture
from reliability_jax.predictive._site import SiteMixture
from reliability_jax.predictive._warped import Warped


def take_rows(predictive: Any, rows: Any) -> Any:
    """The predictions for these rows, such as those set aside for calibration.

    Args:
        predictive: Any predictive but a `SiteMixture`, or an array whose last axis is the rows.
        rows: A slice, a vector of indices, or a concrete boolean mask.

    Example:
        >>> rj.take_rows(rj.Normal([1.0, 2.0, 3.0], 1.0), slice(1, None)).mean
        Array([2., 3.], dtype=float32)
    """
    rows = rows if isinstance(rows, slice | np.ndarray) else jax.numpy.asarray(rows)
    match predictive:
        case Categorical():
            return without_checks(
                Categorical,
                probs=predictive.probs[..., rows, :],
                log_probs=predictive.log_probs[..., rows, :],
                epistemic_entropy=predictive.epistemic_entropy[..., rows],
            )
        case Mixture():
            members, weights = take_rows(predictive.members, rows), predictive.log_weights
            return without_checks(Mixture, members=members, log_weights=weights)
        case Warped():
            return replace(predictive, base=take_rows(predictive.base, rows))
        case SiteMixture():
            raise TypeError(
                "a SiteMixture keeps all its rows: pick them with a mask as weights=, "
                "or take them from its per_row=True scores"
            )
    return jax.tree.map(lambda leaf: leaf[..., rows], predictive)
