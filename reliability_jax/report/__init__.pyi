from ._page.writing import write_report
from ._plots import (
    pit_histogram,
    predictive_bands,
    reliability_diagram,
    risk_coverage_plot,
)
from ._risk.figures import risk_figure, table_risk_figure
from ._tidy import tidy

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
