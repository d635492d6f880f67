"""Flax and Equinox modules as networks. Each library is imported only by its adapter."""

import copy
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import Any

import jax
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics.typed import PyTree, map_leaves
from reliability_jax.bnn._inputs import Inputs, row_count
from reliability_jax.bnn._network import Key, Network, Tap

# What Flax and Equinox call the switch of a layer with dropout or batch statistics.
_SWITCHES = "deterministic", "use_running_average", "inference"


def from_flax(
    module: Any, rebuild: Callable[[jax.Array], Any] | None = None
) -> tuple[Network, PyTree]:
    """A network, and the module's own weights to give as `params=`. Both are copies.

    It is called as `module(x)` on a batch, with any of `tap=`, `train=`, `training=`,
    `is_training=` and `deterministic=` that it takes. Its `Dropout` and `BatchNorm` layers are
    switched apart, whatever it tells them, and its batch statistics are the starting state. Those
    are over the whole batch, so a `BatchNorm`'s axis name is not used.

    Args:
        module: An `nnx.Module`, trained or not, or a `linen.Module`. That has weights only if you
            give `module.bind(variables)`; otherwise they are None.
        rebuild: From a key to a new module, such as `lambda key: Model(nnx.Rngs(key))`. Without it,
            every member of an ensemble starts from the same weights. Linen needs none.

    Example:
        >>> from flax import nnx
        >>> network, params = rj.bnn.from_flax(nnx.Linear(3, 2, rngs=nnx.Rngs(0)))
        >>> problem = network, rj.bnn.Categorical(), jnp.eye(3), [0, 1, 1]
        >>> print(rj.bnn.laplace(jax.random.key(0), *problem, params=params)[1].ok)
        True
    """
    from flax import linen

    if isinstance(module, linen.Module):
        if rebuild is not None:
            raise InputError("rebuild is for NNX: a Linen module draws its own starts")
        module, variables = (module, {}) if module.scope is None else module.unbind()
        params, state = _params_and_state(variables)
        init = Partial(partial(_init_linen, module), state)
        return Network(init, Partial(partial(_apply_linen, module))), params

    # Only now, since NNX can fail to import under a JAX with which Linen works.
    from flax import nnx

    if not isinstance(module, nnx.Module):
        raise TypeError(f"module must be a Flax module, not {type(module).__name__}")
    graph, *parts = nnx.split(module, nnx.Param, nnx.RngState, ...)
    # The parts share the module's variables, which further training would change in place.
    params, streams, state = _copied(parts)
    fresh = None if rebuild is None else _Static((_flax_params, rebuild))
    apply = Partial(_apply_flax, _Static(graph), streams)
    return Network(Partial(_init, fresh, params, state), apply), params


def from_equinox(
    module: Any, state: PyTree = None, rebuild: Callable[[jax.Array], Any] | None = None
) -> tuple[Network, PyTree]:
    """A network, and the module's own weights to give as `params=`.

    It is called on one row at a time, under `jax.vmap`: as `module(x)`, or as
    `module(x, state) -> (out, state)`, with `key=` if it takes that. The axis has the name that its
    `BatchNorm` layers use, or "batch" if they have none or several. Those and its `Dropout` layers
    are switched apart, whatever it tells them. It has no taps.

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

    if state is None and _equinox_layers(module, equinox.nn.StateIndex):
        raise InputError(
            "the module has state: make both with equinox.nn.make_with_state, and give both"
        )
    norms = _equinox_layers(module, equinox.nn.BatchNorm)
    names = {name if isinstance(name := norm.axis_name, str) else "batch" for norm in norms}
    axis = names.pop() if len(names) == 1 else "batch"
    params, rest = equinox.partition(module, equinox.is_inexact_array)
    arrays, constants = equinox.partition(rest, equinox.is_array)
    leaves, structure = jax.tree.flatten(constants)
    bare = len(jax.tree.leaves(_equinox_weights(module))) == len(jax.tree.leaves(params))
    weights_of = _equinox_weights if bare else _equinox_params
    fresh = None if rebuild is None else _Static((weights_of, rebuild))
    apply = Partial(_apply_equinox, _Static((structure, tuple(leaves), axis)), arrays)
    return Network(Partial(_init, fresh, params, state), apply), params


def ready_for_statistics(params: PyTree, state: PyTree) -> PyTree:
    """`state`, such that its floats are plain running means, which each batch in training moves.

    Equinox's "ema" norms use the running statistics in training, but for the first batch. Its
    "batch" norms divide theirs by a share that tends to 1 with their count of batches. They are
    found in `params`, so a network that wraps Equinox by hand is served too.
    """
    if (equinox := sys.modules.get("equinox")) is None:
        return state

    def is_state(node: Any) -> bool:
        return isinstance(node, equinox.nn.State)

    def ready(own: Any) -> PyTree:
        for norm in _equinox_layers(params, equinox.nn.BatchNorm):
            is_ema = norm.mode == "ema"
            index, value = (norm.ema_first_time_index, 1) if is_ema else (norm.batch_counter, 2**30)
            with suppress(KeyError):  # the norm belongs to another module's state
                own = _copied(own).set(index, jax.numpy.full_like(own.get(index), value))
        return own

    return jax.tree.map(lambda own: ready(own) if is_state(own) else own, state, is_leaf=is_state)


def _copied(tree: PyTree) -> PyTree:
    """The same arrays in new containers."""
    return map_leaves(lambda leaf: leaf, tree)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    value: Any


def _init(
    fresh: _Static | None, params: PyTree, state: PyTree, key: jax.Array, x: Inputs
) -> tuple[PyTree, PyTree]:
    if fresh is None:
        return params, state
    weights_of, rebuild = fresh.value
    # In the first module's structure, whose static parts need not compare equal to a new one's.
    leaves = jax.tree.leaves(weights_of(rebuild(key)))
    return jax.tree.unflatten(jax.tree.structure(params), leaves), state


def _flax_params(module: Any) -> PyTree:
    from flax import nnx

    return nnx.state(module, nnx.Param)


def _equinox_params(module: Any) -> PyTree:
    import equinox

    return equinox.filter(module, equinox.is_inexact_array)


def _equinox_weights(module: Any) -> PyTree:
    """Without the first state, which a module holds unless `make_with_state` made it."""
    import equinox

    # make_with_state gives the module and its state.
    return _equinox_params(
        equinox.nn.delete_init_state(module[0] if isinstance(module, tuple) else module)
    )


def _equinox_layers(module: Any, kind: type) -> list[PyTree]:
    nodes = jax.tree.leaves(module, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _takes(module: Any, name: str) -> bool:
    return name in inspect.signature(module.__call__).parameters


def _offered(module: Any, key: Key, train: bool, tap: Tap | None) -> dict[str, object]:
    """The keywords that a Flax module takes."""
    on = train or key is not None
    flags = {"train": on, "training": on, "is_training": on, "deterministic": key is None}
    offered = flags | {"tap": tap or (lambda _, h: h)}
    return {name: own for name, own in offered.items() if _takes(module, name)}


def _switches(layer: Any, key: Key, train: bool) -> dict[str, bool]:
    """One flag usually switches both dropout and batch statistics, so each layer is set itself."""
    both = {"deterministic": key is None, "use_running_average": not train}
    return {name: on for name, on in both.items() if hasattr(layer, name) and _takes(layer, name)}


def _deafen(layer: Any) -> None:
    """Make a layer follow its own switches, whatever its caller says.

    A caller that asked for training would otherwise have each new row normalised by itself alone.
    """
    kind: type = type(layer)
    object.__setattr__(layer, "__class__", _deaf(kind))


@cache
def _deaf(kind: type) -> type:
    @wraps(kind.__call__)
    def call(layer: Any, *arguments: object, **options: object) -> PyTree:
        given = inspect.signature(kind.__call__).bind(layer, *arguments, **options)
        for name in _SWITCHES:
            if name in given.arguments and hasattr(layer, name):
                given.arguments[name] = getattr(layer, name)
        return kind.__call__(*given.args, **given.kwargs)

    return type(kind.__name__, (kind,), {"__call__": call})


def _apply_flax(
    graph: _Static,
    streams: PyTree,
    params: PyTree,
    state: PyTree,
    x: Inputs,
    *,
    key: Key,
    train: bool,
    tap: Tap | None = None,
) -> tuple[jax.Array, PyTree]:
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
    for _, layer in nnx.iter_graph(module):
        if isinstance(layer, nnx.BatchNorm):
            layer.axis_name = None
        is_layer = isinstance(layer, nnx.Module) and callable(layer) and layer is not module
        if is_layer and _switches(layer, key, train):
            _deafen(layer)
    out = module(x, **_offered(module, key, train, tap))
    return out, nnx.split(module, nnx.Param, nnx.RngState, ...)[3]


def _params_and_state(variables: PyTree) -> tuple[PyTree, PyTree]:
    from flax.core import unfreeze

    state = unfreeze(variables)
    return state.pop("params", None), state or None


def _init_linen(module: Any, state: PyTree, key: jax.Array, x: Inputs) -> tuple[PyTree, PyTree]:
    # With dropout on, so that layers which only training uses are made too.
    params, fresh = _params_and_state(_call_linen(module, module.init, x, key, False, None))
    return params, state or fresh


def _apply_linen(
    module: Any,
    params: PyTree,
    state: PyTree,
    x: Inputs,
    *,
    key: Key,
    train: bool,
    tap: Tap | None = None,
) -> tuple[jax.Array, PyTree]:
    state = state or {}

    def apply(rngs: PyTree, *arguments: object, **options: object) -> PyTree:
        variables, mutable = {"params": params, **state}, list(state) if train else []
        return module.apply(variables, *arguments, rngs=rngs, mutable=mutable, **options)

    out, moved = _call_linen(module, apply, x, key, train, tap)
    return out, {**state, **moved} or None


def _call_linen(
    module: Any, call: Callable[..., PyTree], x: Inputs, key: Key, train: bool, tap: Tap | None
) -> PyTree:
    from flax import linen

    def switched(method: Any, arguments: Any, options: Any, context: Any) -> PyTree:
        layer = context.module
        if isinstance(layer, linen.BatchNorm):
            object.__setattr__(layer, "axis_name", None)
        if context.method_name == "__call__":
            for name, value in _switches(layer, key, train).items():
                object.__setattr__(layer, name, None)  # it refuses to be told twice
                given = inspect.signature(layer.__call__).bind_partial(*arguments, **options)
                given.arguments[name] = value
                arguments, options = given.args, given.kwargs
        return method(*arguments, **options)

    rngs = (
        {} if key is None else dict(zip(("params", "dropout"), jax.random.split(key), strict=True))
    )
    with linen.intercept_methods(switched):
        return call(rngs, x, **_offered(module, key, train, tap))


def _apply_equinox(
    constants: _Static,
    arrays: PyTree,
    params: PyTree,
    state: PyTree,
    x: Inputs,
    *,
    key: Key,
    train: bool,
    tap: Tap | None = None,
) -> tuple[jax.Array, PyTree]:
    import equinox

    structure, leaves, axis = constants.value
    kinds = equinox.nn.Dropout, equinox.nn.BatchNorm

    def switched(node: Any) -> PyTree:
        if not isinstance(node, kinds):
            return node
        is_dropout = isinstance(node, equinox.nn.Dropout)
        node = copy.copy(equinox.nn.inference_mode(node, key is None if is_dropout else not train))
        if not is_dropout:
            object.__setattr__(node, "axis_name", axis)
        _deafen(node)
        return node

    module = equinox.combine(params, arrays, jax.tree.unflatten(structure, leaves))
    module = equinox.nn.inference_mode(module, not train)
    module = jax.tree.map(switched, module, is_leaf=lambda node: isinstance(node, kinds))

    def one(row: Inputs, key: Key) -> tuple[jax.Array, PyTree]:
        options = {"key": key} if _takes(module, "key") else {}
        if state is None:
            return module(row, **options), None
        # A copy, since a state refuses to be read again once a layer has used it.
        out, moved = module(row, _copied(state), **options)
        return out, moved

    keys = None if key is None else jax.random.split(key, row_count(x))
    return jax.vmap(one, out_axes=(0, None), axis_name=axis)(x, keys)
