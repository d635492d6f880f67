"""One posterior draw's distribution of a site, row by row: what a `SiteMixture` evaluates."""

import copy
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import logsumexp

from reliability_jax._numerics import checks, student_t
from reliability_jax._numerics.checks import DType, Shape
from reliability_jax._numerics.extended import safe_log
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import lower_solve, matmul, plain_cholesky
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax.joint._densities.tails import tails
from reliability_jax.joint._trace import unwrapped

MIXTURES = dist.MixtureSameFamily | dist.MixtureGeneral
ONE_SIDED = dist.LeftCensoredDistribution | dist.RightCensoredDistribution
MULTINOMIALS = dist.MultinomialProbs | dist.MultinomialLogits | dist.DirichletMultinomial
_ELLIPTICAL = dist.MultivariateNormal | dist.LowRankMultivariateNormal | dist.MultivariateStudentT


@pytree
class Law:
    """A `SiteLaw`. `fn` broadcasts to `shape`, which is that of the targets of all the rows."""

    fn: Any
    shape: Shape = static()
    takes_gaps: bool = static()
    has_cdf: bool = static()
    is_continuous: bool = static()
    part_shape: Shape = static()

    @staticmethod
    def of(fn: dist.Distribution, shape: Shape, event_dim: int, dtype: DType) -> "Law":
        """For a distribution with no mask, whose site has this many event axes."""
        takes_gaps = len(shape) > 1 and can_leave_out(fn)
        has_cdf = len(shape) == 1 and isinstance(fn, MIXTURES | ONE_SIDED)
        try:
            has_cdf = has_cdf and bool(jax.eval_shape(cdf, fn, jnp.zeros(shape, dtype)).shape)
        except NotImplementedError:
            has_cdf = False
        is_continuous = has_cdf and _is_smooth(fn)
        parts = shape[1 : len(shape) - event_dim]
        return Law(fn, shape, takes_gaps, has_cdf, is_continuous, parts)

    @property
    def target_shape(self) -> Shape:
        return self.shape[1:]

    @property
    def ties_rows(self) -> bool:
        return bool(self.fn.event_dim == len(self.shape))

    def log_prob(self, y: jax.Array, gaps: bool) -> jax.Array:
        logs = self._of_entries(y, gaps)
        return logs.reshape(len(logs), -1).sum(axis=1) if logs.ndim > 1 else logs

    def part_log_probs(self, y: jax.Array) -> jax.Array:
        logs = self._of_entries(y, False)
        return logs.reshape(len(logs), math.prod(self.part_shape), -1).sum(axis=2).T

    def repeated(self, rows: int) -> "Law":
        return Law(self.fn, (rows, *self.shape), can_leave_out(self.fn), False, False, ())

    def _of_entries(self, y: jax.Array, gaps: bool) -> jax.Array:
        logs = _log_prob_of_known(self.fn, y) if gaps else self.fn.log_prob(y)
        return jnp.broadcast_to(logs, self.shape[: len(self.shape) - self.fn.event_dim] or (1,))

    def cdf(self, y: jax.Array) -> jax.Array:
        return jnp.broadcast_to(cdf(self.fn, y), self.shape).astype(y.dtype)


def drawable(fn: Any) -> dist.Distribution:
    """NumPyro can draw from a multinomial only if its totals are concrete."""
    return WithTotals(fn) if checks.is_traced(fn.total_count) else cast(dist.Distribution, fn)


class WithTotals(dist.Distribution):
    """A multinomial whose totals are a leaf. NumPyro's are static, so cannot be arrays in `jit`."""

    pytree_data_fields = ("rest", "totals")

    def __init__(self, fn: Any) -> None:
        self.rest, self.totals = copy.copy(fn), jnp.asarray(fn.total_count)
        self.rest.total_count = None
        super().__init__(fn.batch_shape, fn.event_shape, validate_args=False)

    @property
    def whole(self) -> dist.Distribution:
        """The multinomial itself."""
        fn = copy.copy(self.rest)
        fn.total_count = self.totals
        return fn

    @property
    def support(self) -> dist.constraints.Constraint:
        return dist.constraints.multinomial(self.totals)

    @property
    def mean(self) -> jax.Array:
        return jnp.asarray(self.whole.mean)

    @property
    def variance(self) -> jax.Array:
        return jnp.asarray(self.whole.variance)

    def log_prob(self, value: Any) -> jax.Array:
        return jnp.asarray(self.whole.log_prob(value))

    def sample(self, key: Any, sample_shape: Shape = ()) -> jax.Array:
        shape, (probs_key, key) = sample_shape + self.batch_shape, jax.random.split(key)
        if isinstance(self.rest, dist.DirichletMultinomial):
            probs = dist.Dirichlet(self.rest.concentration).expand(shape).sample(probs_key)
        else:
            probs = jnp.broadcast_to(copy.copy(self.rest).probs, shape + self.event_shape)
        totals = jnp.broadcast_to(self.totals, shape)
        return jnp.asarray(jax.random.multinomial(key, totals, jax.lax.stop_gradient(probs)), int)


def components(mixture: Any) -> list[dist.Distribution]:
    """A list of them, or of one whose last batch axis runs over them."""
    if isinstance(mixture, dist.MixtureSameFamily):
        return [mixture.component_distribution]
    return list(mixture.component_distributions)


def log_shares(mixture: Any) -> jax.Array:
    """The log weights of the components, `(..., components)`."""
    mixing = copy.copy(mixture.mixing_distribution)  # so that nothing is cached in the original
    if isinstance(mixing, dist.CategoricalProbs):
        return safe_log(jnp.asarray(mixing.probs))
    return jax.nn.log_softmax(mixing.logits)


def can_leave_out(fn: dist.Distribution) -> bool:
    """Whether the density of some of the components is known."""
    fn = unwrapped(fn)
    if isinstance(fn, MIXTURES):
        return all(map(can_leave_out, components(fn)))
    return isinstance(fn, _ELLIPTICAL) or not fn.event_shape


def cdf(fn: dist.Distribution, y: jax.Array) -> jax.Array:
    """P(Y <= y) before any censoring. It raises NotImplementedError where NumPyro has none."""
    law: Any = unwrapped(fn)
    if isinstance(law, ONE_SIDED):
        return cdf(law.base_dist, y)
    if isinstance(law, MIXTURES):
        return sum_of(jnp.exp(log_shares(law)) * _of_components(cdf, law, y), axis=-1)
    (low, high), is_discrete = _ends(law), law.support.is_discrete
    y = jnp.floor(y) if is_discrete else y
    under, over = y < low if is_discrete else y <= low, y >= high
    inside = jnp.where(under | over, _inside(law), y)
    below = jnp.exp(tails(law, inside).below)
    # A product, so that a failed fit's NaN shows outside the support too.
    return jnp.where(under | over, 0 * below + over, below)


def _is_smooth(fn: dist.Distribution) -> bool:
    """Whether its density is the slope of its cdf, which a censored row's is not."""
    fn = unwrapped(fn)
    if isinstance(fn, MIXTURES):
        return all(map(_is_smooth, components(fn)))
    return not (isinstance(fn, ONE_SIDED) or fn.support.is_discrete)


def _of_components(method: Any, mixture: Any, y: jax.Array) -> jax.Array:
    """`method(component, y)`, with the components on the last axis."""
    if isinstance(mixture, dist.MixtureSameFamily):
        y = jnp.expand_dims(y, -1 - mixture.event_dim)
        return jnp.asarray(method(mixture.component_distribution, y))
    return jnp.stack(jnp.broadcast_arrays(*(method(fn, y) for fn in components(mixture))), axis=-1)


def _log_prob_of_known(fn: Any, y: jax.Array) -> jax.Array:
    """The density with the entries that are NaN integrated out, if `can_leave_out`."""
    if isinstance(fn, dist.ExpandedDistribution):
        return _log_prob_of_known(fn.base_dist, y)
    if isinstance(fn, dist.Independent):
        axes = tuple(range(-fn.reinterpreted_batch_ndims, 0))
        return _log_prob_of_known(fn.base_dist, y).sum(axes)
    if isinstance(fn, MIXTURES):
        return logsumexp(log_shares(fn) + _of_components(_log_prob_of_known, fn, y), axis=-1)
    if isinstance(fn, _ELLIPTICAL):
        of_rows = jnp.vectorize(_elliptical_of_known, signature="(k),(k),(k,k),()->()")
        centre = jnp.broadcast_to(fn.loc, fn.shape())
        return jnp.asarray(of_rows(y, centre, copy.copy(fn).scale_tril, getattr(fn, "df", jnp.inf)))
    known = ~jnp.isnan(y)
    return jnp.where(known, fn.log_prob(jnp.where(known, y, _inside(fn))), 0)


def _elliptical_of_known(
    y: jax.Array, centre: jax.Array, factor: jax.Array, df: jax.Array
) -> jax.Array:
    """Of one row. A Student-t's marginal keeps its `df`, and a normal is one of infinite `df`."""
    known, dtype = ~jnp.isnan(y), jnp.result_type(y, centre, factor, 0.0)
    count, df = known.sum(dtype=dtype), student_t.finite_df(df.astype(dtype))
    # A gap becomes an independent component of unit scale, which sits at its centre.
    kept = jnp.where(known[:, None], factor, 0).astype(dtype)
    factor = plain_cholesky(matmul(kept, kept.T) + jnp.diag(~known))
    square = jnp.sum(lower_solve(factor, jnp.where(known, y - centre, 0).astype(dtype)) ** 2)
    # Gamma((df + count) / 2) / Gamma(df / 2), in half steps that do not cancel at a large df.
    steps = jnp.arange(len(y), dtype=dtype)
    each = student_t.log_half_step((df + steps) / 2) + jnp.log1p(steps / df) / 2
    constant = jnp.sum(each - math.log(2 * math.pi) / 2, where=steps < count)
    return constant - jnp.log(jnp.diag(factor)).sum() - (df + count) / 2 * jnp.log1p(square / df)


def _ends(fn: Any) -> tuple[jax.Array, jax.Array]:
    low = getattr(fn.support, "lower_bound", -jnp.inf)
    return jnp.asarray(low), jnp.asarray(getattr(fn.support, "upper_bound", jnp.inf))


def _inside(fn: Any) -> jax.Array:
    """A stand-in from the support of a distribution of numbers, whose ends may be infinite."""
    low, high = jax.lax.stop_gradient(_ends(fn))
    margin = 0 if fn.support.is_discrete else jnp.minimum((high - low) / 2, 1)
    return jnp.clip(0, low + margin, high - margin)
