"""The risk of minimum-norm, ridge and Bayesian linear regression, in and out of distribution."""

from reliability_jax.risk._asymptotic import asymptotic
from reliability_jax.risk._conditional import conditional
from reliability_jax.risk._expected import expected
from reliability_jax.risk._logistic import LogisticRisk, logistic
from reliability_jax.risk._logits import Logits as Logits  # for studies; no promise
from reliability_jax.risk._optimal import OptimalRidge, optimal_ridge
from reliability_jax.risk._result import Risk
from reliability_jax.risk._sample import SampledBlocks as SampledBlocks  # for studies; no promise
from reliability_jax.risk._sample import sample

__all__ = [
    "LogisticRisk",
    "OptimalRidge",
    "Risk",
    "asymptotic",
    "conditional",
    "expected",
    "logistic",
    "optimal_ridge",
    "sample",
]
