"""Scores of predictions, as means over rows. Losses are in natural logs; lower is better."""

from reliability_jax.metrics._scores import coverage, nll, rmse

__all__ = ["coverage", "nll", "rmse"]
