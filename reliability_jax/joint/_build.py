"""Turn a NumPyro model and its arguments into a log-joint."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Numbers, is_traced
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.typed import jit
from reliability_jax.joint import _indices
from reliability_jax.joint._arguments import Arguments
from reliability_jax.joint._batches import with_own_latents
from reliability_jax.joint._coordinates import made_up_z
from reliability_jax.joint._joint import LogJoint, arguments_dtype
from reliability_jax.joint._params import with_first_params
from reliability_jax.joint._parts import roles
from reliability_jax.joint._roles import layout_of, with_roles
from reliability_jax.joint._rows import masked, row_count
from reliability_jax.joint._survey import survey

_CHECKED_ROWS = 2**14


def log_joint(
    model: Callable[..., Any],
    arguments: Mapping[str, Any],
    *,
    rows: str | Iterable[str] = (),
    mask: Numbers | None = None,
    init: Mapping[str, Any] | None = None,
    likelihood: str | Iterable[str] | None = None,
    params: Mapping[str, Any] | None = None,
) -> LogJoint:
    """log p(parameters, data) of a NumPyro model, with any discrete latent sites summed out.

    Observed sites are likelihood. So is a `numpyro.factor` that reads `rows`, or if those are not
    named, any array argument; every other factor is prior. `likelihood` overrules that guess.

    Args:
        model: The model. It is static, so define it once: a new function compiles again.
        arguments: Its arguments by name. Arrays, lists of numbers and floats become leaves, which
            can be traced. Ints, bools, strings, functions and None are static.
        rows: The arguments whose first axis is the rows. They are needed for `mask` and for
            minibatches, and then no row may depend on another. A plate that subsamples is given all
            its rows, and serves for minibatches too.
        mask: `(rows,)` booleans. False hides a row, whatever it holds, so one compilation serves
            data sets of many sizes.
        init: Constrained values of all latent sites, for a model that has no finite density at a
            random start.
        likelihood: The observed sites and factors that make up the likelihood. Other observed sites
            still inform the fit, but `loo` does not score them: name the outcome alone, if an
            input is modelled too.
        params: Values at which to hold `numpyro.param` sites, such as a fit's `model_params`.
            None holds one at its first value. `map_estimate` and `vi` fit the others.

    Raises:
        InputError: Naming the site, if none is observed, predictions and data differ in shape, or a
            discrete one cannot be summed out. With concrete arguments, also if no start is finite
            or an index is out of range; traced, those give NaN.

    Example:
        >>> joint = rj.log_joint(rj.models.beta_bernoulli, {"y": [1, 1, 0]}, rows="y")
        >>> joint.log_likelihood(joint.unconstrain({"p": 0.8}))
        Array([-0.2231, -0.2231, -1.6094], dtype=float32)
    """
    if not isinstance(arguments, Mapping):
        raise TypeError(f"arguments must be a dict by name, not {type(arguments).__name__}")
    rows = tuple(sorted({rows} if isinstance(rows, str) else set(rows)))
    given, hidden = masked(Arguments.of(arguments), rows, mask)
    if rows:
        row_count(given, rows)
    dtype = arguments_dtype(given)
    found = survey(model, given, dtype)
    given = with_first_params(model, given, found.params, params or {}, dtype)

    backend, inseparable = with_roles(model, found, given, dtype, rows, likelihood)
    if hidden is not None and inseparable:
        raise InputError(f"mask is not possible: {inseparable}")
    backend = replace(
        backend, unfitted=tuple(name for name in backend.unfitted if name not in (params or ()))
    )
    one = jnp.ones((), dtype)
    joint = LogJoint(
        hidden, one, one, one, given, Arguments.of({}), backend, layout_of(found, dtype)
    )
    if init is not None:
        joint = replace(joint, _start=Arguments.of({"init": joint.unconstrain(init)}))
    return _checked(joint)


def _checked(joint: LogJoint) -> LogJoint:
    """Refuse an index that is out of range, and a density with no finite start."""
    indexing = roles(joint, "this").indexing
    for part in _parts(joint):
        faults = {} if indexing is None else _index_faults(part)
        merged = {name: _merges_groups(part, name) for name in sorted(indexing or ())}
        if is_traced(faults, merged):
            spoilt = jnp.array([*faults.values(), *merged.values()]).any()
            joint = replace(joint, _row_scale=jnp.where(spoilt, jnp.nan, joint._row_scale))
        elif sites := [name for name, fault in faults.items() if fault]:
            raise _indices.out_of_range(sites[0], joint.arguments, indexing or ())
        elif names := [name for name, fault in merged.items() if fault]:
            raise InputError(
                f"{names[0]!r} has a negative index, which counts from the end, and also the last "
                "index, so two groups would be fitted as one. pandas gives -1 to a missing "
                "category: leave those rows out, or give them a group of their own"
            )
        part._require_start()
    return joint


def _merges_groups(joint: LogJoint, name: str) -> jax.Array | bool:
    """Whether this argument reaches the end of an array both by counting back and by counting up.

    Counting back alone may be meant, as for an entry that is appended for the rows of no group.
    """
    codes = joint._arguments.arrays[name]
    if len(codes) != 1 or codes[0].dtype.kind != "i":
        return False
    if not is_traced(codes) and (np.asarray(codes[0]) >= 0).all():
        return False
    following = replace(joint, _arguments=joint._arguments.map(lambda x: x + 1, [name]))
    wraps, ends = _counts_back(joint), _index_faults(following)
    return (codes[0] < 0).any() & jnp.array([wraps[site] & ends[site] for site in wraps]).any()


def _parts(joint: LogJoint) -> Iterator[LogJoint]:
    """The joint; or stretches of its rows, where all their latents could fill the memory."""
    model = joint._model
    splits = model.local and not (
        model.no_minibatches or joint._start.skeletons or is_traced(joint)
    )
    if not splits or (count := joint._row_count()) <= _CHECKED_ROWS:
        yield joint
        return
    for start in range(0, count, _CHECKED_ROWS):
        yield _stretch(joint, min(start, count - _CHECKED_ROWS))


@jit
def _stretch(joint: LogJoint, start: int) -> LogJoint:
    return with_own_latents(joint, start + jnp.arange(_CHECKED_ROWS))


@jit
@guarded
def _index_faults(joint: LogJoint) -> OrderedDict[str, jax.Array]:
    z = made_up_z(joint._layout)
    terms = partial(roles(joint, "this").site_terms, joint._arguments, z)
    plain, strict = terms(), _indices.strictly(terms)
    return OrderedDict((name, _indices.is_spoilt(plain[name], strict[name])) for name in plain)


@jit
@guarded
def _counts_back(joint: LogJoint) -> dict[str, jax.Array]:
    """For each site, whether what is read at a negative index changes its density."""
    terms = partial(roles(joint, "this").site_terms, joint._arguments, made_up_z(joint._layout))
    # Not NaN, which would survive the weight 0 that padding is given.
    plain, other = terms(), _indices.strictly(terms, negative=True, fill=-1e9)
    return {k: ~jnp.isclose(plain[k], other[k], 1e-4, 1e-4, equal_nan=True).all() for k in plain}
