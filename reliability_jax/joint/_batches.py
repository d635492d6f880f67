"""Minibatches of a model that has latents in each row."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import checked_count, is_traced
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.joint._arguments import Arguments
from reliability_jax.joint._coordinates import made_up_z
from reliability_jax.joint._guide import guide_shapes
from reliability_jax.joint._joint import LogJoint
from reliability_jax.joint._numpyro import numpyro_model
from reliability_jax.joint._roles import layout_of
from reliability_jax.joint._row_latents import row_latents, ties_rows
from reliability_jax.joint._survey import survey

_PROBED_ROWS = 64


def with_own_latents(joint: LogJoint, indices: jax.Array) -> LogJoint:
    """These rows and their latents, scaled to give an unbiased estimate of the ELBO."""
    model, batch = numpyro_model(joint._model, "a minibatch"), joint._picked(indices)
    layout = layout_of(survey(model.fn, batch._arguments, joint.dtype), joint.dtype)
    scaled = replace(model, weighted=model.local, row_weight=joint._row_count() / len(indices))
    return replace(batch, _model=scaled, _layout=layout, _start=Arguments.of({}))


def has_row_latents(joint: LogJoint) -> bool:
    """Whether some continuous latent belongs to single rows."""
    return bool(joint._model.local)


def checked_batch_size(joint: LogJoint, size: int | None, *, has_guide: bool) -> int | None:
    """The user's, or that of the model's plate if it can be used."""
    if size is not None:
        return checked_count("batch_size", size)
    usable = has_guide or not has_row_latents(joint)
    plate = joint._model.plate
    return plate.batch_size if plate and usable and not joint._model.no_minibatches else None


def is_amortised(joint: LogJoint, guide: Callable[..., object], size: int) -> bool:
    """Whether the guide has no parameter with entries for each row."""
    whole, part = _guide_shapes(joint, guide, size, "param")
    if sized := [name for name, shape in whole.items() if part[name] != shape]:
        raise InputError(
            f"the guide's parameter {sized[0]!r} has entries for each row, and a minibatch would "
            "mix them up. Compute them from the row's data, or give the model's plate a "
            "subsample_size"
        )
    if not joint._model.plate:
        return True
    return not any(joint._row_count() in leaf.shape for leaf in jax.tree.leaves(whole))


def guided_batch(
    key: jax.Array, joint: LogJoint, guide: Callable[..., object], size: int
) -> LogJoint:
    """`with_own_latents` for rows drawn with replacement. It scales the guide's row sites too."""
    batch = with_own_latents(joint, jax.random.randint(key, (size,), 0, joint._row_count()))
    model = numpyro_model(batch._model, "a guide")
    whole, part = _guide_shapes(joint, guide, size, "sample")
    weighted = {*model.weighted, *(name for name, shape in whole.items() if part[name] != shape)}
    return replace(batch, _model=replace(model, weighted=tuple(sorted(weighted))))


def _guide_shapes(
    joint: LogJoint, guide: Callable[..., object], size: int, kind: str
) -> list[dict[str, PyTree]]:
    """For all rows, and for a minibatch."""
    batch = jax.eval_shape(with_own_latents, joint, jax.ShapeDtypeStruct((size,), np.int32))
    return [guide_shapes(own._coordinates, guide)[kind] for own in (joint, batch)]


def with_weight(batch: LogJoint, weight: float) -> LogJoint:
    """With another factor on the sites of its rows' latents."""
    return replace(batch, _model=replace(numpyro_model(batch._model, "this"), row_weight=weight))


def checked_apart(joint: LogJoint) -> LogJoint:
    """Refuse row latents that reach other rows, which a minibatch would cut. Traced, give NaN."""
    if joint._model.plate:
        return joint  # the plate says that they do not
    tied = _is_tied(joint)
    if not is_traced(tied) and tied:
        raise InputError(
            f"minibatches are not possible: one of the latent sites {list(joint._model.local)} "
            "ties the rows to each other"
        )
    return replace(joint, _row_scale=jnp.where(tied, jnp.nan, joint._row_scale))


@jit
@guarded
def _is_tied(joint: LogJoint) -> jax.Array:
    few = with_own_latents(joint, jnp.arange(min(joint._row_count(), _PROBED_ROWS)))
    model, arguments = numpyro_model(few._model, "a minibatch"), few._arguments
    found = survey(model.fn, arguments, few.dtype)
    axes = row_latents(model.fn, arguments, few.dtype, model.rows, found).axes
    z = made_up_z(few._layout)
    return ties_rows(model, arguments, z, model.local, axes)
