"""The predictive of a model's site whose distribution has no class of its own here."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.extremes import largest, smallest
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree, static, without_checks
from reliability_jax._numerics.roots import Bracket
from reliability_jax._numerics.rows import checked_with_gaps, shape_with_targets
from reliability_jax._numerics.typed import jit, vmap
from reliability_jax.predictive._base import Predictive, Rows
from reliability_jax.predictive._marks import Marks
from reliability_jax.predictive._mixture import inverse_cdf, log_sum
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._samples import Samples
from reliability_jax.predictive._selection import Selection


class SiteLaw(Protocol):
    """A pytree: one posterior draw's distribution for all of a site's rows."""

    @property
    def target_shape(self) -> Shape:
        """That of one row's target."""

    @property
    def part_shape(self) -> Shape:
        """The axes of a row that are no event, so that each place on them has its own density."""

    @property
    def ties_rows(self) -> bool:
        """Whether the rows have only one density between them."""

    @property
    def takes_gaps(self) -> bool:
        """Whether `log_prob` integrates out the components that are NaN."""

    @property
    def has_cdf(self) -> bool:
        """Whether `cdf` is to be used."""

    @property
    def is_continuous(self) -> bool:
        """Whether it is, and that cdf and `log_prob` are smooth and agree."""

    def log_prob(self, y: jax.Array, gaps: bool) -> jax.Array:
        """A value for each row. `gaps` says whether y may have any."""

    def part_log_probs(self, y: jax.Array) -> jax.Array:
        """`(parts, rows)`, for a y with no gaps."""

    def cdf(self, y: jax.Array) -> jax.Array:
        """A value for each row."""

    def repeated(self, rows: int) -> SiteLaw:
        """With its one event as each of this many rows."""


@pytree
class SiteMixture(Predictive):
    """What `rj.predict` returns for counts, positive values, vectors and every other kind of site.

    It is an equal mixture of the site's own distribution over the posterior draws. `log_prob` is
    exact given those draws, and so are the moments if the distribution has formulas for them.
    `sample` comes from `values`. So do `cdf` and `quantile`, entry by entry, except that they are
    exact for a mixture of numbers whose components have a cdf, and for a site that is censored on
    the left or the right.

    For a censored site, all but `log_prob` describe the value before censoring. A site whose one
    event spans the rows, as a Gaussian process does, has one `log_prob` for them all, and no `nll`.

    Attributes:
        values: One simulated outcome for each posterior draw, `(..., draws, rows, *event)`.
    """

    values: jax.Array
    _means: jax.Array
    _variances: jax.Array
    # Its leaves have leading axes that its static shapes know nothing of: use it only under vmap.
    _law: SiteLaw
    _site_shape: Shape = static()
    _marks: Marks | None = None
    # The law is always that of all the site's rows. This says which of them were taken.
    _selection: Selection | None = None
    # The site's one event is a single row of the data, and not a process over the rows.
    _is_one_row: bool = static(default=False)

    class_count = 0

    @property
    def row_shape(self) -> Shape:
        """`(..., rows)`."""
        return self._lead + self._site_shape[:1]

    @property
    def event_shape(self) -> Shape:
        """The site's axes after the first."""
        return self._site_shape[1:]

    @property
    def is_continuous(self) -> bool:
        """Whether its cdf is exact and smooth."""
        return self._law.is_continuous

    @property
    def mean(self) -> jax.Array:
        """The mean of each entry, `(..., rows, *event)`."""
        return self._means.mean(axis=self._axis)

    @property
    def variance(self) -> jax.Array:
        """The variance of each entry."""
        return jnp.add(*self.split_uncertainty())

    def log_prob(self, y: Numbers) -> jax.Array:
        """log mean_k p_k(y) for `y` of shape `(..., rows, *event)`.

        The axes that the model made an event are summed, and the others stay: a site `(rows, k)`
        with no event has a value for each entry. `rj.metrics.nll` always mixes whole rows.

        Where a row is one event, a component that is NaN is integrated out, if the components are
        independent or jointly normal or Student-t. A censored row gets the probability of what is
        known about it.
        """
        return self._log_prob(y, by_parts=bool(self._law.part_shape))

    def _row_log_prob(self, y: Numbers) -> jax.Array:
        if self._law.ties_rows:
            raise InputError("this site has one density for all its rows: use its own log_prob")
        return self._log_prob(y, by_parts=False)

    def _log_prob(self, y: Numbers, *, by_parts: bool) -> jax.Array:
        law, target = self._law, self._law.target_shape
        with jax.ensure_compile_time_eval():
            y = checks.as_array(y)
        axis = -len(target) - 1
        if y.shape[axis:] != (wanted := self._site_shape[:1] + target):
            if self.row_shape == (1,) and y.shape[axis + 1 :] == target != ():
                # The one vector of a model with no inputs stands for any number of rows.
                logs = self._log_prob(jnp.expand_dims(y, axis), by_parts=by_parts)
                return logs.squeeze(-1 - by_parts * len(law.part_shape))
            raise InputError(f"the predictions have shape {wanted} and y has shape {y.shape}")
        if law.ties_rows and self._selection is not None:
            raise InputError("this site has one density for all its rows, so none for some of them")
        dtype = checks.float_dtype(self._means, y)
        if law.takes_gaps and not by_parts:
            checked_with_gaps(y, target, dtype)
        else:
            # Where a target is a pair of bounds, one of them may be open.
            domain = checks.FINITE if target == self.event_shape else checks.NOT_NAN
            checks.checked("y", y, domain, dtype)
        return _of_parts(self, y) if by_parts else _of_rows(self, y)

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y), or the share of simulated outcomes at or below `y`."""
        if self._law.has_cdf:
            return _cdf(self, self._for_rows(y, checks.NOT_NAN))
        return self._samples().cdf(y)

    def quantile(self, q: Numbers) -> jax.Array:
        """The smallest value whose `cdf` is at least `q`."""
        if not self._law.has_cdf:
            return self._samples().quantile(q)
        q = checks.checked("q", q, checks.PROBABILITY, checks.float_dtype(self._means, q))
        shape = checks.broadcast_shape(predictions=self.row_shape, q=q.shape)
        return _quantile(self, jnp.broadcast_to(q, shape))

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Simulated outcomes picked with replacement, `(..., draws, rows, *event)`."""
        return self._samples().sample(key, draws).astype(self.values.dtype)

    @jit
    def collapse(self) -> Normal:
        """The `Normal` with the same mean, variance and split of `rj.uncertainty`.

        It has no `event_shape`: each entry of a vector site stands alone.
        """
        epistemic = self.split_uncertainty()[1]
        normal = Normal(self.mean, jnp.sqrt(self.variance), epistemic_variance=epistemic)
        return normal._with_marks(None if self.event_shape else self._marks)

    def crps(self, y: Numbers) -> jax.Array:
        """Each row's `rj.metrics.crps`, for the simulated outcomes."""
        return self._samples().crps(y)

    def take_rows(self, rows: Rows) -> SiteMixture:
        """What `rj.take_rows` gives. `log_prob` then takes as long as it did for all the rows."""
        before = (slice(None),) * (self._axis + 1)
        values, means, variances = (
            x[(*before, rows)] for x in (self.values, self._means, self._variances)
        )
        selection = self._selection or Selection.whole(
            jnp.take(self.values, 0, self._axis), self._axis
        )
        return replace(
            self,
            values=values,
            _means=means,
            _variances=variances,
            _site_shape=values.shape[self._axis + 1 :],
            _marks=self._marks and self._marks.take_rows(rows),
            _selection=selection.take(rows),
            _is_one_row=False,
        )

    def split_uncertainty(self) -> tuple[jax.Array, jax.Array]:
        """The mean of the draws' variances, and the variance of their means."""
        return self._variances.mean(axis=self._axis), self._means.var(axis=self._axis)

    @property
    def _axis(self) -> int:
        return self.values.ndim - len(self._site_shape) - 1

    @property
    def _lead(self) -> Shape:
        return self.values.shape[: max(self._axis, 0)]

    @property
    def _takes_gaps(self) -> bool:
        return self._law.takes_gaps

    @jit
    def _samples(self) -> Samples:
        """Traced, so that a failed fit in a batch gives NaN and does not raise."""
        values = checks.checked("values", self.values, checks.FINITE, self._means.dtype)
        return without_checks(Samples, values=values, event_shape=self.event_shape)

    def _of_draws(
        self, method: Callable[[SiteLaw, jax.Array], jax.Array], y: jax.Array, target: Shape
    ) -> jax.Array:
        """`method(law, y)` for the rows that were taken, `(..., draws, rows)`."""

        def one(laws: SiteLaw, selection: Selection | None, y: jax.Array) -> jax.Array:
            def of_all(y: jax.Array) -> jax.Array:
                return vmap(guarded(method), (0, None))(laws, y)

            return of_all(y) if selection is None else selection.evaluated(of_all, y)

        shape_with_targets(self.row_shape, y.shape, target)
        leads = self._lead, self._lead, y.shape[: -len(target) - 1]
        with jax.numpy_rank_promotion("allow"):
            return map_leading(one, (self._law, self._selection, y), leads)


def with_whole_rows(predictive: Predictive, y: Numbers) -> tuple[Predictive, Numbers]:
    """The one vector of a model with no inputs, repeated for each row of `y`. Others stay."""
    if not isinstance(predictive, SiteMixture) or not predictive._is_one_row:
        return predictive, y
    event, axis = predictive._site_shape, predictive._axis + 1
    with jax.ensure_compile_time_eval():
        y = checks.as_array(y)
        y = y[None] if y.ndim <= len(event) else y
    rows = y.shape[-len(event) - 1 :][0]
    values, means, variances = (
        jnp.repeat(jnp.expand_dims(x, axis), rows, axis)
        for x in (predictive.values, predictive._means, predictive._variances)
    )
    return SiteMixture(values, means, variances, predictive._law.repeated(rows), (rows, *event)), y


def has_steps_of_draws(predictive: Predictive) -> bool:
    """Whether its cdf is the empirical one of its `values`."""
    if isinstance(predictive, SiteMixture):
        return not predictive._law.has_cdf
    return isinstance(predictive, Samples)


@jit
def _of_parts(site: SiteMixture, y: jax.Array) -> jax.Array:
    law = site._law
    logs = site._of_draws(lambda law, y: law.part_log_probs(y), y, law.target_shape)
    mixed = log_sum(jnp.moveaxis(logs, -3, -2)) - math.log(logs.shape[-3])
    mixed = mixed.mT.reshape(*mixed.shape[:-2], -1, *law.part_shape)
    missing = jnp.isnan(y).any(tuple(range(len(law.part_shape) - len(law.target_shape), 0)))
    return jnp.where(jnp.broadcast_to(missing, mixed.shape), jnp.nan, mixed)


@jit
def _of_rows(site: SiteMixture, y: jax.Array) -> jax.Array:
    target = site._law.target_shape

    def of_draws(gaps: bool) -> jax.Array:
        return site._of_draws(lambda law, y: law.log_prob(y, gaps), y, target)

    if site._law.takes_gaps:
        # With gaps, each row of a multivariate normal needs a factor of its own.
        logs = jax.lax.cond(jnp.isnan(y).any(), lambda: of_draws(True), lambda: of_draws(False))
    else:
        logs = of_draws(False)
    mixed = log_sum(logs) - math.log(logs.shape[-2])
    if site._law.ties_rows:
        return mixed[..., 0]
    # NumPyro gives -inf for NaN, as for any value outside the support.
    missing, axes = jnp.isnan(y), tuple(range(-len(target), 0))
    invalid = missing.all(axes) if site._law.takes_gaps else missing.any(axes)
    return jnp.where(jnp.broadcast_to(invalid, mixed.shape), jnp.nan, mixed)


@jit
def _cdf(site: SiteMixture, y: jax.Array) -> jax.Array:
    return checks.within_unit(site._of_draws(lambda law, y: law.cdf(y), y, ()).mean(axis=-2))


@jit
def _quantile(site: SiteMixture, q: jax.Array) -> jax.Array:
    fixed, level = jax.lax.stop_gradient((site, jnp.where((q == 0) | (q == 1), 0.5, q)))
    values = fixed._samples().values.astype(q.dtype)
    low, high = (jnp.broadcast_to(end(values, -2), q.shape) for end in (smallest, largest))

    def widen(state: tuple[Bracket, jax.Array]) -> tuple[Bracket, jax.Array]:
        (low, high), _ = state
        step = 4 * (high - low + abs(low) / 16) + 1
        lower, higher = fixed.cdf(low) >= level, (fixed.cdf(high) < level) & (high < jnp.inf)
        wider = Bracket(jnp.where(lower, low - step, low), jnp.where(higher, high + step, high))
        return wider, (lower | higher).any()

    # From the range of the outcomes, since some cdfs fail at the ends of the floats.
    start = Bracket(low, high), jnp.array(True)
    (low, high), _ = jax.lax.while_loop(lambda state: state[1], widen, start)
    found = inverse_cdf(site, jnp.where(level == q, q, level), spoiled_by(low, level), high)
    return jnp.where((level == q) | jnp.isnan(found), found, jnp.where(q == 0, -jnp.inf, jnp.inf))
