from ._page.writing import write_report
from ._plots import (
    pit_histogram,
    predictive_bands,
    reliability_diagram,
    risk_coverage_plot,
)
from ._risk.conclusion import risk_conclusion
from ._risk.figures import classification_risk_figure, risk_figure, table_risk_figure
from ._tidy import tidy

__all__ = [
    "classification_risk_figure",
    "pit_histogram",
    "predictive_bands",
    "reliability_diagram",
    "risk_conclusion",
    "risk_coverage_plot",
    "risk_figure",
    "table_risk_figure",
    "tidy",
    "write_report",
]
