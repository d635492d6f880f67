"""The split of a prediction's uncertainty into noise and ignorance."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from reliability_jax.predictive._normal import Normal


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Variances for each row, with `total = aleatoric + epistemic`."""

    total: jax.Array
    aleatoric: jax.Array
    epistemic: jax.Array


def uncertainty(predictive: Normal) -> Uncertainty:
    """Split each row's variance into noise (aleatoric) and what more data would remove (epistemic).

    The aleatoric part is the total less the epistemic part. So it is only known to within the
    rounding error of the total, and is NaN where both are infinite.

    Args:
        predictive: Predictions of shape `(..., rows)`, which each part has too.

    Example:
        >>> rj.uncertainty(rj.Normal([0.0], [2.0], epistemic_variance=[1.0])).aleatoric
        Array([3.], dtype=float32)
    """
    total, epistemic = predictive.variance, predictive.epistemic_variance
    return Uncertainty(total, jnp.maximum(total - epistemic, 0), epistemic)
