"""Mean-field variational inference: `rj.infer`'s ELBO, in the training loop."""

from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.bnn._fitted import Draw, Drawer, Fitted
from reliability_jax.bnn._inputs import Inputs
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._network import Network, outputs, run
from reliability_jax.bnn._problem import Minibatch, Problem, Training, Weights, checked_problem
from reliability_jax.bnn._training import TrainingInfo, inconsistency, train, without_derivative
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


class _Normals(NamedTuple):
    centre: jax.Array
    log_stds: jax.Array


def vi(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Inputs,
    y: Numbers,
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


@jit
@fast_convolutions
@guarded
def _fit(key: jax.Array, problem: Problem, first_std: jax.Array) -> tuple[MeanField, TrainingInfo]:
    start_key, train_key = jax.random.split(key)
    weights, state = problem.start(start_key)
    centre, unravel = ravel_pytree(weights)

    def loss(
        free: _Normals, state: PyTree, batch: Minibatch, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        joint = problem.joint(weights, state, batch)
        posterior = GaussianPosterior(joint, free.centre, jnp.exp(free.log_stds))
        bound = elbo(key, posterior, joint, draws=1)
        means, apply = unravel(free.centre), problem.in_training(batch.rows.tap)
        out, moved = run(apply, means.params, state, batch.rows.x, None, True)
        return inconsistency(problem, means, state, batch, out, None) - bound / problem.rows, moved

    start = _Normals(centre, jnp.full_like(centre, jnp.log(first_std)))
    end, state, info = train(train_key, problem, start, state, loss, lambda q: unravel(q.centre))
    stds = unravel(jnp.exp(end.log_stds))
    return MeanField._of(problem, info.status, unravel(end.centre), state, stds), info
