"""A joint's data: which of it counts, its log likelihoods, and replicates of it."""

import jax
import jax.numpy as jnp

from reliability_jax._numerics.keys import beside
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.joint import _trace
from reliability_jax.joint._arguments import Arguments
from reliability_jax.joint._coordinates import made_up, made_up_z
from reliability_jax.joint._joint import LogJoint, Record
from reliability_jax.joint._numpyro import NumPyroModel, numpyro_model


def site_data(joint: LogJoint, site: str) -> jax.Array:
    """What an observed site observes."""
    return jnp.asarray(_sites(joint)[site]["value"])


def shown_data(joint: LogJoint, site: str) -> jax.Array | None:
    """Which entries of that data count, as booleans of its shape; or None if all of them must.

    The joint's mask hides some, and so do the model's own. Values that it imputes are not data.
    """
    model = numpyro_model(joint._model, "data")
    hides_rows = joint.mask is not None and site in model.likelihood
    if not (hides_rows or site in model.masked or site in model.imputed):
        return None
    return _shown(joint, site, hides_rows)


def counted_rows(joint: LogJoint) -> jax.Array | None:
    """Which terms of `row_log_likelihoods` hold any data, or None if all of them must."""
    model = joint._model
    if isinstance(model, NumPyroModel) and {*model.masked, *model.imputed} & {*model.likelihood}:
        return _counted(joint)
    return joint.mask


def scored_arguments(joint: LogJoint) -> tuple[tuple[str, ...], ...]:
    """For each observed site in `row_log_likelihoods`, the arguments that reach its data."""
    return joint._model.scored if isinstance(joint._model, NumPyroModel) else ()


def row_log_likelihoods(joint: LogJoint, vectors: jax.Array) -> jax.Array:
    """`(draws, rows)`, with no tempering and without the joint's mask. Imputed values add 0."""
    model, arguments = joint._model, joint._arguments

    def one(vector: jax.Array) -> jax.Array:
        z = joint.unflatten(vector)
        if not isinstance(model, NumPyroModel) or not model.imputed:
            return model.terms(arguments, z).rows
        sites = model.sites(arguments, z)
        logs = model.site_terms(arguments, z, sites)
        for name in set(model.imputed) - set(dict(model.enumeration.parents)):
            entries = _trace.entry_log_probs(sites[name])
            # A vector with one density is left out whole, if any of it was imputed.
            shown = _shown(joint, name, False).reshape(*entries.shape, -1).all(axis=-1)
            logs[name] = jnp.where(shown, entries, 0).reshape(*logs[name].shape, -1).sum(axis=-1)
        return model.as_rows(logs)

    return map_bounded(one, vectors).astype(joint.dtype)


def replicated(
    key: jax.Array,
    joint: LogJoint,
    vector: jax.Array | None,
    site: str,
    record: Record | None = None,
) -> tuple[jax.Array, LogJoint]:
    """New data for an observed site, with these parameters or with some from the prior.

    With `record`, it is what would be recorded of the draws, and the joint returned holds that.
    """
    model, params = numpyro_model(joint._model, "drawing data"), None
    if vector is not None:
        discrete_key = beside(key)
        params = joint._coordinates.complete(discrete_key, vector)
    drawn = model.replicate(key, joint._arguments, params)
    if record is None:
        return drawn[site], joint
    recorded = joint._holding(drawn, record(drawn))
    return site_data(recorded, site), recorded


def needs_record(joint: LogJoint, site: str) -> str | None:
    """Why the site's data cannot be compared with plain draws from it, if it cannot."""
    model = numpyro_model(joint._model, "drawing data")
    return (
        f"the site {site!r} is censored, and its draws are not" if site in model.censored else None
    )


def observed_data(joint: LogJoint) -> tuple[str, dict[str, jax.Array]]:
    """A name for the likelihood, and each observed site's data without the rows that are hidden."""
    model = joint._model
    if not isinstance(model, NumPyroModel):
        return "data", {}
    data = {site: without_hidden(joint, site, site_data(joint, site)) for site, _ in model.observed}
    return "+".join(model.likelihood), data


def without_hidden(joint: LogJoint, site: str, values: jax.Array) -> jax.Array:
    """A site's data, with any leading axes: hidden rows are cut, and hidden entries are NaN."""
    if (shown := shown_data(joint, site)) is None or not shown.ndim:
        return values
    rows = shown_rows(shown)
    values, shown = jnp.compress(rows, values, axis=-shown.ndim), shown[rows]
    return (
        values if shown.all() else jnp.where(jnp.broadcast_to(shown, values.shape), values, jnp.nan)
    )


def shown_rows(shown: jax.Array) -> jax.Array:
    """Which rows have any entry that counts."""
    shown = jnp.atleast_1d(shown)
    return shown.reshape(len(shown), -1).any(axis=1)


def _sites(joint: LogJoint) -> dict[str, _trace.Site]:
    return numpyro_model(joint._model, "data").sites(joint._arguments, made_up_z(joint._layout))


@jit(static_argnums=(1, 2))
@guarded
def _shown(joint: LogJoint, name: str, hides_rows: bool) -> jax.Array:
    model, site = numpyro_model(joint._model, "data"), _sites(joint)[name]
    # A factor's value is empty, so its rows stand for it.
    shape = jnp.shape(site["value"]) if _trace.is_observed(site) else (*site["fn"].batch_shape, 1)
    shown = jnp.ones(shape, bool)
    if name in model.masked:
        shown &= jnp.broadcast_to(jnp.asarray(_trace.shown(site)), shape)
    if name in model.imputed:
        shown &= ~_imputed(model, joint._arguments, made_up_z(joint._layout), name)
    if hides_rows and joint.mask is not None:
        shown &= jnp.expand_dims(joint.mask, range(1, shown.ndim))
    return shown


def _imputed(model: NumPyroModel, arguments: Arguments, z: PyTree, name: str) -> jax.Array:
    """The entries that move with the latents alone. Residuals move with the data too."""
    leaves, structure = jax.tree.flatten(arguments)
    reals = {i: leaf for i, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)}

    def value(reals: dict[int, jax.Array], z: PyTree) -> jax.Array:
        given = jax.tree.unflatten(structure, (reals.get(i, leaf) for i, leaf in enumerate(leaves)))
        return jnp.asarray(model.sites(given, z)[name]["value"], float)

    def moves(with_data: bool) -> jax.Array:
        def push(tree: PyTree, on: bool) -> PyTree:
            return jax.tree.map(lambda x: on * made_up(x.shape, x.dtype, 0.1, x.size), tree)

        pushes = push(reals, with_data), push(z, not with_data)
        return jnp.asarray(jnp.nan_to_num(jax.jvp(value, (reals, z), pushes)[1]) != 0)

    imputed = moves(with_data=False) & ~moves(with_data=True)
    return imputed & ~imputed.all()


@jit
@guarded
def _counted(joint: LogJoint) -> jax.Array:
    model, z = numpyro_model(joint._model, "data"), made_up_z(joint._layout)
    sites, logs = model.sites(joint._arguments, z), model.site_terms(joint._arguments, z)
    summed = dict(model.enumeration.parents)

    def counts(name: str) -> jax.Array:
        shown = _shown(joint, name, False)
        if name in model.imputed and _trace.unwrapped(sites[name]["fn"]).event_dim:
            shown = shown.all(axis=-1, keepdims=True)
        return shown_rows(shown)

    rows = {}
    for name in (name for name in model.likelihood if name in logs):
        # Sites that share a discrete latent have one term between them.
        shared = summed.get(name, frozenset())
        members = [k for k in model.likelihood if k == name or summed.get(k, frozenset()) & shared]
        length = len(jnp.atleast_1d(logs[name]))
        each = [counts(member) for member in members]
        each = [own if len(own) == length else own.any().repeat(length) for own in each]
        rows[name] = jnp.stack(each).any(axis=0).astype(int)
    counted = model.as_rows(rows) > 0
    return counted if joint.mask is None else counted & joint.mask
