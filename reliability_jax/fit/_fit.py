"""The one interface of fits."""

from typing import NamedTuple

import jax

from reliability_jax._errors import MissingMethod
from reliability_jax._numerics.typed import PyTree
from reliability_jax.fit._status import Judged
from reliability_jax.predictive import Predictive


class Draws(NamedTuple):
    """Draws of one fit's parameters, and how well each explains each row.

    Attributes:
        params: A pytree of arrays `(chains, draws, ...)`.
        log_likelihood: `(chains, draws, rows)`.
        log_weights: For draws from an approximation q, log p(params, rows) - log q(params) up to a
            constant, `(chains, draws)`. None for draws from the posterior itself.
        sampled: False if they are no sample of anything, as an ensemble's optima are not.
    """

    params: PyTree
    log_likelihood: jax.Array
    log_weights: jax.Array | None = None
    sampled: bool = True


class Fit(Judged):
    """An exact fit, a Gaussian process, a network or a calibrator; `rj.as_fit` wraps any other.

    Each has a `status`, predicts by `predictive(key, x)`, and goes to `rj.io.save`. For your own,
    subclass it as an `rj.pytree` with a field `ok`.

    Example:
        >>> key, x, y = jax.random.key(0), jnp.array([[1.0], [2.0]]), jnp.array([1.0, 2.0])
        >>> line = rj.exact.linear(x, y, prior_std=1, noise_std=0.1)
        >>> for fit in line, rj.gp.condition(rj.gp.Linear(), x, y, noise_std=0.1):
        ...     print(fit.status.ok, f"{fit.predictive(key, [[3.0]]).mean[0]:.2f}")
        True 2.99
        True 2.99
    """

    def predictive(self, key: jax.Array, x: PyTree) -> Predictive:
        """The predictions for the rows of `x`. A fit that draws nothing has no use for the key."""
        raise MissingMethod.of(self, "predictive")

    def posterior_draws(self, key: jax.Array, x: PyTree, y: jax.Array, draws: int) -> Draws:
        """For one fit and the rows that it saw: what `rj.infer.loo` and `rj.io.to_arviz` read.

        A fit that holds draws of its own gives them all, whatever `draws` is.
        """
        raise MissingMethod.of(self, "posterior_draws")

    def left_out(self, x: PyTree, y: jax.Array) -> Predictive | None:
        """Each of those rows' prediction from all the others, if there is a closed form."""
        return None
