"""Figures and tables from labelled results."""

from reliability_jax.report._risk_figures import risk_figure, table_risk_figure
from reliability_jax.report._tidy import tidy

__all__ = ["risk_figure", "table_risk_figure", "tidy"]
