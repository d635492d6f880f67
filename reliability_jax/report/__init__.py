"""Figures and tables from labelled results."""

from reliability_jax.report._page.writing import write_report
from reliability_jax.report._plots import (
    pit_histogram,
    predictive_bands,
    reliability_diagram,
    risk_coverage_plot,
)
from reliability_jax.report._risk.figures import risk_figure, table_risk_figure
from reliability_jax.report._tidy import tidy

__all__ = [
    "pit_histogram",
    "predictive_bands",
    "reliability_diagram",
    "risk_coverage_plot",
    "risk_figure",
    "table_risk_figure",
    "tidy",
    "write_report",
]
