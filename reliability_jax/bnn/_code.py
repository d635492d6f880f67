"""Part a fit from its network and likelihood, which no file holds, and know them again."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics.pytree import path_name, pytree, static
from reliability_jax._numerics.typed import PyTree
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._network import Network

T = TypeVar("T")
Named = dict[str, jax.Array]


@pytree
class Fingerprint:
    """The numbers bound to a network and to a likelihood, and what the two make of made-up rows."""

    network: Named
    likelihood: Named
    probes: Named
    likelihood_name: str = static()


def named(tree: PyTree) -> Named:
    """Its leaves by their paths, with random keys as plain words."""
    return {
        path_name(path): jax.random.key_data(leaf) if _is_key(leaf) else jnp.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def restored(what: str, saved: Named, like: T, axes: int) -> T:
    """The inverse of `named`, for leaves with this many more leading axes than those of `like`."""
    shapes = {name: leaf.shape for name, leaf in jax.eval_shape(named, like).items()}
    for name in sorted(saved.keys() | shapes.keys()):
        was, now = saved[name].shape[axes:] if name in saved else None, shapes.get(name)
        if was != now:
            had, has = ("absent" if shape is None else f"of shape {shape}" for shape in (was, now))
            raise InputError(f"like differs in its {what}: {name!r} was {had}, but is {has}")

    def leaf(path: PyTree, own: PyTree) -> jax.Array:
        value = jnp.asarray(saved[path_name(path)])
        return jax.random.wrap_key_data(value, dtype=own.dtype) if _is_key(own) else value

    tree: T = jax.tree.map_with_path(leaf, like)
    return tree


def with_numbers(what: str, saved: Named, like: T, axes: int) -> T:
    """`restored`, if the real numbers agree too. Those that vary along the axes cannot."""
    tree = restored(what, saved, like, axes)
    for name, now in named(like).items():
        each = np.reshape(saved[name], (-1, *now.shape))
        fixed = jnp.issubdtype(now.dtype, jnp.floating) and (each == each[:1]).all()
        if fixed and not np.allclose(each[0], now, rtol=1e-6, atol=0):
            raise InputError(f"like differs in its {what}: {name!r} was {each[0]!s}, but is {now}")
    return tree


def network_and_likelihood(
    like: Sequence[object], known: Fingerprint
) -> tuple[Network, Likelihood]:
    """The one of each among these objects."""
    networks = [part for part in like if isinstance(part, Network)]
    likelihoods = [part for part in like if isinstance(part, Likelihood)]
    if len(networks) != 1 or len(likelihoods) != 1:
        raise InputError(
            "a network's fit needs like=(network, likelihood), but like has "
            f"{len(networks)} network(s) and {len(likelihoods)} likelihood(s)"
        )
    if (name := type(likelihoods[0]).__name__) != known.likelihood_name:
        raise InputError(
            f"like differs in its likelihood: it was {known.likelihood_name}, not {name}"
        )
    return networks[0], likelihoods[0]


def require_same(saved: Named, found: Named) -> None:
    """Refuse code that makes something else of the same weights."""
    # Other outputs would change the rest, so they come first.
    for name in sorted(saved.keys() & found.keys(), reverse=True):
        was, now = np.asarray(saved[name], float), np.asarray(found[name], float)
        within = max(float(jnp.finfo(saved[name].dtype).eps), float(np.finfo("f").eps)) ** 0.5
        size = abs(was).max(initial=0, where=np.isfinite(was))
        if was.shape != now.shape or not np.allclose(was, now, 0, within * size, equal_nan=True):
            raise InputError(
                f"like differs in its {name.split()[0]}, with the same weights on the same rows: "
                "is an activation, a rate or another setting not the same?"
            )


def _is_key(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
