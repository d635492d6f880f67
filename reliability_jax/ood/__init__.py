"""Scores of how foreign a row is, from a network's logits or features.

Each is higher where a row seems more foreign, as the entropies of `rj.uncertainty` are, so it goes
straight to `rj.metrics.auroc`. Arrays are `(..., rows, columns)`, with leading axes that broadcast,
and scores are `(..., rows)`. A fit of `rj.bnn` gives them by `outputs(x)` and `features(x)`.
"""

from reliability_jax.ood._scores import energy, mahalanobis, max_logit, nearest_neighbour

__all__ = ["energy", "mahalanobis", "max_logit", "nearest_neighbour"]
