"""One run of a model on new arguments, as the predictive of one site."""

from collections.abc import Mapping
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.keys import beside
from reliability_jax._numerics.typed import PyTree
from reliability_jax.joint import _indices, _trace
from reliability_jax.joint._arguments import Arguments
from reliability_jax.joint._carried import Fate, carried, whole_shape
from reliability_jax.joint._coordinates import made_up_vector, made_up_z
from reliability_jax.joint._distributions import as_predictive
from reliability_jax.joint._joint import LogJoint
from reliability_jax.joint._numpyro import numpyro_model
from reliability_jax.joint._plan import Plan
from reliability_jax.predictive import Predictive, Samples

INDEX_FAULT = "index"
# Beyond this many values, a row's discrete latent is drawn, and not summed over.
_MOST_COMPONENTS = 32


class SitePredictive:
    """A site's distribution under new arguments, for any posterior draw.

    Args:
        joint: The fitted joint.
        changes: The new arguments.
        site: The site to predict.
        keep: Latents to use as fitted, whatever the rows.
        redraw: For each latent to draw afresh, which of its entries, or None if the user did not
            say.
    """

    def __init__(
        self,
        joint: LogJoint,
        changes: Arguments,
        site: str,
        keep: tuple[str, ...],
        redraw: Mapping[str, jax.Array | bool | None],
    ) -> None:
        self._joint, self._site, self._new = joint, site, changes.values()
        self._model = numpyro_model(joint._model, "predict")
        self._plan = Plan(joint, self._new, site, keep, redraw)
        self._found = self._plan.found

    def __call__(self, key: jax.Array, vector: jax.Array) -> Predictive:
        """For one posterior vector."""
        run_key, site_key = jax.random.split(key)
        site = self._site_at(run_key, vector)
        if site["type"] == "deterministic" or site.get("is_fitted"):
            value = jnp.atleast_1d(site["value"])
            return Samples(value[None], event_shape=value.shape[1:])
        target = self._new.get(self._found.observed.get(self._site) or "")
        like = () if target is None else jnp.shape(target)
        if self._site in self._found.observed:
            # It tells one row's components from rows, where the site has no plate.
            site = site | {"data_axes": len(self._found.value_shapes[self._site])}
        return as_predictive(site_key, site, like, self._joint.dtype)

    def faults(self) -> dict[str, jax.Array]:
        """{message: whether it applies}, for what only the values of the arguments show."""
        faults = dict(self._plan.faults)
        plain = cache(self._probe)
        if self._model.indexing is not None:
            faults[INDEX_FAULT] = self._reads_out_of_range(plain())
        for name, latent in self._found.latents.items():
            if not latent.drawable:
                message = (
                    f"the prediction depends on new entries of the site {name!r}, which has no "
                    "prior to draw them from. Give the new rows with no values missing, or name "
                    "it in keep= to use its fitted values"
                )
                faults[message] = _indices.is_spoilt(plain(), self._probe(spoilt=name))
        return faults

    def _reads_out_of_range(self, plain: list[jax.Array]) -> jax.Array:
        """A negative index counts, unless the fit had one: pandas gives -1 to an unknown group."""
        joint = self._joint
        fit = partial(self._model.site_terms, joint._arguments, made_up_z(joint._layout))
        fit_wraps = _indices.is_spoilt(fit(), _indices.strictly(fit, negative=True))
        beyond, negative = (
            _indices.is_spoilt(plain, _indices.strictly(self._probe, negative=negative))
            for negative in (False, True)
        )
        return beyond | (negative & ~fit_wraps)

    def _probe(self, spoilt: str | None = None) -> list[jax.Array]:
        """What the prediction is made of, at some vector, with NaN for one site's draws."""
        vector = made_up_vector(self._joint._layout)
        site = self._site_at(jax.random.key(0), vector, spoilt)
        fixed = site["type"] == "deterministic" or site.get("is_fitted")
        parts = jax.tree.leaves(site["value"] if fixed else _trace.unwrapped(site["fn"]))
        return [jnp.asarray(part) for part in parts]

    def _site_at(self, key: jax.Array, vector: jax.Array, spoilt: str | None = None) -> _trace.Site:
        fitted = self._joint._coordinates.complete(beside(key), vector)

        def run(given: Mapping[str, jax.Array]) -> dict[str, _trace.Site]:
            def latent(site: _trace.Site) -> jax.Array | None:
                name = site["name"]
                if name in given or name not in self._found.latents:
                    return given.get(name)
                return self._latent(site, fitted[name], name == spoilt)

            return _trace.run(self._model.fn, self._plan.values, latent, jax.random.clone(key))

        unset = f"The row arguments {self._plan.unset} were not given, so are None"
        try:
            sites = run({})
        except _trace.MODEL_ERRORS as error:
            if self._plan.unset:
                error.add_note(unset)
            raise
        # With obs_mask=, NumPyro renames the site only while it has data.
        name = self._site if self._site in sites else self._site.removesuffix("_observed")
        choices = [k for k, site in sites.items() if site["type"] in ("sample", "deterministic")]
        checks.check_choice("site", name, choices)
        site = sites[name]
        if name in self._found.latents:
            fate = self._plan.fates.get(name, Fate())
            redrawn = fate.may_shrink or (fate.fresh is True and not fate.spares_added)
            return site | {"is_fitted": not redrawn}
        if name in self._found.shapes and len(site["fn"].batch_shape) > max(
            len(self._found.shapes[name]), 1
        ):
            shape = site["fn"].shape()
            raise InputError(f"the site {name!r} has gained an axis, for shape {shape}. {unset}")
        if (label := self._label_of(name, sites)) is None:
            return site
        support = label["fn"].enumerate_support(expand=True)
        parts = [_trace.unwrapped(run({label["name"]: value})[name]["fn"]) for value in support]
        return site | {"fn": _mixture(label, support, parts, site), "is_summed_out": True}

    def _latent(self, site: _trace.Site, fitted: jax.Array, spoil: bool) -> jax.Array | None:
        fate = self._plan.fates.get(site["name"], Fate())
        if fate.fresh is False or not _trace.has_no_prior(site) or _trace.is_discrete(site):
            return carried(site, fitted, fate)
        # There is nothing to draw it from, so it is right for the fitted rows alone.
        blank = _trace.origin(site, fitted.dtype) + (jnp.nan if spoil else 0)
        if whole_shape(site) != fitted.shape or fate.fresh is True:
            return blank
        return jnp.where(self._plan.same_rows, _trace.at_step(site, fitted), blank)

    def _label_of(self, name: str, sites: dict[str, _trace.Site]) -> _trace.Site | None:
        """The discrete latent that each of the site's rows has, if just one is drawn afresh."""
        if sites[name]["type"] != "sample" or name not in self._found.sources:
            return None
        parents = self._found.sources[name].latents & set(self._model.enumeration.summed)
        fresh = [k for k in parents if self._plan.fates.get(k, Fate()).fresh is True and k in sites]
        if len(fresh) != 1 or fresh[0] in self._found.scans:
            return None
        label, fn = sites[fresh[0]], sites[name]["fn"]
        few = len(label["fn"].enumerate_support(expand=False)) <= _MOST_COMPONENTS
        one_each = label["fn"].batch_shape == fn.batch_shape
        return label if few and one_each and not _trace.is_censored(sites[name]) else None


def _mixture(
    label: _trace.Site, support: jax.Array, parts: list[dist.Distribution], site: _trace.Site
) -> dist.Distribution:
    """The site's distribution with the label summed out, row by row."""
    rows, event = site["fn"].batch_shape, site["fn"].event_shape
    joined = event[: len(event) - parts[0].event_dim]
    with jax.numpy_rank_promotion("allow"):
        logits = jnp.moveaxis(_trace.unwrapped(label["fn"]).log_prob(support), 0, -1)
        mixture = dist.MixtureGeneral(
            dist.CategoricalLogits(logits),
            [part.expand(rows + joined).to_event(len(joined)) for part in parts],
        )
    if (shown := _trace.shown(site)) is None:
        return mixture
    return mixture.mask(jnp.broadcast_to(shown, rows + event).reshape(*rows, -1).any(axis=-1))


def fault_error(message: str, site: str, joint: LogJoint, changes: PyTree) -> InputError:
    """The error for one of `SitePredictive.faults`."""
    if message != INDEX_FAULT:
        return InputError(message)
    indexing = numpyro_model(joint._model, "predict").indexing or frozenset()
    return _indices.out_of_range(site, changes, indexing)
