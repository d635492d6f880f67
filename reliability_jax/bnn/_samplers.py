"""`rj.infer`'s samplers, with each chain started from a trained network."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import ClassVar, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax import infer
from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import guarded, largest_eigenvalue
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import all_finite, pytree, static
from reliability_jax._numerics.typed import PyTree, jit, map_leaves, vmap
from reliability_jax.bnn._data import Data
from reliability_jax.bnn._fitted import Members
from reliability_jax.bnn._inputs import row_count, take
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._loops import train_each
from reliability_jax.bnn._network import Network, outputs
from reliability_jax.bnn._problem import (
    Problem,
    Training,
    Weights,
    checked_problem,
    compiled,
    log_prior,
)
from reliability_jax.bnn._training import (
    Recipe,
    Trained,
    TrainingInfo,
    stayed_near,
    without_derivative,
)
from reliability_jax.fit import Info, Status
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import SampledPosterior

_WATCHED_ROWS = 16
# The worst of 64 predictions passes it by chance once in 5,000 fits of 4 x 50 independent draws.
_HIGHEST_RHAT = 1.1


class _Default(int):
    """A default that can be told from the same number given, as one sampler has no use for it."""


_THIN, _MAX_DEPTH = _Default(100), 8


@pytree
class SamplerInfo(Info):
    """The report of `sgmcmc` and `mcmc`. `ok` is for each chain.

    It is false for one whose draws are not finite, or have a loss far above that of its start, and
    for all if they did not mix. Weights that differ can give the same function, so mixing is judged
    on predictions at some training rows: their means or class probabilities, and log densities.

    Attributes:
        training: How each chain's start was trained.
        rhat, ess: The worst of those, as in `rj.infer.diagnose`. An R-hat above 1.1 fails.
        divergences: For each chain of `mcmc`.
    """

    training: TrainingInfo
    rhat: jax.Array
    ess: jax.Array
    divergences: jax.Array | None

    remedies: ClassVar = TrainingInfo.remedies

    @property
    def status(self) -> Status:
        """Of all the chains together."""
        return super().status.over_members(min(self.training.member_axes, jnp.ndim(self.ok)))


def sgmcmc(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    method: str = "sghmc",
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 50,
    thin: int = 100,
    cycles: int | None = None,
    step_size: Numbers | None = None,
    temperature: Numbers = 1.0,
    **training: Unpack[Training],
) -> tuple[Members, SamplerInfo]:
    """`rj.infer.sghmc` or `sgld` on minibatches. The members are all chains' draws.

    Dropout and `transform` act only in the training of the starts, and batch statistics then stay
    fixed. Given `params`, chains start there. Chen, Fox and Guestrin (2014), arXiv:1402.4102; for
    cycles, Zhang, Li, Zhang, Chen and Wilson (2020), arXiv:1902.03932.

    Args:
        key, network, likelihood, x, y, training: As in `single`. It needs all rows in memory, so
            it reads a memory map whole, and refuses batches.
        method: "sghmc" or "sgld".
        chains, warmup, draws, thin, cycles: As in `rj.infer.sgld`.
        step_size: By default, one at which the batches' noise inflates the variance by about a
            tenth along the sharpest direction at the start. SGHMC loses a tenth of its momentum in
            a step of this size. With thousands of rows it is so small that the default run barely
            leaves its starts, and both methods then predict as the ensemble of those starts.
        temperature: The posterior is raised to the power 1 / temperature.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> fitted, info = rj.bnn.sgmcmc(key, rj.bnn.mlp(1, [8]), rj.bnn.Gaussian(0.1), x, x**2)
        >>> fitted.predict(key, x).members.mean.shape
        (200, 50)
        >>> print(fitted.status.causes)  # as is usual with a hidden layer
        The chains did not mix
    """
    checks.check_choice("method", method, ("sghmc", "sgld"))
    problem = checked_problem(
        network, likelihood, x, y, training, retrain=False, own=("batch_size",)
    )
    problem = replace(problem, data=problem.data.whole("bnn.sgmcmc"))
    positive = partial(checks.checked_scalar, domain=checks.POSITIVE, dtype=problem.prior_std.dtype)
    step = None if step_size is None else positive("step_size", step_size)
    plain = np.isscalar(temperature) and temperature == 1
    heat = None if plain else positive("temperature", temperature)
    sampler = _Sampler(method, warmup, draws, thin, cycles=cycles, step_size=step, temperature=heat)
    count = checks.checked_count("chains", chains)
    return without_derivative("bnn.sgmcmc", _fit, key, problem, sampler, chains=count)


def mcmc(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    method: str = "mclmc",
    chains: int = 4,
    warmup: int | None = None,
    draws: int = 100,
    thin: int = _THIN,
    max_depth: int = _MAX_DEPTH,
    **training: Unpack[Training],
) -> tuple[Members, SamplerInfo]:
    """`rj.infer.mclmc` or `nuts` on all rows: the reference for small networks and data.

    Sommer, Robnik, Nozadze, Seljak and Rügamer (2025), arXiv:2502.06335; for NUTS, Hoffman and
    Gelman (2014), arXiv:1111.4246.

    Args:
        key, network, likelihood, x, y, chains, draws, training: As in `sgmcmc`.
        method: "mclmc" or "nuts".
        warmup: Steps that tune it: by default 5,000 of MCLMC, or 300 of NUTS.
        thin: Steps for each draw. Unless it is given, NUTS keeps every step.
        max_depth: NUTS takes fewer than 2^max_depth gradients for each step. MCLMC refuses another.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> network = rj.bnn.mlp(1, [8], activation=jnp.tanh)
        >>> fitted, info = rj.bnn.mcmc(key, network, rj.bnn.Gaussian(0.1), x, x**2)
        >>> print(f"{fitted.predict(key, [0.7]).mean[0]:.1f}")
        0.5
    """
    checks.check_choice("method", method, ("mclmc", "nuts"))
    problem = checked_problem(network, likelihood, x, y, training, retrain=False)
    problem = replace(problem, data=problem.data.whole("bnn.mcmc"))
    if method == "mclmc" and max_depth != _MAX_DEPTH:
        raise InputError("max_depth is for method='nuts'")
    steps = 1 if method == "nuts" and thin is _THIN else checks.checked_count("thin", thin)
    warmup = {"mclmc": 5000, "nuts": 300}[method] if warmup is None else warmup
    sampler = _Sampler(method, warmup, checks.checked_count("draws", draws, 8), steps, max_depth)
    count = checks.checked_count("chains", chains)
    return without_derivative("bnn.mcmc", _fit, key, problem, sampler, chains=count)


@pytree
class _Sampler:
    method: str = static()
    warmup: int = static()
    draws: int = static()
    thin: int = static()
    max_depth: int = static(default=_MAX_DEPTH)
    cycles: int | None = static(default=None)
    step_size: jax.Array | None = None
    temperature: jax.Array | None = None

    def chain(
        self, key: jax.Array, problem: Problem, start: Weights, state: PyTree
    ) -> tuple[Weights, jax.Array | None]:
        """One chain's draws, and its divergences if it counts them."""
        joint = problem.joint(start, state)
        options: dict[str, PyTree] = {"chains": 1, "warmup": self.warmup, "draws": self.draws}
        if self.method == "nuts":
            options["draws"] *= self.thin
            posterior, info = infer.nuts(key, joint, max_depth=self.max_depth, **options)
            kept = slice(self.thin - 1, None, self.thin)
            return map_leaves(lambda leaf: leaf[0, kept], posterior.draws), info.divergences
        if self.method == "mclmc":
            posterior, report = infer.mclmc(key, joint, thin=self.thin, whiten=False, **options)
            return map_leaves(lambda leaf: leaf[0], posterior.draws), report.divergences
        # Without `init`, the search for a start would run all the rows at once.
        posterior = self._langevin(
            key, problem, joint, init=start, thin=self.thin, cycles=self.cycles, **options
        )
        return map_leaves(lambda leaf: leaf[0], posterior.draws), None

    def _langevin(
        self, key: jax.Array, problem: Problem, joint: LogJoint, **options: PyTree
    ) -> SampledPosterior:
        probe_key, key = jax.random.split(key)
        temperature, step = 1.0 if self.temperature is None else self.temperature, self.step_size
        joint = joint.tempered(1 / temperature, 1 / temperature)
        batches = row_count(problem.x) / problem.batch_size
        options["batch_size"] = problem.batch_size if batches > 1 else None
        if step is None:
            # A batch's gradient has a variance of about this, along the sharpest direction.
            noise = _sharpness(probe_key, problem, joint) * jnp.maximum(batches / temperature, 1)
            step = 0.1 / noise if self.method == "sgld" else (0.02 / noise) ** 0.5
        if self.method == "sgld":
            return infer.sgld(key, joint, step_size=step, **options)[0]
        return infer.sghmc(key, joint, step_size=step, friction=0.1 / step, **options)[0]


def _sharpness(key: jax.Array, problem: Problem, joint: LogJoint) -> jax.Array:
    """The Hessian's largest eigenvalue at the start, by power iteration on a few batches' rows."""
    rows_key, start_key, vector_key = jax.random.split(key, 3)
    if row_count(problem.x) > 8 * problem.batch_size:
        joint = joint.subsample(rows_key, 8 * problem.batch_size)
    start = joint.flatten(joint.init(start_key))
    return largest_eigenvalue(vector_key, lambda z: joint.log_density(joint.unflatten(z)), start)


@compiled(static_argnames="chains")
def _fit(
    key: jax.Array, problem: Problem, sampler: _Sampler, chains: int
) -> tuple[Members, SamplerInfo]:
    train_keys, chain_keys = vmap(_pair)(jax.random.split(key, chains))
    trained = train_each(train_keys, problem, Recipe())
    return _sample(chain_keys, problem.detached(), sampler, trained)


def _pair(key: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jax.random.split(key))


@jit
@fast_convolutions
@guarded
def _sample(
    keys: jax.Array, problem: Problem, sampler: _Sampler, starts: Trained
) -> tuple[Members, SamplerInfo]:
    chains = len(keys)
    stride, apply = max(row_count(problem.x) // _WATCHED_ROWS, 1), problem.network.apply
    watched, targets = take((problem.x, problem.y), slice(None, None, stride))
    heat = 1 if sampler.temperature is None else jnp.maximum(sampler.temperature, 1)

    def loss(out: jax.Array, weights: Weights) -> jax.Array:
        fit = problem.likelihood.log_prob(out, weights.noise, targets).mean()
        return -(fit + log_prior(problem.prior_std, weights) / problem.rows) / heat

    def predictions(out: jax.Array, weights: Weights) -> jax.Array:
        predictive = problem.likelihood.predictive(out, weights.noise)
        parts = [problem.likelihood.log_prob(out, weights.noise, targets)]
        if predictive.class_count:
            parts.append(predictive.log_probs)
        elif hasattr(predictive, "mean"):
            parts.append(predictive.mean)
        return jnp.concatenate([part.ravel() for part in parts])

    def chain(key: jax.Array, begun: Trained) -> tuple[Weights, PyTree, jax.Array, SamplerInfo]:
        start, state, _, trained = begun
        drawn, divergences = sampler.chain(key, problem, start, state)
        values = map_bounded(lambda params: outputs(apply, params, state, watched), drawn.params)
        first = loss(outputs(apply, start.params, state, watched), start)
        # Typical draws lie half a nat below the mode for each weight.
        typical = sum(leaf.size for leaf in jax.tree.leaves(start)) / 2 / problem.rows
        near = stayed_near(first, jax.vmap(loss)(values, drawn).mean() - typical)
        blew_up = trained.problems["diverged"] | ~all_finite((drawn, values)) | ~near
        problems = trained.problems | {"diverged": blew_up}
        own = {"training": trained, "divergences": divergences}
        info = SamplerInfo.judged(problems, rhat=None, ess=None, **own)
        return drawn, state, jax.vmap(predictions)(values, drawn), info

    drawn, states, values, info = vmap(chain)(keys, starts)
    rhat, ess = _mixing(values)
    unmixed = jnp.full(chains, info.ok.all() & ~(rhat <= _HIGHEST_RHAT))
    info = replace(info.with_problems(unmixed=unmixed), rhat=rhat, ess=ess)
    weights = map_leaves(lambda leaf: lax.collapse(leaf, 0, 2), drawn)
    members = Members._of(problem, info.status, weights, states, False, chains, sampler.temperature)
    return members, info


def _mixing(predictions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The worst R-hat and sample size. A constant, such as a certain class's 0, has neither."""
    found = infer.diagnose(predictions)
    ess = jnp.where(jnp.isnan(found.each_rhat), jnp.nan, found.each_ess)
    return jnp.nanmax(found.each_rhat), jnp.nanmin(ess)
