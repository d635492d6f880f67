"""Flax NNX and Equinox modules as networks. Each library is imported only by its adapter."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax.tree_util import Partial

from reliability_jax.bnn._network import Network


def from_flax(
    module: Any, rebuild: Callable[[jax.Array], Any] | None = None
) -> tuple[Network, Any]:
    """A network, and the module's own weights to give as `params=`. The module is left as it is.

    It is called as `module(x)` on a batch, with `tap=` if it takes that. Its `nnx.Dropout` and
    `nnx.BatchNorm` layers are switched apart, and its batch statistics are the starting state.

    Args:
        module: An `nnx.Module`, trained or not.
        rebuild: From a key to a new module, such as `lambda key: Model(nnx.Rngs(key))`. Without it,
            every member of an ensemble starts from the same weights.

    Example:
        >>> from flax import nnx
        >>> network, params = rj.bnn.from_flax(nnx.Linear(3, 2, rngs=nnx.Rngs(0)))
        >>> problem = network, rj.bnn.Categorical(), jnp.eye(3), [0, 1, 1]
        >>> print(rj.bnn.laplace(jax.random.key(0), *problem, params=params)[1].ok)
        True
    """
    from flax import nnx

    graph, params, streams, state = nnx.split(module, nnx.Param, nnx.RngState, ...)
    fresh = None if rebuild is None else _Static((_flax_params, rebuild))
    apply = Partial(_apply_flax, _Static(graph), streams)
    return Network(Partial(_init, fresh, params, state), apply), params


def from_equinox(
    module: Any, state: Any = None, rebuild: Callable[[jax.Array], Any] | None = None
) -> tuple[Network, Any]:
    """A network, and the module's own weights to give as `params=`.

    It is called on one row at a time, under `jax.vmap` with the axis name "batch": as `module(x)`,
    or `module(x, state) -> (out, state)`, with `key=` if it takes that. It has no taps.

    Args:
        module: An `equinox.Module`, trained or not.
        state: Its `equinox.nn.State`, if it has batch statistics.
        rebuild: From a key to a new module, as in `from_flax`.

    Example:
        >>> import equinox
        >>> network, params = rj.bnn.from_equinox(equinox.nn.Linear(3, 2, key=jax.random.key(0)))
        >>> network.apply(params, None, jnp.eye(3), key=None, train=False)[0].shape
        (3, 2)
    """
    import equinox

    params, rest = equinox.partition(module, equinox.is_inexact_array)
    arrays, constants = equinox.partition(rest, equinox.is_array)
    leaves, structure = jax.tree.flatten(constants)
    fresh = None if rebuild is None else _Static((_equinox_params, rebuild))
    apply = Partial(_apply_equinox, _Static((structure, tuple(leaves))), arrays)
    return Network(Partial(_init, fresh, params, state), apply), params


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    value: Any


def _init(fresh: _Static | None, params: Any, state: Any, key: jax.Array, x: Any) -> Any:
    if fresh is None:
        return params, state
    weights_of, rebuild = fresh.value
    # In the first module's structure, whose static parts need not compare equal to a new one's.
    leaves = jax.tree.leaves(weights_of(rebuild(key)))
    return jax.tree.unflatten(jax.tree.structure(params), leaves), state


def _flax_params(module: Any) -> Any:
    from flax import nnx

    return nnx.state(module, nnx.Param)


def _equinox_params(module: Any) -> Any:
    import equinox

    return equinox.filter(module, equinox.is_inexact_array)


def _takes(module: Any, name: str) -> bool:
    return name in inspect.signature(module.__call__).parameters


def _apply_flax(
    graph: _Static,
    streams: Any,
    params: Any,
    state: Any,
    x: Any,
    *,
    key: Any,
    train: bool,
    tap: Any = None,
) -> Any:
    from flax import nnx

    if key is not None:
        leaves, structure = jax.tree.flatten(streams)
        leaves = [
            jax.random.split(jax.random.fold_in(key, index), leaf.shape)
            if jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            else leaf
            for index, leaf in enumerate(leaves)
        ]
        streams = jax.tree.unflatten(structure, leaves)
    module = nnx.merge(graph.value, params, streams, state, copy=True)
    module.set_attributes(
        deterministic=key is None, use_running_average=not train, raise_if_not_found=False
    )
    out = module(x, tap=tap or (lambda _, h: h)) if _takes(module, "tap") else module(x)
    return out, nnx.split(module, nnx.Param, nnx.RngState, ...)[3]


def _apply_equinox(
    constants: _Static,
    arrays: Any,
    params: Any,
    state: Any,
    x: Any,
    *,
    key: Any,
    train: bool,
    tap: Any = None,
) -> Any:
    import equinox

    def is_dropout(node: Any) -> bool:
        return isinstance(node, equinox.nn.Dropout)

    module = equinox.combine(params, arrays, jax.tree.unflatten(*constants.value))
    module = jax.tree.map(
        lambda node: equinox.nn.inference_mode(node, key is None) if is_dropout(node) else node,
        equinox.nn.inference_mode(module, not train),
        is_leaf=is_dropout,
    )

    def one(row: jax.Array, key: Any) -> Any:
        options = {"key": key} if _takes(module, "key") else {}
        if state is None:
            return module(row, **options), None
        # A copy, since a state refuses to be read again once a layer has used it.
        return module(row, jax.tree.map(lambda leaf: leaf, state), **options)

    keys = None if key is None else jax.random.split(key, len(x))
    return jax.vmap(one, out_axes=(0, None), axis_name="batch")(x, keys)
