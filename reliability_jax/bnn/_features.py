"""What a network's last layer reads."""

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.bnn._inputs import Inputs, as_inputs, require_finite, take
from reliability_jax.bnn._last_layer import find_last_layer
from reliability_jax.bnn._network import Apply, Network
from reliability_jax.bnn._state import first_state, require_statistics


def features(
    network: Network,
    params: PyTree,
    x: Inputs,
    *,
    state: PyTree = None,
    last_layer: str | None = None,
) -> jax.Array:
    """The inputs `(rows, features)` of a network's last linear layer, computed in chunks.

    Dropout is off, and batch statistics are fixed. They have a gradient in `x`, so a new head that
    is fitted on them can be attacked. A fit has this as a method.

    Args:
        network, params: Such as an adapter or `rj.io.load_resnet` gives.
        x: A batch of inputs.
        state: The batch statistics, in place of `network.init`'s.
        last_layer: As in `laplace`. A factor after that layer scales the features too.

    Example:
        >>> network, x = rj.bnn.mlp(3, [20]), jnp.ones((5, 2))
        >>> rj.bnn.features(network, network.init(jax.random.key(0), x)[0], x).shape
        (5, 20)
    """
    with jax.ensure_compile_time_eval():
        x = as_inputs("x", x, checks.as_array, stacked=isinstance(x, list))
    require_finite("x", x)
    if state is None:
        require_statistics(network, params, x)
    return checked_features(*_features(network, params, state, x, last_layer or ""))


def features_at(
    apply: Apply, params: PyTree, state: PyTree, x: Inputs, hint: str
) -> tuple[jax.Array, jax.Array]:
    """The features, and whether the outputs are linear in them. If not, they are NaN."""
    layer = find_last_layer(apply, params, state, take(x, 0), hint)
    found, linear = map_bounded(layer.run, x)[1], layer.gives_the_outputs(take(x, 0))
    found = found[:, :-1] if len(layer.places) == 2 else found
    return found * jnp.where(linear, 1, jnp.nan).astype(found.dtype), linear


def checked_features(found: jax.Array, linear: jax.Array) -> jax.Array:
    """Outside `jit`, say why they are NaN."""
    if not checks.is_traced(linear) and not np.all(linear):
        raise InputError(
            "the outputs are not finite, or not linear in the layer that was taken for the last: "
            "name it with last_layer=, or remove a final activation"
        )
    return found


@jit(static_argnums=4)
@fast_convolutions
@guarded
def _features(
    network: Network, params: PyTree, state: PyTree, x: Inputs, hint: str
) -> tuple[jax.Array, jax.Array]:
    if state is None:
        state = first_state(network.init, take(x, slice(1)))
    return features_at(network.apply, params, state, x, hint)
