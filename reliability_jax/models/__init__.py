"""NumPyro models: a twin for each posterior of `rj.exact`, and two classifiers.

Their inputs are `x`, their observed site and its data are `y`, and none adds an intercept.
"""

from reliability_jax.models._means import beta_bernoulli, normal_mean
from reliability_jax.models._regression import linear, logistic, normal_gamma, softmax

__all__ = ["beta_bernoulli", "linear", "logistic", "normal_gamma", "normal_mean", "softmax"]
