"""How far a model's predictions can be trusted, on familiar data and under shift.

Subpackages load on first use, and importing this package changes no JAX setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "Categorical",
    "GaussianPosterior",
    "GuidePosterior",
    "LogJoint",
    "Mixture",
    "Normal",
    "PointPosterior",
    "Posterior",
    "Predictive",
    "SampledPosterior",
    "Samples",
    "SiteMixture",
    "StudentT",
    "Uncertainty",
    "Warped",
    "attacks",
    "augment",
    "bnn",
    "calibrate",
    "conformal",
    "corrupt",
    "exact",
    "gp",
    "infer",
    "io",
    "log_joint",
    "metrics",
    "models",
    "permutation",
    "predict",
    "report",
    "risk",
    "studies",
    "sweep",
    "take_rows",
    "uncertainty",
]

if TYPE_CHECKING:
    from reliability_jax import (
        attacks,
        augment,
        bnn,
        calibrate,
        conformal,
        corrupt,
        exact,
        gp,
        infer,
        io,
        metrics,
        models,
        report,
        risk,
        studies,
        sweep,
    )
    from reliability_jax._numerics.shuffle import permutation
    from reliability_jax.joint import LogJoint, log_joint
    from reliability_jax.posterior import (
        GaussianPosterior,
        GuidePosterior,
        PointPosterior,
        Posterior,
        SampledPosterior,
        predict,
    )
    from reliability_jax.predictive import (
        Categorical,
        Mixture,
        Normal,
        Predictive,
        Samples,
        SiteMixture,
        StudentT,
        Uncertainty,
        Warped,
        take_rows,
        uncertainty,
    )
else:
    # Where classes and functions live. Every other name in __all__ is a subpackage.
    _HOMES = {
        "predictive": (
            *("Categorical", "Mixture", "Normal", "Predictive", "Samples", "SiteMixture"),
            *("StudentT", "Uncertainty", "Warped", "take_rows", "uncertainty"),
        ),
        "_numerics.shuffle": ("permutation",),
        "joint": ("LogJoint", "log_joint"),
        "posterior": (
            *("GaussianPosterior", "GuidePosterior", "PointPosterior", "Posterior"),
            *("SampledPosterior", "predict"),
        ),
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
