"""Intervals and sets that cover with probability at least 1 - alpha, whatever the model.

The guarantee is an average over calibration and test rows that are exchangeable, and that took no
part in training or recalibrating the model.
"""

from reliability_jax.conformal._adaptive import Adaptive, adaptive
from reliability_jax.conformal._regions import Intervals, Sets
from reliability_jax.conformal._shift import DensityRatio, density_ratio, effective_sample_size
from reliability_jax.conformal._split import Conformal, split
from reliability_jax.conformal._threshold import threshold

__all__ = [
    "Adaptive",
    "Conformal",
    "DensityRatio",
    "Intervals",
    "Sets",
    "adaptive",
    "density_ratio",
    "effective_sample_size",
    "split",
    "threshold",
]
