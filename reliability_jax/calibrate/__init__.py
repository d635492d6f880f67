"""Recalibration. Fit on rows that the model was not trained on, and score on others again.

Each fit compiles, and returns a `Calibrator`: a pytree that maps a predictive to a predictive.
`temperature` never changes the predicted class; the other maps of classes can.
"""

from reliability_jax.calibrate._base import Calibrator, fitted
from reliability_jax.calibrate._curves import Histogram, Isotonic, histogram, isotonic
from reliability_jax.calibrate._label_shift import LabelShift, label_shift
from reliability_jax.calibrate._platt import Platt, platt
from reliability_jax.calibrate._regression import (
    QuantileMap,
    VarianceScaling,
    quantile,
    variance_scaling,
)
from reliability_jax.calibrate._temperature import Temperature, temperature

__all__ = [
    "Calibrator",
    "Histogram",
    "Isotonic",
    "LabelShift",
    "Platt",
    "QuantileMap",
    "Temperature",
    "VarianceScaling",
    "fitted",
    "histogram",
    "isotonic",
    "label_shift",
    "platt",
    "quantile",
    "temperature",
    "variance_scaling",
]
