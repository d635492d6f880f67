"""Give each site of a surveyed model its role."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import DType, Shape, check_choice
from reliability_jax._text import several
from reliability_jax.joint._arguments import RESERVED, Arguments
from reliability_jax.joint._enumeration import Enumeration
from reliability_jax.joint._layout import Layout
from reliability_jax.joint._model import Plate
from reliability_jax.joint._numpyro import NumPyroModel
from reliability_jax.joint._row_latents import row_latents
from reliability_jax.joint._rows import row_count
from reliability_jax.joint._survey import Survey, is_module


def layout_of(found: Survey, dtype: DType) -> Layout:
    """That of the continuous latents."""
    z = {k: jax.ShapeDtypeStruct(found.latents[k].z_shape, dtype) for k in found.continuous}
    return Layout.of(z, dtype)


def with_roles(
    fn: Callable[..., Any],
    found: Survey,
    given: Arguments,
    dtype: DType,
    rows: tuple[str, ...],
    named: str | Iterable[str] | None,
) -> tuple[NumPyroModel, str | None]:
    """The model behind the joint, and why it cannot hide single rows, if it cannot."""
    likelihood = _likelihood_sites(found, given, rows, named)
    discrete = frozenset(found.discrete)
    masked = tuple(k for k in found.data_sites if k in found.masks and not found.masks[k].latents)
    model = NumPyroModel(
        rows=rows,
        no_minibatches=None,
        plate=_subsampling_plate(found, likelihood),
        # NumPyro's own samplers hold a network's weights as they start, and so do ours.
        unfitted=tuple(name for name in found.params if not is_module(name)),
        fn=fn,
        latents=tuple(found.continuous),
        discrete=tuple(found.discrete),
        enumeration=_enumeration(found),
        given_discrete=tuple(
            name
            for name, sources in found.value_sources.items()
            if name not in found.shapes and sources.latents & discrete
        ),
        spare=tuple(name for name in found.continuous if found.latents[name].has_spare_entries),
        likelihood=likelihood,
        observed=tuple(found.observed.items()),
        scored=tuple(
            tuple(sorted(found.value_sources[name].arguments))
            for name in likelihood
            if name in found.observed
        ),
        masked=masked,
        gapped=tuple(k for k in masked if found.observed.get(k) in found.masks[k].arguments),
        imputed=tuple(k for k in found.observed if found.value_sources[k].latents - discrete),
        censored=tuple(k for k in found.observed if k in found.censored or _is_cut(k, found)),
        multinomial=tuple(found.multinomial),
        coupled=None,
        undrawable=next((k for k, latent in found.latents.items() if not latent.drawable), None),
        factors=tuple(name for name in found.data_sites if name not in found.observed),
        indexing=found.indexing,
    )
    return _with_rows(model, found, given, dtype)


def _with_rows(
    model: NumPyroModel, found: Survey, given: Arguments, dtype: DType
) -> tuple[NumPyroModel, str | None]:
    """Find whether the rows can be told apart, as masks and minibatches need."""
    rows, plate = model.rows, model.plate
    count = row_count(given, rows) if rows else plate.size if plate else None
    shapes = _term_shapes(model, found, given, dtype)
    terms = [name for name in model.likelihood if name in shapes]
    coupled = next((name for name in terms if count and shapes[name][:1] != (count,)), None)
    own = row_latents(model.fn, given, dtype, rows, found)
    if plate:
        local = tuple(name for name in model.latents if plate.name in found.plates[name])
    else:
        local = tuple(name for name in model.latents if rows and name in own.obstacles)
    apart = set(own.obstacles) | set(local)
    leaky = [k for k in found.latents if k not in apart and found.sources[k].arguments & set(rows)]
    tying = [name for name in local if own.obstacles.get(name) and not plate]
    # Only the likelihood is masked, or scaled up from a minibatch.
    beside = [
        name
        for name in found.data_sites
        if name not in model.likelihood
        and (
            found.sources[name].arguments & set(rows)
            or (plate and plate.name in found.plates[name])
        )
    ]

    inseparable = None
    if coupled:
        inseparable = f"the site {coupled!r} does not have one term for each of the {count} rows"
    elif beside:
        inseparable = f"the site {beside[0]!r} reads the rows, but likelihood= leaves it out"
    elif leaky and not plate:
        inseparable = f"the prior of the site {leaky[0]!r} depends on the rows"
    elif tying:
        inseparable = f"the latent site {tying[0]!r} belongs to single rows, and may tie them"
    no_minibatches = inseparable or (None if plate else _no_minibatches(rows, own.resizable))
    if local and not inseparable:
        inseparable = f"the latent site {local[0]!r} belongs to single rows"
    return replace(model, coupled=coupled, local=local, no_minibatches=no_minibatches), inseparable


def _term_shapes(
    model: NumPyroModel, found: Survey, given: Arguments, dtype: DType
) -> dict[str, Shape]:
    if not model.enumeration.summed:
        return found.shapes
    layout = layout_of(found, dtype)
    z = jax.eval_shape(layout.unflatten, jax.ShapeDtypeStruct((layout.size,), dtype))
    return {name: term.shape for name, term in jax.eval_shape(model.site_terms, given, z).items()}


def _likelihood_sites(
    found: Survey, given: Arguments, rows: tuple[str, ...], named: str | Iterable[str] | None
) -> tuple[str, ...]:
    """The terms that hold the rows. Every other factor counts as prior."""
    sites = found.data_sites
    if not sites:
        raise InputError(
            f"the model has no observed site: {list(found.latents)} are all latent. "
            "Pass the data that one of them takes as obs="
        )
    if not found.continuous and not found.params:
        kind = "continuous " * bool(found.discrete)
        raise InputError(f"the model has no {kind}latent site: {sites} are observed")
    if named is not None:
        chosen = several(named) or [""]
        for name in chosen:
            check_choice("likelihood", name, sites)
        return tuple(name for name in sites if name in chosen)
    subsampled = [name for name in sites if found.plates[name].keys() & found.subsampled.keys()]
    if subsampled and not rows:
        return tuple(subsampled)
    arrays = {
        k for k, own in given.arrays.items() if any(a.ndim for a in own) and k not in RESERVED
    }
    names = [
        name
        for name in sites
        if found.sources[name].arguments & (set(rows) or arrays)
        or (name in found.observed and not rows)
    ]
    if rows and not names:
        raise InputError(f"rows names {list(rows)}, which reach none of {sites}")
    return tuple(names or sites)


def _is_cut(site: str, found: Survey) -> bool:
    """Whether it is censored by hand: masked, with another term for the rows that are hidden."""
    if site not in found.masks:
        return False
    flags = found.masks[site].arguments
    for other in found.data_sites:
        if other != site and flags & found.sources[other].arguments:
            has_no_data = other not in found.observed or not found.value_sources[other].arguments
            if has_no_data or found.observed[other] in flags - {found.observed[site]}:
                return True
    return False


def _subsampling_plate(found: Survey, likelihood: tuple[str, ...]) -> Plate | None:
    """The one over the first axis of all the likelihood."""
    for plate, sizes in found.subsampled.items():
        if all(found.plates[name].get(plate) == -len(found.shapes[name]) for name in likelihood):
            return Plate(plate, *sizes)
    return None


def _no_minibatches(rows: tuple[str, ...], resizable: bool) -> str | None:
    if not rows:
        return "name the arguments that hold the rows, as in rj.log_joint(..., rows=('x', 'y'))"
    if not resizable:
        return (
            "the model fails on another number of rows. Name every row argument in rows=, and "
            "take the sizes of plates from their shapes"
        )
    return None


def _enumeration(found: Survey) -> Enumeration:
    """A discrete site that no other reads sums to 1, and needs none."""
    readers = {
        name: [k for k in found.shapes if k != name and name in found.sources[k].latents]
        for name in found.discrete
    }
    summed = [name for name in found.discrete if readers[name]]
    for name in summed:
        if not found.latents[name].enumerable:
            raise InputError(
                f"the latent site {name!r} is discrete, and its values cannot be listed. If it is "
                "data, pass its values; otherwise use a Categorical over those that matter"
            )
        if (scan := found.scans.get(name)) and (scan.reverse or scan.history != 1):
            raise InputError(
                f"the discrete site {name!r} lies in a scan with reverse= or history=. Run the "
                "scan forwards, with all that a step remembers in the last step's states"
            )
        if moved := [k for k in found.continuous if name in found.value_sources[k].latents]:
            raise InputError(
                f"the support of the site {moved[0]!r} depends on the discrete site {name!r}. "
                "Sample it on a fixed support, and transform it"
            )
    parents = {
        name: (found.sources[name].latents | {name}) & frozenset(summed)
        for name in found.shapes
        if name in summed or name not in found.discrete
    }
    depth = max(len(shape) - (name in found.scans) for name, shape in found.shapes.items())
    return Enumeration(tuple(summed), tuple((k, v) for k, v in parents.items() if v), depth)
