"""What the likelihoods predict, where no public class serves."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaincc, ndtr

from reliability_jax._numerics import checks, counts
from reliability_jax._numerics.checks import Numbers, Shape
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import lower_solve, matmul, plain_cholesky
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree, static, without_checks
from reliability_jax._numerics.roots import first_reaching
from reliability_jax._numerics.rows import checked_with_gaps, event_axes, shape_with_targets
from reliability_jax.predictive import Normal, Predictive

COUNT = checks.Domain(
    "a whole number of at least 0", lambda y: checks.NON_NEGATIVE.contains(y) & (y == y.round())
)
# By the bytes of a float: above this, `gammaincc` rounds by more than its expansion errs.
_LARGE_COUNT = {4: 100, 8: 10_000}


class _Independent(Predictive):
    """Whole numbers, each with one parameter. A row is one of them, or a vector."""

    natural: jax.Array

    class_count = 0
    is_continuous = False

    @property
    def row_shape(self) -> Shape:
        return self.natural.shape[: self.natural.ndim - len(self.event_shape)]

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        axis, shape = len(self.row_shape) - 1, (checks.checked_count("draws", draws),)
        return jnp.moveaxis(self._drawn(key, shape + self.natural.shape), 0, axis)

    def _drawn(self, key: jax.Array, shape: Shape) -> jax.Array:
        raise NotImplementedError

    def _beside(self, y: Numbers, domain: checks.Domain) -> list[jax.Array]:
        """The targets and the parameters, in one shape."""
        y = self._for_rows(y, domain)
        return [y, jnp.broadcast_to(self.natural, y.shape).astype(y.dtype)]

    def _at_levels(self, q: Numbers) -> list[jax.Array]:
        q = checks.checked("q", q, checks.PROBABILITY, checks.float_dtype(self.natural, q))
        checks.broadcast_shape(predictions=self.natural.shape, q=q.shape)
        return jnp.broadcast_arrays(*jax.lax.stop_gradient((q, self.mean.astype(q.dtype))))


@pytree
class Counts(_Independent):
    """Poisson counts, with the means exp(natural)."""

    natural: jax.Array
    event_shape: Shape = static(default=())

    @property
    def mean(self) -> jax.Array:
        """The rates."""
        return jnp.exp(self.natural)

    variance = mean

    def log_prob(self, y: Numbers) -> jax.Array:
        """Of each whole row."""
        y, logs = self._beside(y, COUNT)
        each = counts.poisson(y, counts.Positive(jnp.exp(logs), logs))
        return spoiled_by(each, y).sum(event_axes(self.event_shape))

    def cdf(self, y: Numbers) -> jax.Array:
        """Of each component."""
        y, logs = self._beside(y, checks.NOT_NAN)
        return _poisson_cdf(y, jnp.exp(logs))

    def quantile(self, q: Numbers) -> jax.Array:
        """The least count whose `cdf` is at least `q`."""
        q, rate = self._at_levels(q)
        # By Bernstein's inequality, less than e^-40 lies above this.
        high = spoiled_by(jnp.ceil(rate + 10 * jnp.sqrt(rate) + 30), q)
        found = first_reaching(lambda y: _poisson_cdf(y, rate) >= q, jnp.zeros_like(rate), high)
        return jnp.where(q == 1, jnp.inf, found)

    def _drawn(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.poisson(key, jnp.broadcast_to(self.mean, shape))


def _poisson_cdf(y: jax.Array, rate: jax.Array) -> jax.Array:
    outside = (y < 0) | (y == jnp.inf)
    above = jnp.floor(jnp.where(outside, 0, y)) + 1
    large = above > _LARGE_COUNT[rate.dtype.itemsize]
    direct = gammaincc(jnp.where(large, 1, above), rate)
    return jnp.where(outside, y > 0, jnp.where(large, _nearly_normal(above, rate), direct))


def _nearly_normal(above: jax.Array, rate: jax.Array) -> jax.Array:
    """`gammaincc` by Temme's uniform expansion, in which no large terms cancel."""
    excess = jnp.clip((rate - above) / above, -0.9, 9)  # beyond these, it is 0 or 1
    near = abs(excess) < 0.05
    far = jnp.where(near, 1, excess)
    series = jnp.polyval(jnp.array([2 / n for n in range(12, 1, -1)], rate.dtype), -excess)
    eta = excess * jnp.sqrt(jnp.where(near, series, 2 * (far - jnp.log1p(far)) / far**2))
    skew = -1 / 3 + eta / 12 - 2 * eta**2 / 135 + eta**3 / 864 - 1 / 540 / above
    z = eta * jnp.sqrt(above)
    return ndtr(-z) + skew * jnp.exp(-(z**2) / 2) / jnp.sqrt(2 * math.pi * above)


@pytree
class Labels(_Independent):
    """0 or 1 for each label, with the logits `natural`."""

    natural: jax.Array
    event_shape: Shape = static(default=())

    @property
    def mean(self) -> jax.Array:
        """Each label's probability."""
        return jax.nn.sigmoid(self.natural)

    @property
    def variance(self) -> jax.Array:
        """p (1 - p)."""
        return self.mean * jax.nn.sigmoid(-self.natural)

    def log_prob(self, y: Numbers) -> jax.Array:
        """Of each whole row."""
        y, logits = self._beside(y, checks.BINARY)
        return jax.nn.log_sigmoid((2 * y - 1) * logits).sum(event_axes(self.event_shape))

    def cdf(self, y: Numbers) -> jax.Array:
        """Of each label."""
        y, logits = self._beside(y, checks.NOT_NAN)
        return jnp.select([y < 0, y < 1, y >= 1], [0, jax.nn.sigmoid(-logits), 1], jnp.nan)

    def quantile(self, q: Numbers) -> jax.Array:
        """0 or 1."""
        q, chance = self._at_levels(q)
        return spoiled_by((q > 1 - chance).astype(q.dtype), q + chance)

    def _drawn(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.bernoulli(key, jnp.broadcast_to(self.mean, shape)).astype(jnp.int32)


@pytree
class CorrelatedNormal(Predictive):
    """N(mean, diag(noise_variance) + epistemic_covariance) for each row, which is a vector."""

    mean: jax.Array
    noise_variance: jax.Array
    epistemic_covariance: jax.Array

    class_count = 0
    is_continuous = True
    _takes_gaps = True

    @property
    def event_shape(self) -> Shape:
        """`(targets,)`."""
        return self.mean.shape[-1:]

    @property
    def row_shape(self) -> Shape:
        """`(..., rows)`."""
        return self.mean.shape[:-1]

    @property
    def epistemic_variance(self) -> jax.Array:
        """Of each component."""
        return jnp.linalg.diagonal(self.epistemic_covariance)

    @property
    def variance(self) -> jax.Array:
        """Of each component."""
        return self.noise_variance + self.epistemic_variance

    def split_uncertainty(self) -> tuple[jax.Array, jax.Array]:
        """Each as it is held."""
        return self.noise_variance, self.epistemic_variance

    def cdf(self, y: Numbers) -> jax.Array:
        """Of each component."""
        return self._components.cdf(y)

    def quantile(self, q: Numbers) -> jax.Array:
        """Of each component."""
        return self._components.quantile(q)

    def log_prob(self, y: Numbers) -> jax.Array:
        """Of each whole row. A NaN in it is left out."""
        y, gaps = checked_with_gaps(y, self.event_shape, checks.float_dtype(self.mean, y))
        shape_with_targets(self.row_shape, y.shape, self.event_shape)
        if not y.ndim:
            y, gaps = (jnp.broadcast_to(part, self.event_shape) for part in (y, gaps))
        leads = self.row_shape, y.shape[:-1]
        return map_leading(CorrelatedNormal._of_row, (self, (y, ~gaps)), leads)

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """`(..., draws, rows, targets)`."""
        shape = (*self.mean.shape, checks.checked_count("draws", draws))
        white = jax.random.normal(key, shape, self.mean.dtype)
        drawn = self.mean[..., None] + matmul(plain_cholesky(self._covariance), white)
        return jnp.moveaxis(drawn, -1, -3)

    @property
    def _components(self) -> Normal:
        fields = {"loc": self.mean, "scale": jnp.sqrt(self.variance)}
        epistemic, event = self.epistemic_variance, self.event_shape
        return without_checks(Normal, **fields, epistemic_variance=epistemic, event_shape=event)

    @property
    def _covariance(self) -> jax.Array:
        doubt = self.epistemic_covariance
        diagonal = jnp.broadcast_to(jnp.eye(doubt.shape[-1], dtype=bool), doubt.shape)
        return doubt + jnp.where(diagonal, self.noise_variance[..., None], 0)

    def _of_row(self, target: tuple[jax.Array, jax.Array]) -> jax.Array:
        y, known = target
        identity = jnp.eye(len(y), dtype=y.dtype)
        factor = plain_cholesky(jnp.where(known[:, None] & known[None], self._covariance, identity))
        z = lower_solve(factor, jnp.where(known, y - self.mean, 0))
        each = z**2 / 2 + jnp.log(jnp.diagonal(factor)) + math.log(2 * math.pi) / 2
        return -each.sum(where=known)
