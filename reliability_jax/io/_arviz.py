"""Posteriors in the form that ArviZ reads."""

import warnings
from typing import TYPE_CHECKING, cast

import jax
import numpy as np
import xarray as xr

from reliability_jax._errors import InputError
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import path_name
from reliability_jax._numerics.typed import PyTree, jit

if TYPE_CHECKING:
    from reliability_jax.infer import Info
    from reliability_jax.joint import LogJoint
    from reliability_jax.posterior import Data, Posterior, Result


def to_arviz(
    posterior: "Result",
    joint: "Data",
    info: "Info | None" = None,
    *,
    key: jax.Array | None = None,
    draws: int = 1000,
) -> xr.DataTree:
    """One fit as the groups `posterior`, `log_likelihood` and `observed_data`, and two more.

    `sample_stats` needs the info of `nuts` or `hmc`, and serves `plot_energy` and `bfmi`.
    `posterior_predictive` needs a key and a NumPyro model, and serves `plot_ppc`. It leaves out,
    with a warning, a site whose draws are not like its data, as a censored one's are not.

    ArviZ 1 takes the tree as it is; for ArviZ 0.x, pass it to `arviz.from_datatree`. The log
    likelihood is untempered, with one term for each row, and masked rows are left out.

    Args:
        posterior: One posterior of `joint`, or a method's two results; or an exact fit, a process
            or a network's fit.
        joint: The log-joint; or for a fit, the `(x, y)` that it saw.
        info: The sampler's report, if it is not in `posterior`.
        key: Draws new data, and any discrete latents, each apart from the other. All but a
            `SampledPosterior` need it, to draw one chain.
        draws: The length of that chain.

    Example:
        >>> joint = rj.log_joint(rj.models.beta_bernoulli, {"y": [1, 1, 0]})
        >>> posterior = rj.Posterior.from_draws(joint, {"p": jnp.zeros((4, 10))})
        >>> rj.io.to_arviz(posterior, joint).log_likelihood["y"].shape
        (4, 10, 3)
    """
    # Reading a table should not have to wait for NumPyro.
    from reliability_jax.posterior import Posterior, SampledPosterior, with_its_data

    fit, data = with_its_data(posterior, joint)
    if fit.batch_shape if isinstance(fit, Posterior) else fit.status.ok.shape:
        raise InputError("to_arviz takes one fit: pick it with jax.tree.map(lambda x: x[i], ...)")
    if key is None and not isinstance(fit, SampledPosterior):
        raise InputError(f"a {type(fit).__name__} has no draws: give key= to make them")
    if isinstance(fit, Posterior):
        groups = _of_posterior(fit, cast("LogJoint", data), key, draws)
    else:
        x, y = cast(tuple[PyTree, jax.Array], data)
        found = fit.posterior_draws(cast(jax.Array, key), x, y, draws)
        groups = {
            "posterior": _group(found.params),
            "log_likelihood": _group({"y": found.log_likelihood}),
            "observed_data": _group({"y": y}, ()),
        }
    own_info = posterior[1] if isinstance(posterior, tuple) else getattr(posterior, "info", None)
    groups["sample_stats"] = _group(_sample_stats(info or own_info))
    return xr.DataTree.from_dict({k: group for k, group in groups.items() if group})


def _of_posterior(
    posterior: "Posterior", joint: "LogJoint", key: jax.Array | None, draws: int
) -> dict[str, xr.Dataset]:
    from reliability_jax.joint import check_joint, counted_rows, observed_data, row_log_likelihoods
    from reliability_jax.posterior import SampledPosterior, require_fit_of, with_discrete

    check_joint(joint)
    require_fit_of(posterior, joint)
    if not isinstance(posterior, SampledPosterior):
        z = posterior.sample_unconstrained(jax.random.clone(key), draws)
        posterior = posterior.from_draws(joint, z)
    chains = joint.flatten(posterior.unconstrained_draws)
    vectors = chains.reshape(-1, joint.size)

    def by_chain(pooled: PyTree) -> xr.Dataset:
        return _group(jax.tree.map(lambda x: x.reshape(*chains.shape[:2], *x.shape[1:]), pooled))

    rows, counted = row_log_likelihoods(joint, vectors), counted_rows(joint)
    name, observed = observed_data(joint)
    groups = {
        "log_likelihood": by_chain({name: rows if counted is None else rows[:, counted]}),
        "observed_data": _group(observed, ()),
    }
    if key is None:
        return {"posterior": _group(posterior.draws)} | groups
    # The chain has used the key's first splits.
    discrete_key, data_key = jax.random.split(jax.random.fold_in(key, 2**31 - 2))
    new = {site: _new_data(data_key, joint, vectors, site) for site in observed}
    return {
        "posterior": by_chain(with_discrete(discrete_key, joint, vectors)),
        "posterior_predictive": by_chain(new),
    } | groups


def _new_data(key: jax.Array, joint: "LogJoint", vectors: jax.Array, site: str) -> jax.Array | None:
    """A data set for each vector, which hides what `observed_data` hides. Sites share the key."""
    from reliability_jax.joint import needs_record, without_hidden

    try:
        obstacle = needs_record(joint, site)
        drawn = None if obstacle else _replicates(jax.random.clone(key), joint, vectors, site)
    except NotImplementedError:
        obstacle, drawn = f"the site {site!r} cannot be drawn from", None
    if drawn is None:
        warnings.warn(f"{obstacle}, so posterior_predictive lacks it", RuntimeWarning, stacklevel=2)
        return None
    return without_hidden(joint, site, drawn)


@jit(static_argnames="site")
@guarded
def _replicates(key: jax.Array, joint: "LogJoint", vectors: jax.Array, site: str) -> jax.Array:
    from reliability_jax.joint import replicated

    keys = jax.random.split(key, len(vectors))
    return map_bounded(lambda key, vector: replicated(key, joint, vector, site)[0], keys, vectors)


def _sample_stats(info: object) -> dict[str, np.ndarray]:
    """Under ArviZ's names, each `(chains, draws)`."""
    from reliability_jax.infer import HamiltonianInfo

    diverged = getattr(info, "diverged", None)
    stats = {} if diverged is None else {"diverging": np.asarray(diverged)}
    if not isinstance(info, HamiltonianInfo) or info.each_step is None:
        return stats
    each = {name: np.asarray(values) for name, values in info.each_step.items()}
    return stats | {
        "energy": each["energy"],
        "lp": each["log_density"],
        "acceptance_rate": each["acceptance_rate"],
        "n_steps": each["leapfrog_steps"].astype(int),
        "step_size": np.broadcast_to(np.asarray(info.step_size)[:, None], each["energy"].shape),
    }


def _group(tree: PyTree, lead: tuple[str, ...] = ("chain", "draw")) -> xr.Dataset:
    variables = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = path_name(path) or "z"
        own = (f"{name}_dim_{axis}" for axis in range(leaf.ndim - len(lead)))
        variables[name] = (*lead, *own), np.asarray(leaf)
    group = xr.Dataset(variables)
    return group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items()})
