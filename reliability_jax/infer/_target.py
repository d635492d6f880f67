"""A log-joint as a function of one vector, and where to start on it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.joint import LogJoint, check_joint
from reliability_jax.posterior import (
    SampledPosterior,
)


def log_density(joint: LogJoint) -> Callable[[jax.Array], jax.Array]:
    """The model runs in its own dtype, and the result has the vector's."""
    return lambda vector: joint.log_density(joint.unflatten(vector)).astype(vector.dtype)


def widened(vector: jax.Array) -> jax.Array:
    """In JAX's default float type, which BlackJAX and optax give to their own state."""
    return vector.astype(jnp.result_type(float))


def starts(key: jax.Array, joint: LogJoint, init: PyTree, chains: int | None = None) -> jax.Array:
    """`(chains, size)`, or `(size,)` without chains."""
    given = given_starts(joint, init, chains)
    return random_starts(key, joint, chains) if given is None else given


@jit(static_argnums=2)
def random_starts(key: jax.Array, joint: LogJoint, chains: int | None) -> jax.Array:
    """Each chain's own."""
    if chains is None:
        return joint.flatten(joint.init(key))
    return joint.flatten(jax.vmap(joint.init)(jax.random.split(key, chains)))


def given_starts(joint: LogJoint, init: PyTree, chains: int | None) -> jax.Array | None:
    """The user's, for every chain; or None if there are none."""
    check_joint(joint)
    if init is None:
        return None
    lead = () if chains is None else (chains,)
    vectors = joint._layout.flatten(init, "init")
    if vectors.shape[:-1] not in ((), lead):
        raise InputError(f"init has the leading axes {vectors.shape[:-1]}, not () or {lead}")
    return jnp.broadcast_to(vectors, (*lead, joint.size))


def sampled(joint: LogJoint, chains: jax.Array) -> SampledPosterior:
    """The posterior of draws `(chains, draws, size)`."""
    return SampledPosterior.of(joint, chains.astype(joint.dtype))
