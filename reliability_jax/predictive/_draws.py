"""What is known about vector rows only through their draws."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded, map_leading
from reliability_jax._numerics.regions import Boxes, Intervals, require_vector
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive._base import Predictive, dtype_of
from reliability_jax.predictive._samples import Samples
from reliability_jax.predictive._site import SiteMixture

T = TypeVar("T")

# A box's probability moves in steps of up to 2 components / draws.
DRAWS_FOR_A_COMPONENT, _MOST_DRAWS = 500, 50_000


def held_draws(predictive: Predictive) -> jax.Array | None:
    """The `values` of a predictive that is made of draws."""
    return predictive.values if isinstance(predictive, Samples | SiteMixture) else None


def map_draws(
    fn: Callable[..., T],
    predictive: Predictive,
    draws: int,
    *columns: jax.Array,
    alike: bool = False,
) -> T:
    """For one set of rows, `fn` of each row's draws `(components, draws)`, and its `columns`.

    A predictive that holds no draws makes this many, as the nodes of a fixed rule: always the same.
    Unless they are to be `alike`, each row has nodes of its own, so that their errors average out.
    """
    held, dtype = held_draws(predictive), dtype_of(predictive)

    def of_row(row: jax.Array, *own: jax.Array) -> T:
        if held is None:
            key = jax.random.fold_in(jax.random.key(0), 0 if alike else row)
            values = predictive.take_rows(row[None]).sample(key, draws)
        else:
            values = held[:, row]
        values = checks.checked("values", values, checks.FINITE, dtype)
        return fn(values.reshape(len(values), -1).T, *own)

    return map_bounded(of_row, jnp.arange(predictive.row_shape[-1]), *columns)


def central(predictive: Predictive, alpha: jax.Array) -> Intervals:
    """Each row's central region of probability 1 - alpha: an interval, or a box for a vector."""
    if not predictive.event_shape:
        return Intervals(predictive.quantile(alpha / 2), predictive.quantile(1 - alpha / 2))
    return _central_boxes(predictive, alpha)


def require_draws_for_box(predictive: Predictive, alpha: jax.Array) -> None:
    """Refuse a concrete alpha that lies beyond the outermost draws."""
    if not predictive.event_shape:
        return
    require_vector(predictive.event_shape)
    (components,), count = predictive.event_shape, _draws_for_box(predictive)
    if checks.is_traced(alpha):
        return
    # The slack undoes the rounding of a decimal.
    least = math.ceil(2 * components / float(alpha) * (1 - float(jnp.finfo(alpha.dtype).eps)))
    if count < least:
        raise InputError(
            f"a box that holds {components} components with alpha = {float(alpha):g} needs "
            f"{least} draws or more, not {count}. Predict with more draws, or use rj.conformal"
        )


def _draws_for_box(predictive: Predictive) -> int:
    if (held := held_draws(predictive)) is not None:
        return held.shape[-3]
    return min(DRAWS_FOR_A_COMPONENT * math.prod(predictive.event_shape), _MOST_DRAWS)


@jit
@guarded
def _central_boxes(predictive: Predictive, alpha: jax.Array) -> Boxes:
    def one(predictive: Predictive) -> Boxes:
        return map_draws(lambda x: _box(x, alpha), predictive, _draws_for_box(predictive))

    return map_leading(one, [predictive], [predictive.row_shape[:-1]])


def _box(values: jax.Array, alpha: jax.Array) -> Boxes:
    """From each component's t-th least draw to its t-th greatest, for the largest t that will do.

    A draw is inside the box of the others if it is inside the next narrower box of them all.
    Counting it in the box that it helped to make would overstate that box's probability.
    """
    count, ordered = values.shape[1], jnp.sort(values, axis=1)
    allowed = alpha * count * (1 + 4 * jnp.finfo(alpha.dtype).eps)

    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bracket
        t = (low + high + 1) // 2
        outside = (values < ordered[:, t, None]) | (values > ordered[:, count - 1 - t, None])
        will_do = outside.any(axis=0).sum() <= allowed
        return jnp.where(will_do, t, low), jnp.where(will_do, high, t - 1)

    ends = jnp.array(0), jnp.array((count - 1) // 2)
    t, _ = jax.lax.fori_loop(0, count.bit_length(), halve, ends)
    failed = (t == 0) | jnp.isnan(values).any()
    return Boxes(*(jnp.where(failed, jnp.nan, ordered[:, place]) for place in (t - 1, count - t)))
