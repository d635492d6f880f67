"""Learn the roles of a model's sites from its shapes and data flow, without computing anything."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.ad_checkpoint import checkpoint_name
from numpyro import handlers

from reliability_jax._errors import InputError
from reliability_jax._numerics import programs
from reliability_jax._numerics.checks import DType, Shape
from reliability_jax.joint import _indices, _trace
from reliability_jax.joint._arguments import RESERVED, Arguments
from reliability_jax.joint._law import MULTINOMIALS

_TAG = "latent "


class Latent(NamedTuple):
    """A latent site. `shape` is constrained, and `z_shape` unconstrained, or None if discrete."""

    shape: Shape
    z_shape: Shape | None
    # How many of its last axes are drawn together.
    coupled_axes: int
    # Whether drawing from it follows its log density.
    drawable: bool
    # Whether it is the latent half of a site with `obs_mask`, whose observed entries are spare.
    has_spare_entries: bool
    enumerable: bool


class Sources(NamedTuple):
    """What may reach a value."""

    arguments: frozenset[str]
    latents: frozenset[str]


@dataclass
class Survey:
    """The sites by role, in the model's order.

    Attributes:
        observed: For each observed site, the argument that is its data, if one is.
        shapes, plates, scans: Each sample site's shape of log density, its plates, and its scan.
        value_shapes: The shape of each one's value.
        censored, multinomial: The sites with distributions of those kinds.
        sources: What reaches each sample site's log density.
        value_sources: What reaches the value of each site.
        inputs: The arguments that reach each observed site's distribution.
        filling: The arguments into which each latent is written, as `x.at[missing].set(latent)`.
        masks: What reaches the mask of each site that has one.
        params: The `numpyro.param` sites that hold numbers, and have been given none.
        subsampled: The size and batch size of each plate that subsamples.
        indexing: The arguments that reach an unchecked index, or None if there is no such index.
    """

    latents: dict[str, Latent] = field(default_factory=dict)
    observed: dict[str, str | None] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    value_shapes: dict[str, Shape] = field(default_factory=dict)
    censored: list[str] = field(default_factory=list)
    multinomial: list[str] = field(default_factory=list)
    plates: dict[str, dict[str, int]] = field(default_factory=dict)
    scans: dict[str, _trace.Scan] = field(default_factory=dict)
    sources: dict[str, Sources] = field(default_factory=dict)
    value_sources: dict[str, Sources] = field(default_factory=dict)
    inputs: dict[str, frozenset[str]] = field(default_factory=dict)
    filling: dict[str, frozenset[str]] = field(default_factory=dict)
    masks: dict[str, Sources] = field(default_factory=dict)
    params: list[str] = field(default_factory=list)
    subsampled: dict[str, tuple[int, int]] = field(default_factory=dict)
    indexing: frozenset[str] | None = None

    @property
    def data_sites(self) -> list[str]:
        """The observed sites and factors."""
        return [name for name in self.shapes if name not in self.latents]

    @property
    def discrete(self) -> list[str]:
        """The discrete latent sites."""
        return [name for name, latent in self.latents.items() if latent.z_shape is None]

    @property
    def continuous(self) -> list[str]:
        """The other latent sites, which make up z."""
        return [name for name, latent in self.latents.items() if latent.z_shape is not None]


def survey(model: Callable[..., Any], arguments: Arguments, dtype: DType) -> Survey:
    """Trace the model once."""
    seen = handlers.trace(model)
    try:
        return _survey(seen, arguments, dtype)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise InputError(
            "the model needs the values of an array argument, which are traced. Use jax.numpy in "
            "it, and pass sizes such as the number of groups as Python ints"
        ) from error
    except (TypeError, ValueError) as error:
        for name, site in getattr(seen, "trace", {}).items():
            if site.get("batch_size") and not isinstance(error, InputError):
                raise InputError(
                    f"the plate {name!r} subsamples, and the model fails on all its rows. Give all "
                    "the data, and take a batch of it by the plate's indices or numpyro.subsample"
                ) from error
        raise


def _survey(model: Callable[..., Any], arguments: Arguments, dtype: DType) -> Survey:
    found = Survey()

    def origin(site: _trace.Site) -> jax.Array:
        return jnp.asarray(checkpoint_name(_trace.origin(site, dtype), _TAG + site["name"]))

    def results(arguments: Arguments) -> tuple[dict[str, Any], ...]:
        given = arguments.values()
        sites = _trace.run(model, given, origin)
        samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
        terms = {name: _trace.log_prob(site) for name, site in samples.items()}
        found.shapes.update({name: term.shape for name, term in terms.items()})
        for name in sites:
            _note(found, name, sites, given)
        values = {
            name: jnp.asarray(site["value"])
            for name, site in sites.items()
            if site["type"] in ("sample", "deterministic")
        }
        masks = {k: mask for k, v in samples.items() if (mask := _trace.shown(v)) is not None}
        parameters = {k: jax.tree.leaves(_trace.unwrapped(sites[k]["fn"])) for k in found.observed}
        return terms, values, masks, parameters

    def visit(equation: programs.Equation, read: list[frozenset[str]]) -> frozenset[str]:
        if (labels := _indices.unchecked_index(equation, read)) is not None:
            found.indexing = _sources(labels).arguments | (found.indexing or frozenset())
        if equation.primitive is jax.lax.scatter_p:
            # One entry for each gap, and not weights from which the gaps are computed.
            written, shape = _sources(read[2]), getattr(equation.invars[2].aval, "shape", ())
            for name in () if written.arguments else written.latents:
                if shape and found.value_shapes[name] == shape:
                    found.filling[name] = _sources(read[0]).arguments
        tag = equation.params["name"] if equation.primitive.name == "name" else ""
        return programs.joined(equation, read) | ({tag} if tag.startswith(_TAG) else set())

    reached = jax.tree.map(_sources, arguments.sources(results, visit))
    found.sources, found.value_sources, found.masks, parameters = reached
    for name, each in parameters.items():
        found.inputs[name] = frozenset().union(*(own.arguments for own in each))
    return found


def _sources(labels: frozenset[str]) -> Sources:
    latents = {label for label in labels if label.startswith(_TAG)}
    return Sources(labels - latents - set(RESERVED), frozenset(k[len(_TAG) :] for k in latents))


def _note(found: Survey, name: str, sites: dict[str, _trace.Site], given: dict[str, Any]) -> None:
    site = sites[name]
    if site["type"] == "plate" and site.get("batch_size"):
        found.subsampled[name] = site["args"][0], site["batch_size"]
    if site["type"] == "param" and not site.get("is_given") and jax.tree.leaves(site["value"]):
        if not site.get("_control_flow_done"):
            found.params.append(name)
        elif not is_module(name):
            raise InputError(f"the site {name!r} is a numpyro.param in a scan: move it before it")
    if site["type"] != "sample":
        return
    found.plates[name] = {frame.name: frame.dim for frame in site["cond_indep_stack"]}
    found.value_shapes[name] = jnp.shape(site["value"])
    if _trace.is_censored(site):
        found.censored.append(name)
    if isinstance(_trace.unwrapped(site["fn"]), MULTINOMIALS):
        found.multinomial.append(name)
    if scan := _trace.scan_of(site):
        found.scans[name] = scan
    if _trace.is_latent(site):
        found.latents[name] = _latent(site, sites)
    elif _trace.is_observed(site):
        found.observed[name] = next((k for k in given if given[k] is site["value"]), None)


def is_module(param: str) -> bool:
    """Whether a `numpyro.param` site holds the weights of a network."""
    return param.endswith("$params")


def _latent(site: _trace.Site, names: Collection[str]) -> Latent:
    shape, fn = jnp.shape(site["value"]), site["fn"]
    stem = site["name"].removesuffix("_unobserved")
    spare = stem != site["name"] and f"{stem}_observed" in names
    reweighted = dist.ImproperUniform if spare else dist.ImproperUniform | dist.MaskedDistribution
    return Latent(
        shape,
        None if _trace.is_discrete(site) else tuple(_trace.bijection(site).inverse_shape(shape)),
        coupled_axes=_trace.unwrapped(fn).event_dim,
        drawable=site["scale"] is None
        and not any(isinstance(layer, reweighted) for layer in _trace.layers(fn)),
        has_spare_entries=spare,
        enumerable=bool(fn.has_enumerate_support),
    )
