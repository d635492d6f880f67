from ._assessment.requirements import check_requirements
from ._audit.study import audit
from ._corruptions import corruption_scores
from ._ranks import simulation_based_calibration
from ._risk.classification import classification_risk
from ._risk.gaussian import gaussian_risk
from ._risk.spectrum import spectrum_risk
from ._risk.table import table_risk
from ._score.study import score

__all__ = [
    "audit",
    "check_requirements",
    "classification_risk",
    "corruption_scores",
    "gaussian_risk",
    "score",
    "simulation_based_calibration",
    "spectrum_risk",
    "table_risk",
]
