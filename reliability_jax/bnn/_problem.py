"""A network, its data and the options of training, checked and held as one pytree."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import optax
from jax.scipy.stats import norm
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, as_array
from reliability_jax._numerics.pytree import as_pytree, pytree, require_pytree, static
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.augment import Batch
from reliability_jax.bnn._inputs import Inputs, as_inputs, require_finite, row_count, take
from reliability_jax.bnn._likelihoods import Likelihood, Noise, class_count
from reliability_jax.bnn._network import (
    Apply,
    Network,
    Tap,
    at_precision,
    checked_precision,
    outputs,
    run,
    tapped,
)
from reliability_jax.bnn._noise import first_noise, likeliest_noise
from reliability_jax.bnn._resnet import as_transformed
from reliability_jax.joint import LogJoint

Transform = Callable[..., Batch | tuple[jax.Array, jax.Array]]

_EPOCHS = 100
_NOISE_PRIOR_STD = 3.0  # of a learned noise's logarithm
_OF_TRAINING = (
    "batch_size",
    "learning_rate",
    "optimizer",
    "validation",
    "patience",
    "transform",
    "precision",
)


class Training(TypedDict, total=False):
    """The keywords that every method takes. Numbers that are not counts may be traced.

    The loss is minus the log posterior, divided by the number of rows. Standardise the inputs and
    real targets first: the defaults assume it.

    Attributes:
        params, state: Trained weights and batch statistics, in place of `network.init`'s.
        prior_std: Of the normal prior on every weight and bias. By default 1.
        epochs: Passes over the rows. By default 100; but 0 for given `params`, if the method has
            something to do besides training them. The options of training are then refused.
        batch_size: By default 128, or all rows if they are fewer.
        learning_rate: Where Adam starts, before a cosine decay to 0. By default 0.01.
        optimizer: Any optax optimiser instead. It is static, so make it once.
        validation: Held-out `(x, y)`. The epoch with the least NLL on them is kept.
        patience: Stop after this many epochs with no better validation NLL.
        transform: `(key, x, y, outputs_fn) -> (x, y)` for each batch, to augment or attack it; see
            `rj.augment`. `outputs_fn(x, tap=None)` is the network as it stands, without dropout.
        mask: `(rows,)` booleans. False hides a row, whatever it holds.
        precision: Of the network's products while it trains: "default", which is fastest and keeps
            two or three digits on a GPU or TPU, "high" or "highest". Unless it is given, classes
            train at JAX's own setting, and other targets at "highest", which a small noise needs.
    """

    params: PyTree
    state: PyTree
    prior_std: Numbers
    epochs: int
    batch_size: int
    learning_rate: Numbers
    optimizer: optax.GradientTransformation
    validation: tuple[Numbers, Numbers]
    patience: int
    transform: Transform
    mask: Numbers
    precision: str


class Weights(NamedTuple):
    """All that is learned: the network's parameters, and the log of a learned noise."""

    params: PyTree
    log_noise: jax.Array | None

    @property
    def noise(self) -> Noise:
        """As the likelihood takes it."""
        return None if self.log_noise is None else jnp.exp(self.log_noise)


class Minibatch(NamedTuple):
    """Some rows, and which of them count."""

    rows: Batch
    mask: jax.Array | None


@pytree
class Problem:
    """Hidden rows hold copies of the others, so that they cannot spoil a batch's statistics."""

    network: Network
    likelihood: Likelihood
    x: Inputs
    y: jax.Array
    mask: jax.Array | None
    params: PyTree
    state: PyTree
    prior_std: jax.Array
    learning_rate: jax.Array
    validation: tuple[jax.Array, jax.Array] | None
    transform: Transform | None
    epochs: int = static()
    batch_size: int = static()
    optimizer: optax.GradientTransformation | None = static()
    patience: int | None = static()
    precision: str = static()

    def in_training(self, tap: Tap | None) -> Apply:
        """The network as a step of training runs it."""
        return at_precision(tapped(self.network.apply, tap), self.precision)

    @property
    def shown(self) -> jax.Array:
        """Which rows count."""
        return jnp.ones(row_count(self.x), bool) if self.mask is None else self.mask

    @property
    def row(self) -> Inputs:
        """One row of the inputs."""
        return take(self.x, 0)

    @property
    def rows(self) -> jax.Array:
        """How many they are."""
        return self.shown.sum(dtype=self.prior_std.dtype)

    def start(self, key: jax.Array) -> tuple[Weights, PyTree]:
        """One member's first weights and state."""
        params, state = _start(self.network, key, self.x, self.params, self.state)
        if not self.likelihood.learns_noise:
            return Weights(params, None), state
        if self.params is not None:
            out = outputs(self.network.apply, params, state, self.x)
            noise = likeliest_noise(self.likelihood, out, self.y, self.mask)
        else:
            out = jax.eval_shape(_first_outputs, self.network, self.x, None, self.state)
            shown = jnp.expand_dims(self.shown, range(1, self.y.ndim))
            noise = first_noise(self.likelihood, out, self.y.astype(out.dtype).var(0, where=shown))
        return Weights(params, jnp.log(noise)), state

    def transformed(self, key: jax.Array, batch: Batch, params: PyTree, state: PyTree) -> Batch:
        """The batch that a step of training sees."""
        if self.transform is None:
            return batch

        def outputs_fn(x: Inputs, tap: Tap | None = None) -> jax.Array:
            return run(self.in_training(tap), params, state, x, None, False)[0]

        x = as_transformed(self.network, batch.x)
        new, rows = Batch.of(self.transform(key, x, batch.y, outputs_fn)), row_count(batch.x)
        if row_count(new.x) != rows:
            raise InputError(
                f"transform must keep the batch's {rows} rows, but gives {row_count(new.x)}"
            )
        out = jax.eval_shape(outputs_fn, new.x)
        if new.views is not None and not class_count(self.likelihood, out):
            raise InputError("a consistency loss needs classes: give augmix consistency=None")
        return replace(new, y=self.likelihood.checked_targets("transform's y", new.y, out))

    def joint(self, weights: Weights, state: PyTree, batch: Minibatch | None = None) -> LogJoint:
        """Of all rows; or of a batch, scaled to be unbiased and in training mode."""
        rows, mask = batch or (Batch(self.x, self.y), self.mask)
        apply = self.in_training(rows.tap) if batch else self.network.apply
        fn = _in_training if batch else _log_likelihood
        likelihood = Partial(fn, apply, self.likelihood, state)
        prior = Partial(log_prior, self.prior_std)
        joint = LogJoint.from_functions(prior, likelihood, weights, (rows.x, rows.y), mask=mask)
        return joint.tempered(likelihood=row_count(self.x) / row_count(rows.x))


def checked_problem(
    network: Network,
    likelihood: Likelihood,
    x: Inputs,
    y: Numbers,
    options: Training,
    *,
    retrain: bool,
    own: str = "",
) -> Problem:
    """By default, given weights train on if `retrain`. `own` is an option that the method reads."""
    if unknown := options.keys() - Training.__annotations__.keys():
        raise TypeError(f"unknown options {sorted(unknown)}; see rj.bnn.Training")
    if not isinstance(network, Network) or not isinstance(likelihood, Likelihood):
        raise TypeError("expected an rj.bnn.Network, and a likelihood such as rj.bnn.Gaussian()")
    require_pytree(likelihood)
    given: dict[str, Any] = {k: v for k, v in options.items() if v is not None}
    params, state = given.get("params"), given.get("state")
    if params is not None and not retrain and "epochs" not in given:
        given["epochs"] = 0
        if unused := [name for name in _OF_TRAINING if name in given and name != own]:
            raise InputError(
                f"{unused[0]} is for training, and given params train only if epochs= is given"
            )

    def checked_rows(
        suffix: str, x: Inputs, y: Numbers, mask: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        with jax.ensure_compile_time_eval():
            y = as_array(y)
            stacked = isinstance(x, list | tuple) and (len(x),) == y.shape[:1]
            x = as_inputs(f"x{suffix}", x, as_array, stacked)
            if (shape := jax.tree.leaves(x)[0].shape)[:1] != y.shape[:1]:
                raise InputError(f"x{suffix} has shape {shape}, and y{suffix} has shape {y.shape}")
            x, y = (x, y) if mask is None else _filled(x, y, mask)
        require_finite(f"x{suffix}", x)
        out = jax.eval_shape(_first_outputs, network, x, params, state)
        return x, likelihood.checked_targets(f"y{suffix}", y, out)

    with jax.ensure_compile_time_eval():
        mask = as_array(given["mask"]) if "mask" in given else None
    x, y = checked_rows("", x, y, mask)
    validation = given.get("validation")
    if "patience" in given and validation is None:
        raise InputError("patience needs validation=(x, y)")
    if {"optimizer", "learning_rate"} <= given.keys():
        raise InputError("give the learning rate to your optimizer, not as learning_rate=")
    out = jax.eval_shape(_first_outputs, network, x, params, state)
    dtype, usual = out.dtype, jax.default_matmul_precision.value or "default"
    if "precision" in given:
        precision = checked_precision(given["precision"])
    else:
        precision = usual if class_count(likelihood, out) else "highest"
    problem = Problem(
        network,
        likelihood,
        x,
        y,
        mask,
        params,
        state,
        checks.checked_scalar("prior_std", given.get("prior_std", 1), checks.POSITIVE, dtype),
        checks.checked_scalar(
            "learning_rate", given.get("learning_rate", 0.01), checks.POSITIVE, dtype
        ),
        None if validation is None else checked_rows(" of validation", *validation, None),  # type: ignore[call-arg]
        as_pytree(given["transform"]) if "transform" in given else None,
        checks.checked_count("epochs", given.get("epochs", _EPOCHS), 0),
        min(checks.checked_count("batch_size", given.get("batch_size", 128)), row_count(x)),
        given.get("optimizer"),
        checks.checked_count("patience", given["patience"]) if "patience" in given else None,
        precision,
    )
    if problem.transform is not None:
        _probe_transform(problem)
    return problem


def _probe_transform(problem: Problem) -> None:
    """Trace it on concrete rows, so that a wrong range or option raises and does not become NaN."""
    batch = Batch(take(problem.x, slice(problem.batch_size)), problem.y[: problem.batch_size])

    def probe(key: jax.Array) -> jax.Array:
        start = _start(
            problem.network, jax.random.clone(key), batch.x, problem.params, problem.state
        )
        return problem.transformed(key, batch, *start).x

    jax.eval_shape(probe, jax.random.key(0))


def _filled(x: Inputs, y: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    checks.check_mask(mask, row_count(x))
    places = jnp.arange(row_count(x))
    stand_ins = jnp.flatnonzero(mask, size=row_count(x))[places % jnp.maximum(mask.sum(), 1)]
    return take((x, y), jnp.where(mask, places, stand_ins))


def _start(
    network: Network, key: jax.Array, x: Inputs, params: PyTree, state: PyTree
) -> tuple[PyTree, PyTree]:
    with jax.numpy_rank_promotion("allow"):
        own_params, own_state = network.init(key, take(x, slice(1)))
    return own_params if params is None else params, own_state if state is None else state


@jit
def _first_outputs(network: Network, x: Inputs, params: PyTree, state: PyTree) -> jax.Array:
    params, state = _start(network, jax.random.key(0), x, params, state)
    return run(network.apply, params, state, x, None, False)[0]


def log_prior(prior_std: jax.Array, weights: Weights) -> jax.Array:
    """Normalised, so that bounds on the evidence are too."""
    leaves = jax.tree.leaves(weights.params)
    square, size = sum(jnp.sum(leaf**2) for leaf in leaves), sum(leaf.size for leaf in leaves)
    of_params = -square / prior_std**2 / 2 - size * jnp.log(prior_std * (2 * math.pi) ** 0.5)
    if weights.log_noise is None:
        return of_params
    return of_params + norm.logpdf(weights.log_noise, 0, _NOISE_PRIOR_STD).sum()


def _log_likelihood(
    apply: Apply,
    likelihood: Likelihood,
    state: PyTree,
    weights: Weights,
    data: tuple[jax.Array, jax.Array],
    train: bool = False,
) -> jax.Array:
    out, _ = run(apply, weights.params, state, data[0], None, train)
    return likelihood.log_prob(out, weights.noise, data[1])


def _in_training(*arguments: PyTree) -> jax.Array:
    return partial(_log_likelihood, train=True)(*arguments)
