"""Whole experiments that return labelled results."""

from reliability_jax.studies._gaussian import gaussian_risk
from reliability_jax.studies._ranks import simulation_based_calibration
from reliability_jax.studies._table import table_risk

__all__ = ["gaussian_risk", "simulation_based_calibration", "table_risk"]
