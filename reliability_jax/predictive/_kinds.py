"""The types that stand for any predictive."""

from typing import Any, TypeAlias

from reliability_jax.predictive._categorical import Categorical
from reliability_jax.predictive._mixture import Mixture
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._samples import Samples
from reliability_jax.predictive._site import SiteMixture
from reliability_jax.predictive._student_t import StudentT
from reliability_jax.predictive._warped import Warped

RealPredictive: TypeAlias = Normal | StudentT | Samples | Mixture | SiteMixture | Warped
Predictive: TypeAlias = RealPredictive | Categorical


def class_count(predictive: Predictive) -> int:
    """The number of classes, or 0 for real targets."""
    members: Any = predictive.members if isinstance(predictive, Mixture) else predictive
    return members.probs.shape[-1] if has_classes(predictive) else 0


def has_classes(predictive: Predictive) -> bool:
    """Whether it predicts classes, not real numbers. Anything but a predictive is a TypeError."""
    if not isinstance(predictive, Predictive):
        raise TypeError(
            "predictive must be one such as rj.Normal or rj.Categorical, "
            f"not {type(predictive).__name__}"
        )
    members = predictive.members if isinstance(predictive, Mixture) else predictive
    return isinstance(members, Categorical)
