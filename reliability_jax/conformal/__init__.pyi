from ._adaptive import Adaptive, adaptive
from ._scores import Boxes, Ellipsoids, Intervals, Score, Sets
from ._selective import Selective, selective
from ._shift import DensityRatio, density_ratio, effective_sample_size
from ._split import Conformal, at_threshold, split
from ._stated import stated
from ._threshold import threshold

__all__ = [
    "Adaptive",
    "Boxes",
    "Conformal",
    "DensityRatio",
    "Ellipsoids",
    "Intervals",
    "Score",
    "Selective",
    "Sets",
    "adaptive",
    "at_threshold",
    "density_ratio",
    "effective_sample_size",
    "selective",
    "split",
    "stated",
    "threshold",
]
