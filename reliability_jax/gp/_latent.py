"""The posterior over a function's values, which every kind of fit shares."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from reliability_jax._numerics.linalg import lower_solve, matmul
from reliability_jax._numerics.maps import map_chunks
from reliability_jax._numerics.memory import for_device
from reliability_jax._numerics.pytree import pytree
from reliability_jax.fit import Fit, Info
from reliability_jax.gp._kernels import Kernel, checked_matrix, variances
from reliability_jax.predictive import non_negative

Pair = tuple[jax.Array, jax.Array]

LARGEST = 20_000
_CHUNK_VALUES = 2**23


@dataclass(frozen=True, eq=False)
class Process(Info, Fit):
    """What regression and classification share."""

    log_evidence: jax.Array
    kernel: Kernel

    remedies: ClassVar = {
        "singular": (
            "The covariance matrix is singular to within rounding. Use float64, raise noise_std, "
            "or add a jitter of about 1e-5 times the kernel's variance; for classes, lower its "
            "amplitude."
        ),
        "out_of_steps": "The evidence was still rising when the steps ran out. Take more.",
        "no_slope": (
            "The kernel's gradient is not finite at a distance of 0, so no search was possible. "
            "Take square roots of distances before dividing them by a hyperparameter."
        ),
    }


@pytree
class Latent:
    """With v = factor^-1 (scales * k(points, x)), the mean is k(x, points) . coefficients.

    The covariance is k(x, x') - v . v', plus (inner^-1 v) . (inner^-1 v') for inducing points.
    """

    points: jax.Array
    coefficients: jax.Array
    factor: jax.Array
    scales: jax.Array | None = None
    inner: jax.Array | None = None

    def marginals(self, kernel: Kernel, X: jax.Array) -> Pair:
        """Each row's mean and variance, a bounded number of rows at a time."""

        def chunk(X: jax.Array) -> Pair:
            mean, learned, doubted = self.project(kernel, X)
            unexplained = non_negative(variances(kernel, X) - jnp.sum(learned**2, axis=0))
            return mean, unexplained + jnp.sum(doubted**2, axis=0)

        return map_chunks(chunk, X, size=rows_at_once(self.points))

    def joint(self, kernel: Kernel, X: jax.Array) -> Pair:
        """The mean, and the covariance between the rows."""
        mean, learned, doubted = self.project(kernel, X)
        return mean, checked_matrix(kernel, X, X) - matmul(learned.T, learned) + matmul(
            doubted.T, doubted
        )

    def project(self, kernel: Kernel, X: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The mean, v, and inner^-1 v."""
        cross = checked_matrix(kernel, self.points, X)
        scaled = cross if self.scales is None else self.scales[:, None] * cross
        learned = lower_solve(self.factor, scaled)
        doubted = learned[:0] if self.inner is None else lower_solve(self.inner, learned)
        return matmul(self.coefficients, cross), learned, doubted


def rows_at_once(points: jax.Array) -> int:
    """How many rows to set against these points in one matrix."""
    return max(for_device(_CHUNK_VALUES) // len(points), 1)
