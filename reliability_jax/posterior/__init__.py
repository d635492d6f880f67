"""What fits return, and what they predict."""

from reliability_jax.posterior._base import Posterior
from reliability_jax.posterior._draws import PointPosterior, SampledPosterior
from reliability_jax.posterior._gaussian import GaussianPosterior
from reliability_jax.posterior._guide import GuidePosterior
from reliability_jax.posterior._predict import predict

__all__ = [
    "GaussianPosterior",
    "GuidePosterior",
    "PointPosterior",
    "Posterior",
    "SampledPosterior",
    "predict",
]
