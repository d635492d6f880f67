"""How far a model's predictions can be trusted, on familiar data and under shift.

Subpackages load on first use, and importing this package changes no JAX setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "Normal",
    "Uncertainty",
    "exact",
    "io",
    "metrics",
    "report",
    "risk",
    "studies",
    "sweep",
    "uncertainty",
]

_PREDICTIVE_NAMES = {"Normal", "Uncertainty", "uncertainty"}

if TYPE_CHECKING:
    from reliability_jax import exact, io, metrics, report, risk, studies, sweep
    from reliability_jax.predictive import Normal, Uncertainty, uncertainty
else:

    def __getattr__(name: str) -> object:
        if name in _PREDICTIVE_NAMES:
            return getattr(import_module(f"{__name__}.predictive"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
