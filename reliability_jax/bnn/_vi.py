"""Mean-field variational inference: `rj.infer`'s ELBO, in the training loop."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree, map_leaves
from reliability_jax.bnn._adapters import ready_for_statistics
from reliability_jax.bnn._data import Data, Minibatch
from reliability_jax.bnn._fitted import Draw, Drawer, Fitted
from reliability_jax.bnn._inputs import Inputs
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._loops import train
from reliability_jax.bnn._network import Network, outputs, run
from reliability_jax.bnn._problem import Problem, Training, Weights, checked_problem, compiled
from reliability_jax.bnn._state import floats_of, with_floats
from reliability_jax.bnn._statistics import fresh_statistics, has_statistics
from reliability_jax.bnn._training import (
    Recipe,
    TrainingInfo,
    inconsistency,
    without_derivative,
)
from reliability_jax.fit import Status
from reliability_jax.infer import elbo
from reliability_jax.posterior import GaussianPosterior

_FIXED = 100


@pytree
class MeanField(Fitted):
    """An independent normal for each weight, with the means `params`.

    Batch statistics that suit the means do not suit a draw. So with them, the fit fixes 100 draws
    that each have their own, and a prediction takes these in turn, whatever its key.
    """

    _stds: Weights
    _seed: jax.Array | None = None  # of the fixed draws
    _statistics: jax.Array | None = None  # `(draws, size)`: the floats of each one's state

    @staticmethod
    def _with_draws(
        key: jax.Array,
        problem: Problem,
        status: Status,
        means: Weights,
        state: PyTree,
        stds: Weights,
    ) -> MeanField:
        """With fixed draws, if the network needs them."""
        fit = MeanField._of(problem, status, means, state, stds)
        if not has_statistics(problem, means.params, state):
            return fit
        seed_key, rows_key = jax.random.split(jax.random.fold_in(jax.random.clone(key), 1 << 30))
        fit = replace(fit, _seed=jax.random.bits(seed_key, dtype=jnp.uint32))
        starts = map_leaves(lambda leaf: jnp.broadcast_to(leaf, (_FIXED, *leaf.shape)), state)

        def params_of(number: jax.Array) -> PyTree:
            return fit._drawn(fit._fixed_key(number))[0].params

        states = fresh_statistics(rows_key, problem, params_of, jnp.arange(_FIXED), starts)
        flat = [leaf.reshape(_FIXED, -1) for leaf in floats_of(states)]
        return replace(fit, _statistics=jnp.hstack(flat))

    @property
    def stds(self) -> PyTree:
        """The standard deviations, in the form of `params`."""
        return self._stds.params

    def _drawer(self, x: Inputs) -> Drawer:
        def draw(key: jax.Array, number: jax.Array) -> Draw:
            state = self.state
            if self._statistics is not None:
                key, unravel = self._fixed_key(number % _FIXED), ravel_pytree(floats_of(state))[1]
                own = unravel(self._statistics[number % _FIXED])
                state = with_floats(ready_for_statistics(self.params, state), own)
            weights, log_density = self._drawn(key)
            return Draw(weights, outputs(self._apply, weights.params, state, x), log_density)

        return draw

    def _drawn(self, key: jax.Array) -> tuple[Weights, jax.Array]:
        (centre, unravel), stds = ravel_pytree(self._weights), ravel_pytree(self._stds)[0]
        white = jax.random.normal(key, centre.shape, centre.dtype)
        return unravel(centre + stds * white), -jnp.sum(white**2) / 2

    def _fixed_key(self, number: jax.Array) -> jax.Array:
        assert self._seed is not None
        return jax.random.fold_in(jax.random.key(self._seed, impl="threefry2x32"), number)


@pytree
class _Normals:
    """Flat, with the structure and the shapes of the weights that they stand for."""

    centre: jax.Array
    log_stds: jax.Array
    structure: Any = static()
    leaves: tuple[jax.ShapeDtypeStruct, ...] = static()

    def shaped(self, flat: jax.Array) -> Weights:
        blank = self.structure.unflatten(jnp.zeros(leaf.shape, leaf.dtype) for leaf in self.leaves)
        weights: Weights = ravel_pytree(blank)[1](flat)
        return weights


@pytree
class _Variational(Recipe):
    first_std: jax.Array

    def start(self, key: jax.Array, problem: Problem) -> tuple[_Normals, PyTree]:
        weights, state = problem.start(key)
        centre, (leaves, structure) = ravel_pytree(weights)[0], jax.tree.flatten(weights)
        like = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        log_stds = jnp.full_like(centre, jnp.log(self.first_std))
        return _Normals(centre, log_stds, structure, like), state

    def point(self, problem: Problem, free: _Normals) -> Weights:
        return free.shaped(free.centre)

    def loss(
        self, problem: Problem, free: _Normals, state: PyTree, batch: Minibatch, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        means = self.point(problem, free)
        joint = problem.joint(jax.lax.stop_gradient(means), state, batch)
        posterior = GaussianPosterior(joint, free.centre, jnp.exp(free.log_stds))
        bound = elbo(key, posterior, joint, draws=1)
        apply = problem.in_training(batch.rows.tap)
        out, moved = run(apply, means.params, state, batch.rows.x, None, True)
        return inconsistency(problem, means, state, batch, out, None) - bound / problem.rows, moved


def vi(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    first_std: Numbers = 0.01,
    **training: Unpack[Training],
) -> tuple[MeanField, TrainingInfo]:
    """Bayes by backprop: the independent normals that maximise the ELBO, by one draw a step.

    The losses are minus the ELBO for each row. Validation scores the mean weights, and dropout is
    off. It tends to underfit, and to be too sure between clusters of data. Blundell, Cornebise,
    Kavukcuoglu and Wierstra (2015), arXiv:1505.05424.

    Args:
        key, network, likelihood, x, y, training: As in `single`. `params` is where the means start.
        first_std: Where the standard deviations start.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> fitted, info = rj.bnn.vi(key, rj.bnn.mlp(1, [8]), rj.bnn.Gaussian(), x, x**2)
        >>> fitted.stds["output"]["kernel"].shape
        (8, 1)
    """
    problem = checked_problem(network, likelihood, x, y, training, retrain=True)
    first = checks.checked_scalar("first_std", first_std, checks.POSITIVE, problem.prior_std.dtype)
    return without_derivative("bnn.vi", _fit, key, problem, first)


@compiled()
def _fit(key: jax.Array, problem: Problem, first_std: jax.Array) -> tuple[MeanField, TrainingInfo]:
    end, state, _, info = train(key, problem, _Variational(first_std))
    stds = end.shaped(jnp.exp(end.log_stds))
    return MeanField._with_draws(
        key, problem, info.status, end.shaped(end.centre), state, stds
    ), info
