"""A network's state: which parts are batch statistics, and whether they have seen a batch."""

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, programs
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.bnn._inputs import Inputs, made_up, row_of
from reliability_jax.bnn._network import Apply, Init, Network, run


@jit
def first_state(init: Init, x: Inputs) -> PyTree:
    """The state with which the network starts."""
    with jax.numpy_rank_promotion("allow"):
        return init(jax.random.key(0), x)[1]


def floats_of(state: PyTree) -> list[jax.Array]:
    """Its leaves of floats. The others are counts, flags and keys."""
    return list(filter(_is_float, jax.tree.leaves(state)))


def with_floats(state: PyTree, floats: list[jax.Array]) -> PyTree:
    """With these in place of `floats_of(state)`."""
    new = iter(floats)
    return jax.tree.map(lambda leaf: next(new) if _is_float(leaf) else leaf, state)


def recorded_from(apply: Apply, params: PyTree, state: PyTree, x: Inputs) -> frozenset[str]:
    """Which of "params" and "x" leave a trace in the state's floats, in a step of training."""
    if not floats_of(state):
        return frozenset()

    def moved(given: dict[str, PyTree]) -> list[jax.Array]:
        return floats_of(run(apply, given["params"], given["state"], given["x"], None, True)[1])

    given = {"params": params, "state": state, "x": x}
    labels = [frozenset({name}) for name in sorted(given) for _ in jax.tree.leaves(given[name])]
    return frozenset().union(*programs.walk(jax.make_jaxpr(moved)(given), labels)) - {"state"}


def require_statistics(network: Network, params: PyTree, x: Inputs) -> None:
    """Of a network that is given trained weights, and no state. Blank ones would not suit them."""
    if not floats_of(state := jax.eval_shape(first_state, network.init, x)):
        return
    with jax.ensure_compile_time_eval():
        x = made_up(row_of(x))  # the rows themselves may be traced
        blank = _is_blank(network.init, x)
    if checks.is_traced(blank) or not blank:
        return
    if "x" in recorded_from(network.apply, params, state, x):
        raise InputError(
            "trained params need their batch statistics too, as state=, since the network's own "
            "have seen no data. For a Linen module, give from_flax module.bind(variables)"
        )


def _is_float(leaf: jax.Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


@jit
def _is_blank(init: Init, x: Inputs) -> jax.Array:
    """Whether the means and variances are all still 0 or 1."""
    leaves = floats_of(first_state(init, x))
    return jnp.array([jnp.all((leaf == 0) | (leaf == 1)) for leaf in leaves]).all()
