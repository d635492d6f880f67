"""What predictions are: one distribution for each row."""

from reliability_jax.predictive._categorical import Categorical
from reliability_jax.predictive._kinds import Predictive
from reliability_jax.predictive._mixture import Mixture
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._samples import Samples
from reliability_jax.predictive._selection import take_rows
from reliability_jax.predictive._site import SiteMixture
from reliability_jax.predictive._student_t import StudentT
from reliability_jax.predictive._uncertainty import Uncertainty, uncertainty
from reliability_jax.predictive._warped import Warped

__all__ = [
    "Categorical",
    "Mixture",
    "Normal",
    "Predictive",
    "Samples",
    "SiteMixture",
    "StudentT",
    "Uncertainty",
    "Warped",
    "take_rows",
    "uncertainty",
]
