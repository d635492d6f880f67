"""Discrete latent sites: NumPyro runs the model at all their values, and they are summed out."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from reliability_jax._errors import InputError
from reliability_jax.joint import _trace
from reliability_jax.joint._elimination import Chain, Factor, Graph, eliminate

_ADVICE = (
    "Each discrete site gets an axis of its own, on the left. So use it only entry by entry, "
    "inside its plates and its scan, and index with it by numpyro.ops.indexing.Vindex."
)


@dataclass(frozen=True)
class Enumeration:
    """What a model's survey found of its discrete latents.

    Attributes:
        summed: The discrete latents that other sites depend on.
        parents: For each site whose density reads some of those, which.
        depth: The most batch axes that a site has. The values of the latents lie to their left.
    """

    summed: tuple[str, ...] = ()
    parents: tuple[tuple[str, frozenset[str]], ...] = ()
    depth: int = 0

    def run(
        self, model: Callable[..., Any], arguments: Mapping[str, Any], latent: _trace.Chooser
    ) -> "Enumerated":
        """The factors of those sites, with `latent` choosing the values of the other latents."""
        try:
            from numpyro.contrib import funsor
        except ImportError:
            raise InputError(
                f"the latent site {self.summed[0]!r} is discrete. If it is data, pass its values; "
                "to have it summed out, pip install 'reliability-jax[discrete]'"
            ) from None

        def value(site: _trace.Site) -> jax.Array | None:
            return _from_its_lowest(site) if site["name"] in self.summed else latent(site)

        wanted = dict(self.parents)

        def recorder(fn: Callable[..., Any]) -> handlers.trace:
            # The other sites are kept from it, since it would take their axes for plates.
            return funsor.trace(
                handlers.block(
                    fn,
                    lambda msg: (
                        msg["type"] == "sample" and _trace.whole_name(msg["name"]) not in wanted
                    ),
                )
            )

        every_value = funsor.enum(funsor.config_enumerate(model), -self.depth - 1)
        try:
            with funsor.plate_to_enum_plate():
                sites = _trace.run(every_value, arguments, value, recorder=recorder)
            return Enumerated(self, sites)
        except InputError:
            raise
        except _trace.MODEL_ERRORS as error:
            raise InputError(
                f"the model fails when the discrete sites {list(self.summed)} take all their "
                f"values at once. {_ADVICE}. The error was {error!r}"
            ) from error


class Enumerated:
    """One run at all values of the discrete sites.

    NumPyro splits a site in a `scan` into its first step, under a prefixed name, and the others.
    """

    def __init__(self, plan: Enumeration, sites: dict[str, _trace.Site]) -> None:
        parents = dict(plan.parents)
        self._depth = plan.depth
        self._sites = {k: site for k, site in sites.items() if _trace.whole_name(k) in parents}
        plates = {
            name: frozenset(_plate_axes(site).values())
            for name, site in self._sites.items()
            if _trace.whole_name(name) in plan.summed
        }
        self._variables = tuple(plates)
        self._factors = {name: self._factor(name) for name in self._sites}
        read = {axis for factor in self._factors.values() for axis in factor.axes}
        chains = {
            name: Chain(time, _before(name), _trace.FIRST_STEP + name)
            for name in plates
            if _before(name) in read and (time := _time(sites[name]))
        }
        self._graph = Graph(plates | {c.before: plates[k] for k, c in chains.items()}, chains)
        for name, own in parents.items():
            self._require_kept_apart(name, own)

    def terms(self, likelihood: Collection[str], own: Collection[str]) -> dict[str, jax.Array]:
        """The sums, each named for one of its sites, with an entry for each independent row.

        Where a sum holds likelihood, it is log p(likelihood | the rest), and the rest is apart.
        `own` are the discrete sites, whose sum alone is 1.
        """
        terms = {}
        for whole in self._summed(self._factors.values()):
            names = [name for name in map(_trace.whole_name, self._sites) if name in whole.sites]
            rows = sorted(whole.axes, key=self._dims(whole.sites).__getitem__)
            data = [name for name in names if name in likelihood]
            rest = [name for name in names if name not in likelihood and name not in own]
            total = whole.along(rows)
            if data and rest:
                without = (f for f in self._factors.values() if f.sites <= whole.sites - set(data))
                prior = jnp.asarray(sum(f.keeping(rows).along(rows) for f in self._summed(without)))
                terms[rest[0]], total = prior, total - jnp.where(prior == -jnp.inf, 0, prior)
            terms[(data or rest or names)[0]] = total
        return terms

    def draw(self, key: jax.Array) -> dict[str, jax.Array]:
        """The discrete sites, from their joint distribution given all the others, flattened."""
        draws = iter(range(2**31))

        def noise(shape: tuple[int, ...]) -> jax.Array:
            return jax.random.gumbel(jax.random.fold_in(key, next(draws)), shape)

        def total(values: dict[str, jax.Array]) -> jax.Array:
            factors = (f._replace(values=values.get(k, f.values)) for k, f in self._factors.items())
            return jnp.stack([f.values.sum() for f in eliminate(factors, self._graph, noise)]).sum()

        picks = jax.grad(total)({name: self._factors[name].values for name in self._variables})
        steps: dict[str, list[jax.Array]] = {}
        for name in self._variables:
            site, factor = self._sites[name], self._factors[name]
            support = Factor(_support(site), (name,), factor.sites).along(factor.axes)
            plates = self._graph.plates[name]
            drawn = factor._replace(values=jnp.where(picks[name] > 0.5, support, 0)).keeping(plates)
            steps.setdefault(_trace.whole_name(name), []).append(drawn.values.ravel())
        return {name: jnp.concatenate(parts) for name, parts in steps.items()}

    def _summed(self, factors: Iterable[Factor]) -> list[Factor]:
        return eliminate(factors, self._graph, lambda _: None)

    def _dims(self, names: Collection[str]) -> dict[str, int]:
        sites = (site for k, site in self._sites.items() if _trace.whole_name(k) in names)
        return {plate: dim for site in sites for dim, plate in _plate_axes(site).items()}

    def _factor(self, name: str) -> Factor:
        site, whole = self._sites[name], _trace.whole_name(name)
        values, plates = _log_prob(site, name in self._variables), _plate_axes(site)
        labels = {
            dim: _before(_trace.whole_name(label))
            if _time(site) and label.startswith(_trace.FIRST_STEP)
            else label
            for dim, label in site["infer"]["dim_to_name"].items()
            if label in self._variables
        } | plates
        for dim in range(-values.ndim, 0):
            if dim in labels or values.shape[dim] == 1:
                continue
            if name in self._variables and dim >= -self._depth:
                raise InputError(
                    f"the discrete site {whole!r} has an axis that is no plate's. If its entries "
                    "are independent, sample it inside a numpyro.plate"
                )
            if dim < -self._depth:
                raise _mixed_up(whole)
        axes = tuple(labels.get(dim, f"axis {dim}") for dim in range(-values.ndim, 0))
        return Factor(values, axes, frozenset([whole])).keeping(labels.values())

    def _require_kept_apart(self, name: str, parents: Collection[str]) -> None:
        """Refuse a site that mixed the values or entries of a parent, which NumPyro lets pass."""
        factors = [factor for factor in self._factors.values() if name in factor.sites]
        seen = set()
        for factor in factors:
            for variable in self._graph.variables_of(factor):
                parent = _trace.whole_name(variable).removesuffix(_before(""))
                seen.add(parent)
                if not self._graph.plates[variable] <= self._graph.plates_of(factor):
                    raise InputError(
                        f"the site {name!r} depends on the discrete site {parent!r}, but is "
                        "outside its plate or its scan. Nest them, with one axis for each plate"
                    )
                size = factor.values.shape[factor.axes.index(variable)]
                if size != self._size(variable):
                    raise _mixed_up(name)
        if set(parents) - seen:
            raise _mixed_up(name)

    def _size(self, variable: str) -> int:
        return len(_support(self._sites[variable.removesuffix(_before(""))]))


def _log_prob(site: _trace.Site, is_variable: bool) -> jax.Array:
    values = _trace.density(site)
    if is_variable and (shown := _trace.shown(site)) is not None and not _trace.has_no_prior(site):
        # NumPyro gives each masked value the probability 1, which inflates the evidence.
        return jnp.where(shown, values, -jnp.log(len(_support(site))).astype(values.dtype))
    return values


def _support(site: _trace.Site) -> jax.Array:
    """The values that a discrete site takes."""
    values = jnp.asarray(site["value"])
    return (values[0] if _time(site) else values).ravel()


def _from_its_lowest(site: _trace.Site) -> jax.Array | None:
    """NumPyro counts from 0, wherever the support starts."""
    fn = _trace.unwrapped(site["fn"])
    if not isinstance(fn, dist.DiscreteUniform):
        return None
    if site["value"] is not None:
        return jnp.asarray(site["value"] + jnp.min(fn.low))
    if np.any(fn.low):
        raise InputError(f"in a scan, the discrete site {site['name']!r} must count from 0")
    return None


def _plate_axes(site: _trace.Site) -> dict[int, str]:
    """With the steps of a scan as one more plate."""
    plates = {frame.dim: frame.name for frame in site["cond_indep_stack"]}
    named = site["infer"]["dim_to_name"].items()
    return plates | {dim: name for dim, name in named if name.startswith("_time_")}


def _time(site: _trace.Site) -> str | None:
    return next((name for name in _plate_axes(site).values() if name.startswith("_time_")), None)


def _before(name: str) -> str:
    return f"{name}, a step before"


def _mixed_up(name: str) -> InputError:
    return InputError(f"the site {name!r} mixes the values of a discrete site. {_ADVICE}")
