"""Approximate inference on a `LogJoint`, and checks of how wrong it is.

Every method is `method(key, joint, *, init=None, ...) -> (posterior, info)`, and works under `jit`
and `vmap`. `init` is an unconstrained z. None raises on a numerical failure: read `info.ok`, and
`summary(info)` for advice.
"""

from reliability_jax.infer._checks import (
    PredictiveCheck,
    posterior_predictive_check,
    prior_predictive_check,
)
from reliability_jax.infer._compare import Comparison, compare, kl
from reliability_jax.infer._diagnostics import ChainInfo, diagnose
from reliability_jax.infer._elbo import elbo
from reliability_jax.infer._hamiltonian import HamiltonianInfo, hmc, nuts
from reliability_jax.infer._importance import ImportanceInfo, importance
from reliability_jax.infer._info import Info, summary
from reliability_jax.infer._langevin import LangevinInfo, sghmc, sgld
from reliability_jax.infer._laplace import LaplaceInfo, laplace
from reliability_jax.infer._loo import Loo, loo
from reliability_jax.infer._map import OptimumInfo, map_estimate
from reliability_jax.infer._mclmc import MclmcInfo, mclmc
from reliability_jax.infer._projections import information_projection, moment_projection
from reliability_jax.infer._smc import SmcInfo, smc
from reliability_jax.infer._vi import ViInfo, vi

__all__ = [
    "ChainInfo",
    "Comparison",
    "HamiltonianInfo",
    "ImportanceInfo",
    "Info",
    "LangevinInfo",
    "LaplaceInfo",
    "Loo",
    "MclmcInfo",
    "OptimumInfo",
    "PredictiveCheck",
    "SmcInfo",
    "ViInfo",
    "compare",
    "diagnose",
    "elbo",
    "hmc",
    "importance",
    "information_projection",
    "kl",
    "laplace",
    "loo",
    "map_estimate",
    "mclmc",
    "moment_projection",
    "nuts",
    "posterior_predictive_check",
    "prior_predictive_check",
    "sghmc",
    "sgld",
    "smc",
    "summary",
    "vi",
]
