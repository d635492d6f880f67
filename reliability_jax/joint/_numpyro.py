"""A NumPyro model behind a log-joint."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.stats import norm
from numpyro.primitives import Messenger

from reliability_jax._errors import InputError
from reliability_jax._numerics import programs
from reliability_jax._numerics.typed import PyTree
from reliability_jax.joint import _trace
from reliability_jax.joint._arguments import Arguments
from reliability_jax.joint._densities import mended
from reliability_jax.joint._enumeration import Enumerated, Enumeration
from reliability_jax.joint._model import Model, Terms
from reliability_jax.joint._survey import is_module

_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge", "is_finite"


@dataclass(frozen=True)
class NumPyroModel(Model):
    """The model, and the roles of its sites.

    Attributes:
        latents: The continuous latent sites, which make up z.
        discrete: The other latent sites.
        enumeration: How those are summed out.
        given_discrete: The deterministic sites that have no value until those are drawn.
        spare: The latent halves of sites with `obs_mask`.
        likelihood: The observed sites and factors that make up the likelihood.
        observed: Each observed site, and the argument that is its data, if one is.
        scored: For each observed site of the likelihood, the arguments that reach its data.
        masked: The observed sites and factors whose masks follow from the arguments alone.
        gapped: Those of them whose masks read their own data, as `~isnan(y)` does.
        imputed: The observed sites whose data holds values of latents.
        censored: The observed sites whose data is not simply a draw from their distribution.
        multinomial: The sites whose draws have given totals.
        coupled: A likelihood site that does not have one term for each row, if there is one.
        undrawable: A latent site whose prior cannot be drawn from, if there is one.
        factors: The sites of `numpyro.factor`.
        indexing: The arguments that reach an unchecked index, or None if there is no such index.
        row_weight: In a minibatch, the factor of the `weighted` sites, which belong to its rows.
    """

    fn: Callable[..., Any]
    latents: tuple[str, ...]
    discrete: tuple[str, ...]
    enumeration: Enumeration
    given_discrete: tuple[str, ...]
    spare: tuple[str, ...]
    likelihood: tuple[str, ...]
    observed: tuple[tuple[str, str | None], ...]
    scored: tuple[tuple[str, ...], ...]
    masked: tuple[str, ...]
    gapped: tuple[str, ...]
    imputed: tuple[str, ...]
    censored: tuple[str, ...]
    multinomial: tuple[str, ...]
    coupled: str | None
    undrawable: str | None
    factors: tuple[str, ...]
    indexing: frozenset[str] | None
    weighted: tuple[str, ...] = ()
    row_weight: float = 1.0

    def sites(self, arguments: Arguments, z: Mapping[str, jax.Array]) -> dict[str, _trace.Site]:
        """The trace at an unconstrained point, with stand-ins for the discrete sites."""
        return _trace.run(self.fn, arguments.values(), self._at(z))

    def site_terms(
        self, arguments: Arguments, z: PyTree, sites: dict[str, _trace.Site] | None = None
    ) -> dict[str, jax.Array]:
        """Each site's log density. Those that share a discrete latent have one between them."""
        sites = self.sites(arguments, z) if sites is None else sites
        apart = {*self.discrete, *dict(self.enumeration.parents)}
        logs = {
            name: _trace.log_prob(site)
            for name, site in sites.items()
            if site["type"] == "sample" and name not in apart
        }
        if self.enumeration.summed:
            logs |= self._enumerated(arguments, z).terms(self.likelihood, self.discrete)
        return logs

    def terms(self, arguments: Arguments, z: PyTree) -> Terms:
        """Evaluate the model once."""
        sites = self.sites(arguments, z)
        logs, log_jacobian = self.site_terms(arguments, z, sites), self._log_jacobian(sites, z)
        rows = self.as_rows(logs)

        def total(names: Collection[str], logs: Mapping[str, jax.Array] = logs) -> jax.Array:
            parts = (self.weighed(name, logs[name].sum()) for name in names if name in logs)
            return sum(parts, jnp.zeros((), rows.dtype))

        spare = {name: _spare_term(sites[name], z[name]) for name in self.spare}
        latent_prior = total((*self.latents, *self.discrete)) + total(self.spare, spare)
        other = total([name for name, _ in self.observed if name not in self.likelihood])
        prior = latent_prior + total([name for name in self.factors if name not in self.likelihood])
        return Terms(prior, rows, log_jacobian, latent_prior, other)

    def as_rows(self, logs: Mapping[str, jax.Array]) -> jax.Array:
        """One term for each row, from those of the likelihood's sites."""
        parts = [jnp.atleast_1d(logs[name]) for name in self.likelihood if name in logs]
        parts = [part.sum(axis=tuple(range(1, part.ndim))) for part in parts]
        if (self.rows or self.plate) and not self.coupled:
            return sum(parts[1:], parts[0])
        return jnp.concatenate(parts)

    def weighed(self, site: str, log_value: jax.Array) -> jax.Array:
        """Scaled up to all rows, if the site belongs to those of a minibatch."""
        return self.row_weight * log_value if site in self.weighted else log_value

    def valid_terms(
        self, arguments: Arguments, z: PyTree, mask: jax.Array | None
    ) -> OrderedDict[str, jax.Array]:
        """For each site, whether its parameters are valid and its log density is finite."""
        sites = self.sites(arguments, z)
        logs = self.site_terms(arguments, z, sites)
        valid = OrderedDict(
            (name, jnp.isfinite(logs.get(name, 0)).all() & _trace.has_valid_parameters(site))
            for name, site in sites.items()
            if site["type"] == "sample"
        )
        if mask is not None:
            # With every row hidden there is no real row to stand in for the others.
            valid.update({name: valid[name] | ~mask.any() for name in self.likelihood})
        return valid

    def constrain(self, arguments: Arguments, z: PyTree, *, deterministic: bool) -> PyTree:
        """The values of the continuous latents; if asked, with all else that follows from them."""
        values = _values(self.sites(arguments, z))
        wanted = values.keys() - {*self.discrete, *self.given_discrete} if deterministic else z
        return {name: value for name, value in values.items() if name in wanted}

    def complete(self, key: jax.Array, arguments: Arguments, z: PyTree) -> PyTree:
        """The same, with the discrete sites drawn given z and the data."""
        sum_key, rest_key = jax.random.split(key)
        summed = {}
        if self.enumeration.summed:
            like = self.sites(arguments, z)
            for name, flat in self._enumerated(arguments, z).draw(sum_key).items():
                summed[name] = flat.reshape(jnp.shape(like[name]["value"]))
        continuous, discrete = self._at(z), _trace.from_values(summed)
        sites = _trace.run(
            self.fn,
            arguments.values(),
            lambda site: (continuous if site["name"] in z else discrete)(site),
            rest_key,
        )
        return _values(sites)

    def unconstrain(self, arguments: Arguments, params: PyTree) -> PyTree:
        """The inverse of `constrain`. Values outside the support give NaN."""
        self.require_latents(params)
        given = _trace.from_values({name: params[name] for name in self.latents})
        sites = _trace.run(self.fn, arguments.values(), given)
        with jax.numpy_rank_promotion("allow"):
            return {k: _trace.bijection(sites[k]).inv(params[k]) for k in self.latents}

    def log_jacobian(self, arguments: Arguments, z: PyTree) -> jax.Array:
        """log |det d constrain / dz|."""
        return self._log_jacobian(self.sites(arguments, z), z)

    def require_latents(self, params: Mapping[str, Any]) -> None:
        """Refuse parameters that leave out a latent site."""
        if missing := [name for name in self.latents if name not in params]:
            raise InputError(f"there are no values for the latent sites {missing}")

    def draw_prior(self, key: jax.Array, arguments: Arguments) -> dict[str, jax.Array]:
        """The latent sites, drawn with the data as it is."""
        sites = _trace.run(self.fn, arguments.values(), self._from_prior, key)
        return {name: sites[name]["value"] for name in self.latents}

    def replicate(
        self, key: jax.Array, arguments: Arguments, params: Mapping[str, Any] | None
    ) -> dict[str, jax.Array]:
        """Every latent site (given, or drawn) and new data for every observed site."""
        if params is not None:
            self.require_latents(params)
        elif obstacle := self.undrawable or next(iter(self.factors), None):
            raise InputError(f"the prior cannot be drawn from, because of the site {obstacle!r}")
        if not self.observed:
            raise InputError(f"data cannot be drawn from the factors {list(self.factors)}")
        latent = self._from_prior if params is None else _trace.from_values(params)
        sites = _trace.run(_Replicate(self.fn), arguments.values(), latent, key)
        names = *self.latents, *self.discrete, *dict(self.observed)
        drawn = {name: sites[name]["value"] for name in names}
        # With obs_mask, the other sites read the two halves merged, under the plain name.
        stems = [
            k.removesuffix("_observed") for k in dict(self.observed) if k.endswith("_observed")
        ]
        merged = [stem for stem in stems if f"{stem}_unobserved" in drawn]
        return drawn | {f"{stem}_observed": sites[stem]["value"] for stem in merged}

    def as_data(
        self, arguments: Arguments, z: PyTree, drawn: Mapping[str, jax.Array]
    ) -> dict[str, jax.Array]:
        """{argument: its draw}. Data that marks its own gaps keeps them, the same at any `z`."""
        data = {name: drawn[site] for site, name in self.observed if name is not None}
        sites = self.sites(arguments, z) if self.gapped else {}
        for site, name in self.observed:
            if name is not None and site in self.gapped:
                shown = jnp.broadcast_to(jnp.asarray(_trace.shown(sites[site])), data[name].shape)
                data[name] = jnp.where(shown, data[name], arguments.only(name))
        return data

    def data_read_by(self, arguments: Arguments, draw: Callable[[Arguments], PyTree]) -> list[str]:
        """The data that `draw` reads, beyond what new data keeps: gaps, and multinomial totals."""
        data = {site: name for site, name in self.observed if name is not None}
        gapped = {data[site] for site in self.gapped}
        counts = {data[k]: arguments.only(data[k]).shape for k in self.multinomial if k in data}

        def visit(equation: programs.Equation, read: list[frozenset[str]]) -> frozenset[str]:
            names = programs.joined(equation, read)
            if equation.primitive is jax.lax.reduce_sum_p:
                shape = equation.invars[0].aval.shape  # type: ignore[attr-defined]
                if equation.params["axes"] == (len(shape) - 1,):
                    return names - {name for name in counts if counts[name] == shape}
            return names - gapped if equation.primitive.name in _COMPARISONS else names

        read = frozenset().union(*arguments.sources(draw, visit).values())
        return [name for name in data.values() if name in read]

    def observed_site(self, site: str | None) -> str:
        """The site that the caller named, or the likelihood's only observed one."""
        names = list(dict(self.observed))
        if site is not None:
            renamed = f"{site}_observed"  # by NumPyro, with obs_mask
            return renamed if site not in names and renamed in names else site
        chosen = [name for name in names if name in self.likelihood] or names
        if len(chosen) != 1:
            raise InputError(f"say which site you mean with site=: the observed sites are {names}")
        return chosen[0]

    def _at(self, z: Mapping[str, jax.Array]) -> _trace.Chooser:
        def value(site: _trace.Site) -> jax.Array:
            if site["name"] in self.discrete:
                return _trace.stand_in(site)
            return jnp.asarray(_trace.bijection(site)(_trace.at_step(site, z[site["name"]])))

        return value

    def _enumerated(self, arguments: Arguments, z: PyTree) -> Enumerated:
        return self.enumeration.run(self.fn, arguments.values(), self._at(z))

    def _from_prior(self, site: _trace.Site) -> jax.Array | None:
        if site["name"] not in self.spare or (shown := _trace.shown(site)) is None:
            return None
        value, to_support = _trace.drawn(site), _trace.bijection(site)
        noise = jax.random.normal(numpyro.prng_key(), to_support.inverse_shape(value.shape))
        return jnp.where(shown, value, to_support(noise).astype(value.dtype))

    def _log_jacobian(self, sites: dict[str, _trace.Site], z: PyTree) -> jax.Array:
        return jnp.asarray(sum(_site_jacobian(sites[name], z[name]).sum() for name in z))


def _site_jacobian(site: _trace.Site, z: jax.Array) -> jax.Array:
    with jax.numpy_rank_promotion("allow"):
        return jnp.asarray(_trace.bijection(site).log_abs_det_jacobian(z, site["value"]))


def _spare_term(site: _trace.Site, z: jax.Array) -> jax.Array:
    """A standard normal in z, for entries that nothing reads. Left flat, they would never mix."""
    events = site["fn"].event_dim
    batch = jnp.shape(site["value"])[: jnp.ndim(site["value"]) - events]

    def by_row(values: jax.Array) -> jax.Array:
        return values.reshape(*batch, -1).sum(axis=-1)

    used = by_row(jnp.broadcast_to(jnp.asarray(_trace.shown(site)), jnp.shape(site["value"])))
    return jnp.where(used, 0, by_row(norm.logpdf(z)) - by_row(_site_jacobian(site, z)))


def _values(sites: dict[str, _trace.Site]) -> dict[str, jax.Array]:
    """Those of the latent and deterministic sites, and of the params outside networks."""
    return {
        name: jax.tree.map(jnp.asarray, site["value"])
        if site["type"] == "param"
        else jnp.asarray(site["value"])
        for name, site in sites.items()
        if _trace.is_latent(site)
        or site["type"] == "deterministic"
        or (site["type"] == "param" and not is_module(name))
    }


class _Replicate(Messenger):
    """Replace the data of each observed site by a draw of the same shape."""

    def process_message(self, msg: _trace.Site) -> None:
        if _trace.is_observed(msg):
            fn, shape = mended(msg["fn"]), jnp.shape(msg["value"])
            if isinstance(inner := _trace.unwrapped(fn), dist.IntervalCensoredDistribution):
                fn, shape = inner.base_dist, shape[:-1]  # one time, where the data has two ends
            batch = jnp.broadcast_shapes(fn.batch_shape, shape[: len(shape) - fn.event_dim])
            msg["value"] = fn.expand(batch).sample(numpyro.prng_key()).reshape(shape)


def numpyro_model(model: Model, purpose: str) -> NumPyroModel:
    """Refuse a joint that was made from functions."""
    if not isinstance(model, NumPyroModel):
        raise InputError(f"{purpose} needs a NumPyro model, not a joint made from functions")
    return model
