"""Bayesian neural networks.

Every method is `method(key, network, likelihood, x, y, ...) -> (fitted, info)`, takes the options
of `Training`, and works under `jit` and `vmap` on arrays. Predictions have a gradient in `x`. A fit
has one only from `laplace` without training: the others raise.
"""

from reliability_jax.bnn._adapters import from_equinox, from_flax
from reliability_jax.bnn._architectures import cnn, mlp
from reliability_jax.bnn._features import features
from reliability_jax.bnn._fitted import Fitted, Members
from reliability_jax.bnn._ivon import ivon
from reliability_jax.bnn._laplace import LaplaceInfo, laplace
from reliability_jax.bnn._laplace_fit import Laplace
from reliability_jax.bnn._likelihoods import (
    Bernoulli,
    Categorical,
    Gaussian,
    Heteroscedastic,
    Likelihood,
    Poisson,
)
from reliability_jax.bnn._network import Network
from reliability_jax.bnn._points import dropout, ensemble, single
from reliability_jax.bnn._problem import Training
from reliability_jax.bnn._resnet import resnet
from reliability_jax.bnn._samplers import SamplerInfo, mcmc, sgmcmc
from reliability_jax.bnn._swag import swag
from reliability_jax.bnn._training import TrainingInfo
from reliability_jax.bnn._vi import MeanField, vi

__all__ = [
    "Bernoulli",
    "Categorical",
    "Fitted",
    "Gaussian",
    "Heteroscedastic",
    "Laplace",
    "LaplaceInfo",
    "Likelihood",
    "MeanField",
    "Members",
    "Network",
    "Poisson",
    "SamplerInfo",
    "Training",
    "TrainingInfo",
    "cnn",
    "dropout",
    "ensemble",
    "features",
    "from_equinox",
    "from_flax",
    "ivon",
    "laplace",
    "mcmc",
    "mlp",
    "resnet",
    "sgmcmc",
    "single",
    "swag",
    "vi",
]
