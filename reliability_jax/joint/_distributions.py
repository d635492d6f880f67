"""A site's distribution as a predictive."""

from collections.abc import Callable
from types import UnionType
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import DType, Shape
from reliability_jax.joint import _law, _trace
from reliability_jax.joint._densities import mended
from reliability_jax.predictive import (
    Categorical,
    Marked,
    Marks,
    Normal,
    Predictive,
    SiteMixture,
    StudentT,
    log_sum,
)

_CENSORED = _law.ONE_SIDED | dist.IntervalCensoredDistribution


def as_predictive(key: jax.Array, site: _trace.Site, like: Shape, dtype: DType) -> Predictive:
    """The site's distribution for one draw, with no mask, broadcast to the shape `like`.

    The first axis is the rows, and any others are a row's components, however the model wrote
    them. Stacked over draws by `mix_members`, it is what `joined` takes.
    """
    shape = jnp.broadcast_shapes(site["fn"].shape(), like, (1,))
    with jax.numpy_rank_promotion("allow"):
        fn = _replaced(_trace.unwrapped(site["fn"]), dist.MaskedDistribution, _without_mask)
        # Classes stay classes when a label is summed out. The model's own mixtures give numbers.
        own = _mixed_classes if site.get("is_summed_out") else _of_own_class
        member = own(fn, shape, dtype) if len(shape) == 1 and not fn.event_shape else None
        member = member or _site_mixture(key, site, fn, shape, dtype)
        hidden, bounds = _by_row(_masked(site["fn"]), shape), _by_row(_censored(fn), shape)
    if hidden is None and bounds is None:
        return member
    return Marked(member, Marks.of(hidden, bounds, _data(site, shape, dtype)))


def _of_own_class(fn: Any, shape: Shape, dtype: DType) -> Predictive | None:
    def rows(value: Any, *classes: int) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(value, dtype), (*shape, *classes))

    match fn:
        case dist.Normal():
            return Normal(rows(fn.loc), rows(fn.scale))
        case dist.StudentT():
            return StudentT(rows(fn.df), rows(fn.loc), rows(fn.scale))
        case dist.BernoulliLogits():
            logits = rows(fn.logits)
            return Categorical(logits=jax.nn.log_sigmoid(jnp.stack([-logits, logits], axis=-1)))
        case dist.BernoulliProbs():
            return Categorical(probs=jnp.stack([1 - rows(fn.probs), rows(fn.probs)], axis=-1))
        case dist.CategoricalLogits():
            return Categorical(logits=rows(fn.logits, fn.logits.shape[-1]))
        case dist.CategoricalProbs():
            return Categorical(probs=rows(fn.probs, fn.probs.shape[-1]))
    return None


def _mixed_classes(mixture: Any, shape: Shape, dtype: DType) -> Categorical | None:
    """A `MixtureGeneral` of distributions over the same classes is one more of them."""
    logs = []
    for component in _law.components(mixture):
        found = _of_own_class(_trace.unwrapped(component), shape, dtype)
        if not isinstance(found, Categorical):
            return None
        logs.append(found.log_probs)
    shares = _law.log_shares(mixture).astype(dtype)
    return Categorical(logits=log_sum(shares[..., None] + jnp.stack(logs, axis=-2)))


def _site_mixture(
    key: jax.Array, site: _trace.Site, fn: Any, shape: Shape, dtype: DType
) -> SiteMixture:
    name, fn = site["name"], mended(fn)
    outcome = _replaced(fn, _CENSORED, lambda node: node.base_dist.expand(node.batch_shape))
    outcome = _replaced(outcome, _law.MULTINOMIALS, _law.drawable)
    fn, targets = _replaced(fn, _law.MULTINOMIALS, _law.WithTotals), shape
    if isinstance(fn, dist.IntervalCensoredDistribution):
        shape = shape[:-1] or (1,)
        targets = (*shape, 2)
    elif _nodes(fn, dist.IntervalCensoredDistribution):
        raise InputError(
            f"the site {name!r} holds an interval-censored distribution inside another, which "
            "cannot be predicted. Predict a site that has the distribution before censoring"
        )
    outcome = outcome.expand(shape[: len(shape) - outcome.event_dim])
    value = outcome.sample(key)
    try:
        mean, variance = outcome.mean, outcome.variance
    except NotImplementedError:
        mean, variance = value, 0
    mean, variance = (jnp.broadcast_to(jnp.asarray(x, dtype), shape) for x in (mean, variance))
    law = _law.Law.of(fn, targets, site["fn"].event_dim, dtype)
    is_one_row = law.ties_rows and site.get("data_axes", 0) > len(shape)
    return SiteMixture(value, mean, variance, law, shape, _is_one_row=is_one_row)


def _data(site: _trace.Site, shape: Shape, dtype: DType) -> jax.Array | None:
    """`(rows, entries)`, if the model was given data for these rows."""
    if not site["is_observed"] or jnp.shape(site["value"]) != shape:
        return None
    return jax.lax.stop_gradient(jnp.asarray(site["value"], dtype)).reshape(shape[0], -1)


def _masked(fn: dist.Distribution) -> list[jax.Array]:
    """The entries that each mask hides."""
    return [
        jnp.expand_dims(~jnp.asarray(layer._mask), range(-layer.event_dim, 0))
        for layer in _trace.layers(fn)
        if isinstance(layer, dist.MaskedDistribution)
    ]


def _censored(fn: Any) -> list[jax.Array]:
    """The entries that are known only by a bound on one side."""
    fn = _trace.unwrapped(fn)
    if isinstance(fn, dist.MixtureSameFamily):
        axis, inner = -1 - fn.event_dim, fn.component_distribution
        return [jnp.broadcast_to(x, inner.shape()).any(axis) for x in _censored(inner)]
    if isinstance(fn, dist.MixtureGeneral):
        return [x for component in fn.component_distributions for x in _censored(component)]
    return [fn.censored] if isinstance(fn, _law.ONE_SIDED) else []


def _by_row(flags: list[jax.Array], shape: Shape) -> jax.Array | None:
    """`(rows, entries)`: where any of them is true."""
    if not flags:
        return None
    stacked = jnp.stack([jnp.broadcast_to(x, shape) for x in flags])
    return stacked.any(axis=0).reshape(shape[0], -1)


def _without_mask(node: dist.MaskedDistribution) -> dist.Distribution:
    return _replaced(node.base_dist, dist.MaskedDistribution, _without_mask)


def _nodes(fn: dist.Distribution, kind: type | UnionType) -> list[dist.Distribution]:
    found = jax.tree.leaves(fn, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in found if isinstance(node, kind)]


def _replaced(
    fn: dist.Distribution, kind: type | UnionType, by: Callable[[Any], dist.Distribution]
) -> dist.Distribution:
    """With `by(node)` in place of each distribution of that kind, however deep it lies."""
    if not _nodes(fn, kind):
        return fn

    def wanted(node: object) -> bool:
        return isinstance(node, kind)

    replaced = jax.tree.map(lambda node: by(node) if wanted(node) else node, fn, is_leaf=wanted)
    return cast(dist.Distribution, replaced)
