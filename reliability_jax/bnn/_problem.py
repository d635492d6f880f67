"""A network, its data and the options of training, checked and held as one pytree."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypedDict, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.scipy.stats import norm
from jax.sharding import NamedSharding
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, programs
from reliability_jax._numerics.checks import Numbers, as_array
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import full_precision, guarded
from reliability_jax._numerics.pytree import as_pytree, pytree, require_pytree, static
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.augment import Batch
from reliability_jax.bnn._data import (
    Arrays,
    Data,
    Minibatch,
    Rows,
    Streamed,
    checked_rows,
    is_compiling,
)
from reliability_jax.bnn._devices import free_devices
from reliability_jax.bnn._hooks import Hooks, Progress, Store
from reliability_jax.bnn._inputs import Inputs, naming_shapes, row_count, row_of, take
from reliability_jax.bnn._likelihoods import Likelihood, Noise, class_count
from reliability_jax.bnn._network import (
    Apply,
    Network,
    Tap,
    at_precision,
    checked_precision,
    of_row,
    outputs,
    run,
    tapped,
)
from reliability_jax.bnn._noise import first_noise, likeliest_noise, streamed_noise
from reliability_jax.bnn._resnet import as_transformed
from reliability_jax.bnn._sources import Stream, is_pair
from reliability_jax.bnn._state import require_statistics
from reliability_jax.joint import LogJoint

P = ParamSpec("P")
T = TypeVar("T")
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
    "checkpoint",
    "progress",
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
        batch_size: By default 128, or all rows if they are fewer. A stream keeps its own batches.
        learning_rate: Where Adam starts, before a cosine decay to 0. By default 0.01.
        optimizer: Any optax optimiser instead. It is static, so make it once.
        validation: Held-out `(x, y)`, or batches of them. The epoch with their least NLL is kept.
        patience: Stop after this many epochs with no better validation NLL.
        transform: `(key, x, y, outputs_fn) -> (x, y)` for each batch, to augment or attack it; see
            `rj.augment`. `outputs_fn(x, tap=None)` is the network as it stands, without dropout.
        mask: `(rows,)` booleans. False hides a row, whatever it holds.
        precision: Of the network's products while it trains: "default", which is fastest and keeps
            two or three digits on a GPU or TPU, "high" or "highest". Unless it is given, classes
            train at JAX's own setting, and other targets at "highest", which a small noise needs.
        checkpoint: `rj.io.Checkpoint(folder)`. The same call then resumes where it was stopped.
        progress: `rj.io.progress_bar()`, or any function `(steps_done, steps, figures)`.
    """

    params: PyTree
    state: PyTree
    prior_std: Numbers
    epochs: int
    batch_size: int
    learning_rate: Numbers
    optimizer: optax.GradientTransformation
    validation: Data
    patience: int
    transform: Transform
    mask: Numbers
    precision: str
    checkpoint: Store
    progress: Progress


class Weights(NamedTuple):
    """All that is learned: the network's parameters, and the log of a learned noise."""

    params: PyTree
    log_noise: jax.Array | None

    @property
    def noise(self) -> Noise:
        """As the likelihood takes it."""
        return None if self.log_noise is None else jnp.exp(self.log_noise)


@pytree
class Problem:
    """`x`, `y` and `mask` are for rows in memory. `data.sum` serves any."""

    network: Network
    likelihood: Likelihood
    data: Rows
    params: PyTree
    state: PyTree
    prior_std: jax.Array
    learning_rate: jax.Array
    validation: Rows | None
    transform: Transform | None
    epochs: int = static()
    batch_size: int = static()
    optimizer: optax.GradientTransformation | None = static()
    patience: int | None = static()
    precision: str = static()
    hooks: Hooks | None = static(default=None)
    # Whether several devices may share the training, and how they split a batch if they do.
    spreads: bool = static(default=True)
    batch_sharding: NamedSharding | None = static(default=None)
    # Where a learned noise starts, once the host has found that from streamed rows.
    streamed_noise: jax.Array | None = None

    def in_training(self, tap: Tap | None) -> Apply:
        """The network as a step of training runs it."""
        return at_precision(tapped(self.network.apply, tap), self.precision)

    @property
    def _arrays(self) -> Arrays:
        return self.data.whole("this method")

    @property
    def x(self) -> Inputs:
        """All the inputs."""
        return self._arrays.x

    @property
    def y(self) -> jax.Array:
        """All the targets."""
        return self._arrays.y

    @property
    def mask(self) -> jax.Array | None:
        """Which rows count, unless all do."""
        return self._arrays.mask

    @property
    def row(self) -> Inputs:
        """One row of the inputs."""
        return take(self.data.example[0], 0)

    @property
    def rows(self) -> jax.Array:
        """How many rows count."""
        return jnp.asarray(self.data.shown_count, self.prior_std.dtype)

    @property
    def _stream(self) -> Streamed | None:
        return self.data if isinstance(self.data, Streamed) and self.data.own_batches else None

    @property
    def steps(self) -> int:
        """In an epoch."""
        return self._stream.steps if self._stream else -(-self.data.count // self.batch_size)

    @property
    def shuffles(self) -> bool:
        """Whether the key picks each batch's rows."""
        return not self._stream and self.steps > 1

    def repeats_batches(self) -> bool:
        """Whether every epoch is the same, as from a loader that does not shuffle. It reads one."""
        source = self._stream and self._stream.opened()
        return isinstance(source, Stream) and source.repeats()

    @property
    def batch_scale(self) -> float:
        """From a batch's sum to all rows'. A row of a stream's short batch counts as any other."""
        return self.steps if self._stream else self.data.count / self.batch_size

    def uses(self, *primitives: str) -> bool:
        """Whether the network runs any of these operations of JAX's, with its dropout on."""
        key, x = jax.random.key(0), self.data.example[0]
        start = jax.eval_shape(_start, self.network, key, x, self.params, self.state)
        program = jax.make_jaxpr(of_row)(self.network.apply, *start, self.row, key)
        return any(step.primitive.name in primitives for step in programs.equations(program))

    @property
    def needs_host(self) -> bool:
        """Whether there is a source to read, or a hook to call."""
        return any(isinstance(rows, Streamed) for rows in self._rows.values()) or bool(self.hooks)

    @property
    def _rows(self) -> dict[str, Rows]:
        return {"data": self.data} | ({"validation": self.validation} if self.validation else {})

    def may_spread(self, *given: PyTree) -> bool:
        """Whether there is training to share, and devices to share it."""
        return self.spreads and self.epochs > 0 and bool(free_devices((self, given)))

    def after_training(self) -> Self:
        """Without what only training needs the host for."""
        return replace(self, hooks=None, spreads=False)

    def detached(self) -> Self:
        """For `jit`: without its sources and hooks."""
        rows: dict[str, PyTree] = {name: own.detached() for name, own in self._rows.items()}
        return replace(self.after_training(), **rows)

    def with_maps_read(self) -> Self:
        """With any memory map in memory, as a transformation of JAX's needs it."""
        rows: dict[str, PyTree] = {
            name: own.whole(name)
            for name, own in self._rows.items()
            if isinstance(own, Streamed) and not own.own_batches
        }
        return replace(self, **rows)

    def with_streamed_noise(self) -> Self:
        """Ready for `start`, which cannot read a source itself."""
        data, learned = self.data, self.likelihood.learns_noise
        if not (isinstance(data, Streamed) and learned and self.params is not None):
            return self
        x = data.example[0]
        params, state = _start(self.network, jax.random.key(0), x, self.params, self.state)
        network = partial(outputs, self.network.apply, params, state)
        return replace(self, streamed_noise=streamed_noise(self.likelihood, network, data))

    def start(self, key: jax.Array) -> tuple[Weights, PyTree]:
        """One member's first weights and state."""
        x, y = self.data.example
        params, state = _start(self.network, key, x, self.params, self.state)
        if not self.likelihood.learns_noise:
            return Weights(params, None), state
        if self.streamed_noise is not None:
            noise = self.streamed_noise
        elif self.params is not None and isinstance(self.data, Arrays):
            out = outputs(self.network.apply, params, state, x)
            noise = likeliest_noise(self.likelihood, out, y, self.data.mask)
        else:
            out = jax.eval_shape(_first_outputs, self.network, x, self.params, self.state)
            noise = first_noise(self.likelihood, out, self.data.target_variance(out.dtype))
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
        return joint.tempered(likelihood=self.batch_scale if batch else 1.0)


def compiled(**options: object) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jit`, for a function of a `Problem`. If that needs the host, the function runs as Python."""

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        whole: Callable[..., T] = jit(fast_convolutions(guarded(fn)), **options)

        @wraps(fn)
        def call(*args: P.args, **named: P.kwargs) -> T:
            given: list[Any] = list(args)
            at = next(place for place, arg in enumerate(args) if isinstance(arg, Problem))
            if given[at].needs_host and (checks.is_traced(args) or is_compiling()):
                given[at] = given[at].with_maps_read()
            if not given[at].needs_host and (not given[at].may_spread(args) or is_compiling()):
                return whole(*given, **named)
            with full_precision():
                return fn(*given, **named)

        return call

    return decorate


def checked_problem(
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None,
    options: Training,
    *,
    retrain: bool,
    own: tuple[str, ...] = (),
) -> Problem:
    """By default, given weights train on if `retrain`. `own` are options that the method reads."""
    if unknown := options.keys() - Training.__annotations__.keys():
        raise TypeError(f"unknown options {sorted(unknown)}; see rj.bnn.Training")
    if not isinstance(network, Network):
        raise TypeError(
            f"expected an rj.bnn.Network, not a {type(network).__name__}. For a Flax or Equinox "
            "module, use network, params = rj.bnn.from_flax(module), or from_equinox"
        )
    if not isinstance(likelihood, Likelihood):
        raise TypeError(f"expected a likelihood such as rj.bnn.Gaussian(), not {likelihood!r}")
    require_pytree(likelihood)
    given: dict[str, Any] = {k: v for k, v in options.items() if v is not None}
    params, state = given.get("params"), given.get("state")
    if params is not None and not retrain and "epochs" not in given:
        given["epochs"] = 0
        if unused := [name for name in _OF_TRAINING if name in given and name not in own]:
            raise InputError(
                f"{unused[0]} is for training, and given params train only if epochs= is given"
            )

    if "patience" in given and "validation" not in given:
        raise InputError("patience needs validation=(x, y)")
    if {"optimizer", "learning_rate"} <= given.keys():
        raise InputError("give the learning rate to your optimizer, not as learning_rate=")
    if y is None and (fixed := sorted({"batch_size", "mask"} & given.keys())):
        raise InputError(f"{fixed[0]} is for x and y as arrays: batches are used as they come")
    hooks = _checked_hooks(given.get("checkpoint"), given.get("progress"))
    size = checks.checked_count("batch_size", given.get("batch_size", 128))

    def outputs_like(x: Inputs) -> jax.ShapeDtypeStruct:
        like: jax.ShapeDtypeStruct = jax.eval_shape(_first_outputs, network, x, params, state)
        return like

    with jax.ensure_compile_time_eval():
        mask = as_array(given["mask"]) if "mask" in given else None
    data = checked_rows("", x, y, mask, size, likelihood, outputs_like)
    if (validation := given.get("validation")) is not None:
        x, y = validation if is_pair(validation) else (validation, None)
        validation = checked_rows(" of validation", x, y, None, size, likelihood, outputs_like)
        if row_of(validation.example[0]) != row_of(data.example[0]):
            _probe_validation(network, data.example[0], validation.example[0], params, state)
    out = outputs_like(data.example[0])
    dtype, usual = out.dtype, jax.default_matmul_precision.value or "default"
    if "precision" in given:
        precision = checked_precision(given["precision"])
    else:
        precision = usual if class_count(likelihood, out) else "highest"
    problem = Problem(
        network,
        likelihood,
        data,
        params,
        state,
        checks.checked_scalar("prior_std", given.get("prior_std", 1), checks.POSITIVE, dtype),
        checks.checked_scalar(
            "learning_rate", given.get("learning_rate", 0.01), checks.POSITIVE, dtype
        ),
        validation,
        as_pytree(given["transform"]) if "transform" in given else None,
        checks.checked_count("epochs", given.get("epochs", _EPOCHS), 0),
        data.batch_size(size),
        given.get("optimizer"),
        checks.checked_count("patience", given["patience"]) if "patience" in given else None,
        precision,
        hooks,
    )
    if params is not None and state is None and not problem.epochs:
        require_statistics(network, params, data.example[0])
    if problem.transform is not None:
        _probe_transform(problem)
    return problem


def _checked_hooks(checkpoint: object, progress: Any) -> Hooks | None:
    if not isinstance(checkpoint, Store | None):
        raise InputError(f"checkpoint must be an rj.io.Checkpoint(folder), not {checkpoint!r}")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be rj.io.progress_bar() or a function, not {progress!r}")
    return None if checkpoint is None and progress is None else Hooks(checkpoint, progress)


def _probe_validation(network: Network, x: Inputs, held: Inputs, *given: PyTree) -> None:
    """Trace the weights that are made for the training rows on the validation rows."""
    start = jax.eval_shape(_start, network, jax.random.key(0), x, *given)
    with naming_shapes("validation", held, row_of(x)):
        jax.eval_shape(_first_outputs, network, held, *start)


def _probe_transform(problem: Problem) -> None:
    """Trace it on concrete rows, so that a wrong range or option raises and does not become NaN."""
    batch = problem.data.first(problem.batch_size).rows

    def probe(key: jax.Array) -> jax.Array:
        start = _start(
            problem.network, jax.random.clone(key), batch.x, problem.params, problem.state
        )
        return problem.transformed(key, batch, *start).x

    jax.eval_shape(probe, jax.random.key(0))


def _start(
    network: Network, key: jax.Array, x: Inputs, params: PyTree, state: PyTree
) -> tuple[PyTree, PyTree]:
    with jax.numpy_rank_promotion("allow"):
        own_params, own_state = network.init(key, take(x, slice(1)))
    given, own = ([jnp.shape(a) for a in jax.tree.leaves(tree)] for tree in (params, own_params))
    if given and given != own and [shape[1:] for shape in given] == own:
        raise InputError(
            "params has a first axis of members, as a fit's has. Take one member's weights with "
            "jax.tree.map(lambda leaf: leaf[0], fitted.params), and likewise any state"
        )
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
