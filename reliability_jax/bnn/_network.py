"""What the methods ask of a network."""

from collections.abc import Callable
from typing import TypeAlias

import jax
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import check_choice
from reliability_jax._numerics.linalg import full_precision
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import as_pytree, pytree, set_fields, static
from reliability_jax._numerics.typed import PyTree
from reliability_jax.bnn._inputs import Inputs, row_count, take

Init: TypeAlias = Callable[[jax.Array, Inputs], tuple[PyTree, PyTree]]
Apply: TypeAlias = Callable[..., tuple[jax.Array, PyTree]]
Tap: TypeAlias = Callable[[str, jax.Array], jax.Array]
# With None, dropout is off.
Key: TypeAlias = jax.Array | None


@pytree
class Network:
    """Two pure functions. Bind numbers to them with `jax.tree_util.Partial`, to trace those.

    Args:
        init: `(key, x) -> (params, state)` for an example batch. The prior covers all of `params`.
            `state` holds what is not learned by gradients, such as batch statistics, or is None.
        apply: `(params, state, x, *, key, train, tap=None) -> (out, state)`, where `x` is a batch
            and `out` is `(rows, outputs)`. Dropout is on unless `key` is None. `train` says whether
            to use and record the batch's own statistics. `tap(name, h)` sees, and may replace, a
            hidden activation.

    Example:
        >>> def init(key, x):
        ...     return jnp.zeros((x.shape[1], 1)), None
        >>> def apply(params, state, x, *, key, train, tap=None):
        ...     return x @ params, state
        >>> linear = rj.bnn.Network(init, apply)
    """

    init: Init
    apply: Apply

    def __init__(self, init: Init, apply: Apply) -> None:
        set_fields(self, init=as_pytree(init), apply=as_pytree(apply))


def tapped(apply: Apply, tap: Tap | None) -> Apply:
    """`apply` with this tap in place, if there is one."""
    return apply if tap is None else Partial(_with_tap, apply, as_pytree(tap))


def at_precision(apply: Apply, precision: str) -> Apply:
    """`apply` with its products at this precision, whatever is asked for around it."""
    return _AtPrecision(apply, precision)


@pytree
class _AtPrecision:
    apply: Apply
    precision: str = static()

    def __call__(self, *args: object, **options: object) -> tuple[jax.Array, PyTree]:
        with jax.default_matmul_precision(self.precision):
            return self.apply(*args, **options)


def checked_precision(precision: str) -> str:
    """One of JAX's names for how many digits a product keeps."""
    check_choice("precision", precision, ("default", "high", "highest"))
    return precision


def run(
    apply: Apply, params: PyTree, state: PyTree, x: Inputs, key: Key, train: bool
) -> tuple[jax.Array, PyTree]:
    """`(rows, outputs)` and the new state."""
    with jax.numpy_rank_promotion("allow"):
        out, state = apply(params, state, x, key=key, train=train)
    rows = row_count(x)
    if out.ndim not in (1, 2) or len(out) != rows:
        raise InputError(f"for {rows} rows the network gives {out.shape}, not (rows, outputs)")
    return out.reshape(rows, -1), state


def of_row(apply: Apply, params: PyTree, state: PyTree, row: Inputs, key: Key = None) -> jax.Array:
    """One row's outputs, outside training, and at full precision unless `at_precision` says."""
    with full_precision():
        return run(apply, params, state, take(row, None), key, False)[0][0]


def outputs(apply: Apply, params: PyTree, state: PyTree, x: Inputs, key: Key = None) -> jax.Array:
    """In chunks of rows. All rows share one dropout mask, so a key picks one whole function."""
    return map_bounded(lambda row: of_row(apply, params, state, row, key), x)


def _with_tap(apply: Apply, tap: Tap, *args: object, **options: object) -> tuple[jax.Array, PyTree]:
    return apply(*args, tap=tap, **options)
