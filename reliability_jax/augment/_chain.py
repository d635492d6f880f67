"""What an augmentation may return, and how several compose."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import jax
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics.pytree import as_pytree, pytree

Transform = Callable[..., "Batch | tuple[jax.Array, jax.Array]"]
OutputsFn = Callable[..., jax.Array] | None
Y = TypeVar("Y")  # targets that are left alone, of any kind


@pytree
class Batch:
    """A batch that asks more of training than a pair does.

    Attributes:
        x, y: The inputs and their targets.
        tap: `(name, h) -> h`, to give the network as it runs on `x`.
        views: Other versions of `x`, `(views, rows, ...)`, on which the network should agree.
        consistency: The loss gains this times `jensen_shannon` of the outputs on `x` and the views.
    """

    x: jax.Array
    y: jax.Array
    tap: Callable[[str, jax.Array], jax.Array] | None = None
    views: jax.Array | None = None
    consistency: jax.Array | None = None

    @staticmethod
    def of(result: "Batch | tuple[jax.Array, jax.Array]") -> "Batch":
        """What any transform returned, as a `Batch`, so that your own training loop takes both."""
        if isinstance(result, Batch):
            return result
        if not isinstance(result, tuple) or len(result) != 2:
            kind = type(result).__name__
            raise InputError(f"a transform must return (x, y) or a Batch, not {kind}")
        return Batch(*result)


def chain(*transforms: Transform) -> Transform:
    """One transform that applies these in order, each with its own key.

    What follows `augmix` treats all its views alike. `noisy_feature_mixup` must come last.

    Example:
        >>> from functools import partial
        >>> both = rj.augment.chain(rj.augment.flip, partial(rj.augment.mixup, classes=3))
        >>> x, y = both(jax.random.key(0), jnp.zeros((2, 8, 8)), jnp.array([0, 2]))
        >>> y.shape
        (2, 3)
    """
    return Partial(_chained, [as_pytree(transform) for transform in transforms])


def _chained(
    transforms: list[Transform],
    key: jax.Array,
    x: jax.Array,
    y: jax.Array,
    outputs_fn: OutputsFn = None,
) -> Batch | tuple[jax.Array, jax.Array]:
    batch = Batch(x, y)
    for own, transform in zip(jax.random.split(key, len(transforms)), transforms, strict=True):
        batch = _then(batch, transform, own, outputs_fn)
    return (batch.x, batch.y) if batch.tap is None and batch.views is None else batch


def _then(batch: Batch, transform: Transform, key: jax.Array, outputs_fn: OutputsFn) -> Batch:
    if batch.tap is not None:
        raise InputError("noisy_feature_mixup must come last in a chain")

    def step(x: jax.Array) -> Batch:
        return Batch.of(transform(jax.random.clone(key), x, batch.y, outputs_fn))

    new = step(batch.x)
    if batch.views is None:
        return new
    if new.views is not None:
        raise InputError("a chain can hold one augmix with a consistency loss, not two")
    views = jax.vmap(lambda view: step(view).x)(batch.views)
    return replace(new, views=views, consistency=batch.consistency)
