"""JAX's check for reused keys misreads some uses. These avoid that, and change no draw."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax


def unspent(x: Any) -> Any:
    """Any array, to be sliced. The check counts a slice of keys as using them all."""
    return jax.random.clone(x) if jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key) else x


def scan_keys(step: Callable[..., Any], start: Any, keys: jax.Array, inputs: Any) -> Any:
    """`lax.scan` of `step(carry, key, input)`. Under `vmap` the check takes its keys for spent."""

    def with_key(carry: Any, both: Any) -> Any:
        return step(carry, jax.random.wrap_key_data(both[0], impl=kind), both[1])

    kind = jax.random.key_impl(keys)
    return jax.lax.scan(with_key, start, (jax.random.key_data(keys), inputs))


@contextmanager
def unchecked(key: jax.Array) -> Iterator[jax.Array]:
    """The key as plain words, for BlackJAX: under `vmap` its branches look like reuse."""
    with jax.default_prng_impl(str(jax.random.key_impl(key))):
        yield jax.random.key_data(key)
