"""Fits and posteriors in closed form."""

from reliability_jax.exact._linear import LinearPosterior, linear
from reliability_jax.exact._ridge import ridge

__all__ = ["LinearPosterior", "linear", "ridge"]
