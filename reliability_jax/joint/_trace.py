"""Run a NumPyro model, and read its sites."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import DType, Shape
from reliability_jax._numerics.linalg import full_precision
from reliability_jax.joint._arguments import FIXED_PARAMS, FREE_PARAMS, PICKED_ROWS, RESERVED
from reliability_jax.joint._densities import mended

Site: TypeAlias = dict[str, Any]
# From a latent site to its value, or to None for a draw. In a scan, it is asked for each step.
Chooser: TypeAlias = Callable[[Site], jax.Array | None]

# Under enumeration, NumPyro puts this before the name of a scanned site's first step.
FIRST_STEP = "_PREV_"
# What a model raises on arguments that it was not written for.
MODEL_ERRORS = TypeError, ValueError, AttributeError, LookupError, RuntimeError, AssertionError


class Scan(NamedTuple):
    """The `scan` that a site lies in."""

    length: int
    reverse: bool
    history: int


def run(
    model: Callable[..., Any],
    arguments: Mapping[str, Any],
    latent: Chooser,
    key: jax.Array | None = None,
    recorder: Callable[[Callable[..., Any]], handlers.trace] = handlers.trace,
) -> dict[str, Site]:
    """The model's sites, with the values that `latent` chooses."""
    given = {name: value for name, value in arguments.items() if name not in RESERVED}
    # Without a key of the caller's, only modules that initialise themselves draw numbers.
    seeded = handlers.seed(model, jax.random.key(0) if key is None else key)
    chosen = _Latents(_Params(_Plates(seeded, arguments.get(PICKED_ROWS, {})), arguments), latent)
    with handlers.block(), full_precision(), jax.numpy_rank_promotion("allow"):
        return dict(recorder(chosen).get_trace(**given))


class _Latents(Messenger):
    """Give each latent site its value."""

    def __init__(self, fn: Callable[..., Any], latent: Chooser) -> None:
        super().__init__(fn)
        self.latent = latent

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "control_flow":
            msg["kwargs"]["substitute_stack"].append(("substitute", self._choose))
            if "history" in msg["kwargs"]:
                _enter_scan(msg)
        elif is_latent(msg) and not (msg.get("_control_flow_done") or scan_of(msg)):
            self._choose(msg)

    def _choose(self, site: Site) -> None:
        # Set and not returned, since scan would guess from its shape whether it holds all steps.
        if is_latent(site) and (value := self.latent(site)) is not None:
            site["value"] = value


def _enter_scan(msg: Site) -> None:
    body, start, inputs, length, reverse = msg["args"]
    steps = len(jax.tree.leaves(inputs)[0]) if length is None else length
    scan = Scan(steps, reverse, msg["kwargs"]["history"])
    body = handlers.infer_config(_Plates(body, {}), lambda _: {"scan": scan})
    msg["args"] = body, start, inputs, length, reverse


class _Plates(Messenger):
    """Give a plate that subsamples all its rows, or those that were picked, unscaled."""

    def __init__(self, fn: Callable[..., Any], picked: Mapping[str, jax.Array]) -> None:
        super().__init__(fn)
        self.picked = picked
        self.shares: dict[str, float] = {}

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "plate":
            name, (size, batch_size) = msg["name"], msg["args"]
            if name in self.picked or batch_size not in (None, size):
                rows = self.picked[name] if name in self.picked else jnp.arange(size)
                msg.update(value=rows, args=(size, len(rows)), batch_size=batch_size)
                self.shares[name] = len(rows) / size
        elif msg["type"] == "sample":
            msg["infer"] = dict(msg["infer"])  # handlers write in it, and the user may share it
            for frame in msg["cond_indep_stack"]:
                if (share := self.shares.get(frame.name, 1)) != 1:
                    msg["scale"] = msg["scale"] * share


class _Params(Messenger):
    """Give each `numpyro.param` the value that the arguments hold."""

    def __init__(self, fn: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        super().__init__(fn)
        self.free, self.fixed = arguments.get(FREE_PARAMS, {}), arguments.get(FIXED_PARAMS, {})

    def process_message(self, msg: Site) -> None:
        if msg["type"] != "param" or msg.get("_control_flow_done"):
            return
        if msg["name"] in self.fixed:
            msg["value"] = self.fixed[msg["name"]]
        elif msg["name"] in self.free:
            msg["value"] = param_bijection(msg)(self.free[msg["name"]])
        # A guide's own handler, or the user's, may have given it one too.
        msg["is_given"] = msg["value"] is not None


def param_bijection(site: Site) -> dist.transforms.Transform:
    """The map from unconstrained values to those of a `numpyro.param`."""
    return dist.biject_to(site["kwargs"].get("constraint", dist.constraints.real))


def scan_of(site: Site) -> Scan | None:
    """The scan that a sample site lies in, if any."""
    scan: Scan | None = site["infer"].get("scan")
    return scan


def step_of(site: Site) -> jax.Array | None:
    """While a scan runs, the place of this step among its results."""
    if (scan := scan_of(site)) is None:
        return None
    index = jnp.asarray(site["infer"]["_scan_current_index"])
    return scan.length - 1 - index if scan.reverse else index


def at_step(site: Site, values: jax.Array) -> jax.Array:
    """What a `Chooser` gives, from the values of the whole site."""
    step = step_of(site)
    return values if step is None else jnp.asarray(values)[step]


def from_values(values: Mapping[str, jax.Array]) -> Chooser:
    """These values, and draws for the other latent sites."""
    return lambda site: at_step(site, values[site["name"]]) if site["name"] in values else None


def whole_name(name: str) -> str:
    """The name that the user gave."""
    return name.removeprefix(FIRST_STEP)


def is_discrete(site: Site) -> bool:
    """Whether its values are whole numbers."""
    return bool(site["fn"].support.is_discrete)


def is_censored(site: Site) -> bool:
    """Whether its distribution, or one inside it, is censored."""
    kinds = (
        dist.LeftCensoredDistribution,
        dist.RightCensoredDistribution,
        dist.IntervalCensoredDistribution,
    )
    parts = jax.tree.leaves(site["fn"], is_leaf=lambda part: isinstance(part, kinds))
    return any(isinstance(part, kinds) for part in parts)


def has_no_prior(site: Site) -> bool:
    """Whether it is flat, so that a draw from its distribution means nothing."""
    return any(
        isinstance(layer, dist.ImproperUniform) or getattr(layer, "_mask", None) is False
        for layer in layers(site["fn"])
    )


def stand_in(site: Site) -> jax.Array:
    """A value for a discrete site, where nothing that is kept depends on it."""
    return jnp.zeros(draw_shape(site), int)


def origin(site: Site, dtype: DType) -> jax.Array:
    """The value of a latent site at z = 0, or a stand-in."""
    if is_discrete(site):
        return stand_in(site)
    to_support = bijection(site)
    return jnp.asarray(to_support(jnp.zeros(to_support.inverse_shape(draw_shape(site)), dtype)))


def drawn(site: Site) -> jax.Array:
    """A draw, for a `Chooser` that goes on to change it."""
    return jnp.asarray(site["fn"].sample(site["kwargs"]["rng_key"], site["kwargs"]["sample_shape"]))


def is_latent(site: Site) -> bool:
    """Whether inference is over this site."""
    return site["type"] == "sample" and not site["is_observed"]


def is_factor(site: Site) -> bool:
    """Whether it comes from `numpyro.factor`."""
    return site["type"] == "sample" and site["is_observed"] and "is_auxiliary" in site["infer"]


def is_observed(site: Site) -> bool:
    """Whether it has data, and is no factor."""
    return site["type"] == "sample" and site["is_observed"] and not is_factor(site)


def draw_shape(site: Site) -> Shape:
    """The shape that a draw of this site has."""
    return (*site["kwargs"].get("sample_shape", ()), *site["fn"].shape())


def bijection(site: Site) -> dist.transforms.Transform:
    """The map from unconstrained space onto the site's support."""
    support = site["fn"].support
    try:
        return dist.biject_to(support)
    except NotImplementedError:
        raise InputError(
            f"the latent site {site['name']!r} has the support {support}, which has no "
            "unconstrained form; reparameterise it with numpyro.handlers.reparam"
        ) from None


def log_prob(site: Site) -> jax.Array:
    """The site's scaled log density, before any sum."""
    if is_observed(site):
        _check_target_shape(site["name"], site["fn"].shape(), jnp.shape(site["value"]))
    return density(site)


def density(site: Site) -> jax.Array:
    """The same, where it may have more entries than the data."""
    fn, value = site["fn"], jnp.asarray(site["value"])
    with jax.numpy_rank_promotion("allow"):
        intermediates = [site["intermediates"]] if site["intermediates"] else []
        try:
            logs = mended(fn).log_prob(value, *intermediates)
        except NotImplementedError:
            if not is_censored(site):
                raise
            raise InputError(
                f"the site {site['name']!r} is censored, but its distribution has no cdf. Choose "
                "one that has, or give it a cdf method in a subclass"
            ) from None
        return jnp.asarray(logs if site["scale"] is None else site["scale"] * logs)


def entry_log_probs(site: Site) -> jax.Array:
    """The log density of each entry that has one of its own, with no mask or scale."""
    fn = unwrapped(site["fn"])
    with jax.numpy_rank_promotion("allow"):
        logs = jnp.asarray(mended(fn).log_prob(site["value"]))
    joined = site["fn"].event_dim - fn.event_dim
    whole = site["fn"].batch_shape + site["fn"].event_shape[:joined]
    return jnp.broadcast_to(logs, jnp.broadcast_shapes(logs.shape, whole))


def shown(site: Site) -> jax.Array | None:
    """Where the model's masks let the site's value count, to broadcast against it; or None."""
    found = None
    for layer in layers(site["fn"]):
        if isinstance(layer, dist.MaskedDistribution) and layer._mask is not True:
            mask = jnp.asarray(layer._mask)
            mask = mask.reshape(mask.shape + (1,) * layer.event_dim) if mask.ndim else mask
            with jax.numpy_rank_promotion("allow"):
                found = mask if found is None else found & mask
    return found


def layers(distribution: Any) -> Iterator[dist.Distribution]:
    """A distribution and those that it wraps, from the outside in."""
    while distribution is not None:
        yield distribution
        distribution = getattr(distribution, "base_dist", None)


def unwrapped(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution inside plates, masks and `to_event`."""
    wrappers = dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution
    return next(layer for layer in layers(distribution) if not isinstance(layer, wrappers))


def has_valid_parameters(site: Site) -> jax.Array:
    """Whether scales are positive, and so on. NumPyro checks this only outside `jit`."""
    fn = unwrapped(site["fn"])
    bounds = {
        name: bound
        for name, bound in fn.arg_constraints.items()
        if name in vars(fn) and hasattr(bound, "lower_bound")
    }
    # A bound itself is allowed: the density says whether it is too far.
    inside = (jnp.all(vars(fn)[name] >= bound.lower_bound) for name, bound in bounds.items())
    below = (
        jnp.all(vars(fn)[name] <= bound.upper_bound)
        for name, bound in bounds.items()
        if hasattr(bound, "upper_bound")
    )
    return jnp.array([True, *inside, *below]).all()


def _check_target_shape(name: str, predicted: Shape, observed: Shape) -> None:
    try:
        fits = math.prod(jnp.broadcast_shapes(predicted, observed)) == math.prod(observed)
    except ValueError:
        fits = False
    if not fits:
        raise InputError(
            f"the site {name!r} predicts the shape {predicted}, but its data has shape {observed}"
        )
