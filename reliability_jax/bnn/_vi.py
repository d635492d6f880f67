"""Mean-field variational inference: `rj.infer`'s ELBO, in the training loop."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree
from reliability_jax.bnn._data import Data, Minibatch
from reliability_jax.bnn._fitted import Draw, Drawer, Fitted
from reliability_jax.bnn._inputs import Inputs
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._loops import train
from reliability_jax.bnn._network import Network, outputs, run
from reliability_jax.bnn._problem import Problem, Training, Weights, checked_problem, compiled
from reliability_jax.bnn._training import (
    Recipe,
    TrainingInfo,
    inconsistency,
    without_derivative,
)
from reliability_jax.infer import elbo
from reliability_jax.posterior import GaussianPosterior


@pytree
class MeanField(Fitted):
    """An independent normal for each weight, with the means `params`."""

    _stds: Weights

    @property
    def stds(self) -> PyTree:
        """The standard deviations, in the form of `params`."""
        return self._stds.params

    def _drawer(self, x: Inputs) -> Drawer:
        (centre, unravel), stds = ravel_pytree(self._weights), ravel_pytree(self._stds)[0]

        def draw(key: jax.Array, _: jax.Array) -> Draw:
            white = jax.random.normal(key, centre.shape, centre.dtype)
            weights = unravel(centre + stds * white)
            out = outputs(self._apply, weights.params, self.state, x)
            return Draw(weights, out, -jnp.sum(white**2) / 2)

        return draw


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
    return MeanField._of(problem, info.status, end.shaped(end.centre), state, stds), info
