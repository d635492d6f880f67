"""Any continuous predictive, stretched about a centre."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape
from reliability_jax._numerics.pytree import pytree
from reliability_jax.predictive._base import Predictive, Rows
from reliability_jax.predictive._marks import Marks


def stretched(predictive: Predictive, factor: jax.Array | float, centre: jax.Array) -> Predictive:
    """The distribution of centre + factor (Y - centre), for a scalar factor other than 0."""
    if hasattr(predictive, "stretched"):
        return predictive.stretched(factor, centre)
    if not predictive.is_continuous:
        raise TypeError(f"a {type(predictive).__name__} is not continuous, so cannot be rescaled")
    centre = jnp.broadcast_to(centre, predictive.row_shape)
    return Stretched(predictive, jnp.full_like(centre, factor), centre)


@pytree
class Stretched(Predictive):
    """For a predictive with no `stretched` of its own. Both arrays are `(..., rows)`.

    Mirrored, its small probabilities come from 1 - cdf, and so stop at the rounding of 1.
    """

    base: Predictive
    factor: jax.Array
    centre: jax.Array

    class_count = 0
    is_continuous = True

    @property
    def row_shape(self) -> Shape:
        return self.centre.shape

    @property
    def mean(self) -> jax.Array:
        return self._moved(self.base.mean)

    @property
    def variance(self) -> jax.Array:
        return self.factor**2 * self.base.variance

    def log_prob(self, y: Numbers) -> jax.Array:
        logs, factor = jnp.broadcast_arrays(self.base.log_prob(self._before(y)), self.factor)
        return logs - jnp.log(abs(factor))

    def cdf(self, y: Numbers) -> jax.Array:
        below, factor = jnp.broadcast_arrays(self.base.cdf(self._before(y)), self.factor)
        above = jnp.where(1 - below < self._finest, self._finest, 1 - below)
        return jnp.where(factor < 0, above, below)

    def quantile(self, q: Numbers) -> jax.Array:
        q = checks.checked("q", q, checks.PROBABILITY, self.centre.dtype)
        q, factor = jnp.broadcast_arrays(q, self.factor)
        mirrored = 1 - jnp.where(q > 0, jnp.maximum(q, self._finest), q)
        return self._moved(self.base.quantile(jnp.where(factor < 0, mirrored, q)))

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        each = jax.vmap(lambda key: self.base.sample(key, 1).reshape(self.row_shape))
        return jnp.moveaxis(self._moved(each(jax.random.split(key, draws))), 0, -2)

    def take_rows(self, rows: Rows) -> "Stretched":
        factor, centre = self.factor[..., rows], self.centre[..., rows]
        return Stretched(self.base.take_rows(rows), factor, centre)

    def split_uncertainty(self) -> tuple[jax.Array, jax.Array]:
        aleatoric, epistemic = self.base.split_uncertainty()
        return self.factor**2 * aleatoric, self.factor**2 * epistemic

    @property
    def _marks(self) -> Marks | None:
        return self.base._marks

    def _with_marks(self, marks: Marks | None) -> "Stretched":
        return replace(self, base=self.base._with_marks(marks))

    @property
    def _finest(self) -> float:
        return float(jnp.finfo(self.centre.dtype).epsneg)

    def _moved(self, values: jax.Array) -> jax.Array:
        values, factor, centre = jnp.broadcast_arrays(values, self.factor, self.centre)
        return centre + factor * (values - centre)

    def _before(self, y: Numbers) -> jax.Array:
        y = self._for_rows(y, checks.NOT_NAN)
        y, factor, centre = jnp.broadcast_arrays(y, self.factor, self.centre)
        return centre + (y - centre) / factor
