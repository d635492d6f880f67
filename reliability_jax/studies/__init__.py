"""Whole experiments that return labelled results."""

from reliability_jax.studies._assessment.requirements import check_requirements
from reliability_jax.studies._audit.study import audit
from reliability_jax.studies._corruptions import corruption_scores
from reliability_jax.studies._ranks import simulation_based_calibration
from reliability_jax.studies._risk.gaussian import gaussian_risk
from reliability_jax.studies._risk.table import table_risk
from reliability_jax.studies._score.study import score

__all__ = [
    "audit",
    "check_requirements",
    "corruption_scores",
    "gaussian_risk",
    "score",
    "simulation_based_calibration",
    "table_risk",
]
