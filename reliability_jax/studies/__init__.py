"""Whole experiments that return labelled results."""

from reliability_jax.studies._corruptions import corruption_scores
from reliability_jax.studies._gaussian import gaussian_risk
from reliability_jax.studies._ranks import simulation_based_calibration
from reliability_jax.studies._table import table_risk

__all__ = ["corruption_scores", "gaussian_risk", "simulation_based_calibration", "table_risk"]
