"""Scores of predictions. Losses are in natural logs, and lower is better.

Predictions and targets have the shape `(..., rows)`, and results keep the leading axes. `weights`
has one entry for each row: non-negative numbers, or a boolean mask. A row of weight 0 is ignored,
whatever it holds. Vector targets are `(..., rows, components)`.
"""

from reliability_jax._numerics.ranking import RiskCoverage
from reliability_jax.metrics._calibration import (
    ReliabilityCurve,
    debiased_ece,
    ece,
    max_calibration_error,
    reliability_curve,
)
from reliability_jax.metrics._classes import auc, confusion_matrix, precision, recall
from reliability_jax.metrics._confidence import top_label
from reliability_jax.metrics._crps import crps
from reliability_jax.metrics._energy import energy_score
from reliability_jax.metrics._estimated import estimated_error
from reliability_jax.metrics._intervals import coverage, interval_score, interval_width
from reliability_jax.metrics._pit import pit, quantile_calibration_error
from reliability_jax.metrics._ranking import aupr, aurc, auroc, fpr_at_tpr, risk_coverage
from reliability_jax.metrics._resampling import (
    Bootstrap,
    CalibrationTest,
    bootstrap,
    calibration_test,
)
from reliability_jax.metrics._rows import from_rows
from reliability_jax.metrics._scores import accuracy, brier, nll, rmse
from reliability_jax.metrics._slices import Slices, worst_slice
from reliability_jax.metrics._smooth import smooth_ece

__all__ = [
    "Bootstrap",
    "CalibrationTest",
    "ReliabilityCurve",
    "RiskCoverage",
    "Slices",
    "accuracy",
    "auc",
    "aupr",
    "aurc",
    "auroc",
    "bootstrap",
    "brier",
    "calibration_test",
    "confusion_matrix",
    "coverage",
    "crps",
    "debiased_ece",
    "ece",
    "energy_score",
    "estimated_error",
    "fpr_at_tpr",
    "from_rows",
    "interval_score",
    "interval_width",
    "max_calibration_error",
    "nll",
    "pit",
    "precision",
    "quantile_calibration_error",
    "recall",
    "reliability_curve",
    "risk_coverage",
    "rmse",
    "smooth_ece",
    "top_label",
    "worst_slice",
]
