"""Methods that are trained networks and no more."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, programs
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.typed import PyTree, jit, map_leaves, vmap
from reliability_jax.augment import Batch
from reliability_jax.bnn._data import Data
from reliability_jax.bnn._fitted import Members
from reliability_jax.bnn._inputs import row_count, take
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._loops import train
from reliability_jax.bnn._network import Network, of_row, run
from reliability_jax.bnn._problem import Problem, Training, Weights, checked_problem, compiled
from reliability_jax.bnn._training import Recipe, TrainingInfo, without_derivative

# Dropout is judged by many masks on each of a few rows, since a low rate may drop nothing.
_MASKS, _ROWS = 64, 8


def single(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    **training: Unpack[Training],
) -> tuple[Members, TrainingInfo]:
    """The most probable weights (MAP), as one member. All of its uncertainty is aleatoric.

    Args:
        key: Picks the start, the batches and the dropout masks.
        network: Such as `mlp` makes.
        likelihood: Such as `Gaussian()` or `Categorical()`, or your own `Likelihood`.
        x, y: The inputs `(rows, ...)` or a pytree of such, and their targets. Any may be a memory
            map. With no `y`, `x` is a re-iterable of `(x, y)` batches, such as a list or a loader.
        training: See `Training`.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> likelihood = rj.bnn.Gaussian(0.1)
        >>> fitted, info = rj.bnn.single(key, rj.bnn.mlp(1), likelihood, x, x**2, epochs=500)
        >>> print(f"{fitted.predict(key, [0.7]).mean[0]:.1f} {info.ok}")
        0.5 True
    """
    problem = checked_problem(network, likelihood, x, y, training, retrain=True)
    fitted, info = without_derivative("bnn.single", _fit, key, problem, members=1, dropout=False)
    return fitted, replace(map_leaves(lambda leaf: leaf[0], info), member_axes=0)


def ensemble(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    members: int = 5,
    **training: Unpack[Training],
) -> tuple[Members, TrainingInfo]:
    """A deep ensemble: `members` runs of `single`, side by side, each with its own key.

    Given `params`, they share that start and differ only through their batches. If nothing would
    set them apart, it raises. Lakshminarayanan, Pritzel and Blundell (2017), arXiv:1612.01474.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> fitted, info = rj.bnn.ensemble(key, rj.bnn.mlp(2), rj.bnn.Heteroscedastic(), x, x**2)
        >>> fitted.predict(key, x).members.mean.shape, info.ok.shape
        ((5, 50), (5,))
    """
    problem = checked_problem(network, likelihood, x, y, training, retrain=True)
    if checks.checked_count("members", members) > 1 and not members_differ(problem):
        raise InputError(
            "the members would all be the same, with one start and the same batches: leave out "
            "params=, give the adapter rebuild=, or give arrays with a lower batch_size"
        )
    return without_derivative(
        "bnn.ensemble", _fit, key, problem, members=int(members), dropout=False
    )


def dropout(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    members: int = 1,
    **training: Unpack[Training],
) -> tuple[Members, TrainingInfo]:
    """MC dropout: a network that keeps its dropout on when it predicts, or an ensemble of them.

    Batch statistics stay fixed as it predicts. Given `params`, it trains only if `epochs` is given.
    If its outputs do not depend on the key, `ok` is false. The other arguments are as in `single`.
    Gal and Ghahramani (2016), arXiv:1506.02142.

    Example:
        >>> key, x, network = jax.random.key(0), jnp.linspace(-1, 1, 50), rj.bnn.mlp(1, dropout=0.1)
        >>> fitted, info = rj.bnn.dropout(key, network, rj.bnn.Gaussian(), x, x**2)
        >>> fitted.predict(key, x, draws=20).members.mean.shape
        (20, 50)
    """
    problem = checked_problem(network, likelihood, x, y, training, retrain=False)
    # Splitting a key, as the adapters do, draws no numbers.
    if not problem.uses("random_bits", "random_gamma", "rng_bit_generator"):
        raise InputError("the network has no dropout: give it some, as in mlp(..., dropout=0.1)")
    count = checks.checked_count("members", members)
    return without_derivative("bnn.dropout", _fit, key, problem, members=count, dropout=True)


def members_differ(problem: Problem) -> bool:
    """Whether the key can reach a member's first step."""
    if problem.shuffles:
        return True
    program = jax.make_jaxpr(lambda key: _first_step(key, problem.detached()))(jax.random.key(0))
    return any(programs.walk(program, [frozenset({"key"})]))


@jit  # so that its trace is remembered
def _first_step(key: jax.Array, problem: Problem) -> list[jax.Array]:
    start_key, transform_key, dropout_key = jax.random.split(key, 3)
    weights, state = problem.start(start_key)
    new = problem.transformed(transform_key, Batch(*problem.data.example), weights.params, state)
    apply = problem.in_training(new.tap)
    out, _ = run(apply, weights.params, state, new.x, dropout_key, True)
    return jax.tree.leaves((weights, new.y, new.views, out))


def _ignores_keys(problem: Problem, params: PyTree, state: PyTree) -> jax.Array:
    # Keys from plain seeds, since splitting one would take as long to compile as the rest.
    keys = jax.vmap(jax.random.key)(jnp.arange(_MASKS * _ROWS))
    x = problem.data.example[0]
    rows = take(x, np.tile(np.linspace(0, row_count(x) - 1, _ROWS, dtype=int), _MASKS))
    out = map_bounded(partial(of_row, problem.network.apply, params, state), rows, keys)
    spread = jnp.ptp(out.reshape(_MASKS, -1), axis=0)
    return jnp.all(spread <= 16 * jnp.finfo(out.dtype).eps * abs(out).max())


@compiled(static_argnames=("members", "dropout"))
def _fit(
    key: jax.Array, problem: Problem, members: int, dropout: bool
) -> tuple[Members, TrainingInfo]:
    weights, states, _, info = train(key, problem, Recipe(), members)
    if dropout:
        info = info.with_problems(no_dropout=info.ok & _fixed(problem.detached(), weights, states))
    return Members._of(problem, info.status, weights, states, dropout), info


@jit
@fast_convolutions
@guarded
def _fixed(problem: Problem, weights: Weights, states: PyTree) -> jax.Array:
    return vmap(partial(_ignores_keys, problem))(weights.params, states)
