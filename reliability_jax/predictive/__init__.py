"""What predictions are: one distribution for each row."""

from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._uncertainty import Uncertainty, uncertainty

__all__ = ["Normal", "Uncertainty", "uncertainty"]
