"""Fits and posteriors in closed form.

Each posterior has `mean`, `log_evidence`, `ok`, `sample(key, draws)`, `predict` and `moments`, and
a NumPyro twin of the same name in `rj.models`.
"""

from reliability_jax.exact._beta_bernoulli import BetaPosterior, beta_bernoulli
from reliability_jax.exact._cross_validation import CrossValidation, cross_validate
from reliability_jax.exact._evidence import linear_by_evidence
from reliability_jax.exact._linear import LinearPosterior, linear
from reliability_jax.exact._normal_gamma import NormalGammaPosterior, normal_gamma
from reliability_jax.exact._normal_mean import NormalMeanPosterior, normal_mean
from reliability_jax.exact._ridge import ridge

__all__ = [
    "BetaPosterior",
    "CrossValidation",
    "LinearPosterior",
    "NormalGammaPosterior",
    "NormalMeanPosterior",
    "beta_bernoulli",
    "cross_validate",
    "linear",
    "linear_by_evidence",
    "normal_gamma",
    "normal_mean",
    "ridge",
]
