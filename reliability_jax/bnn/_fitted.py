"""What the methods return, and how it predicts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple, Self, TypeAlias, TypeVar, overload

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_axes, map_bounded
from reliability_jax._numerics.pytree import all_finite, pytree, static
from reliability_jax._numerics.typed import PyTree, jit, map_leaves, vmap
from reliability_jax.bnn import _code
from reliability_jax.bnn._code import Fingerprint, named
from reliability_jax.bnn._features import checked_features, features_at
from reliability_jax.bnn._held_out import best_noise_factor
from reliability_jax.bnn._inputs import Inputs, Row, checked_inputs, made_up, naming_shapes, row_of
from reliability_jax.bnn._likelihoods import Likelihood, Noise, marginal_of, target_shape
from reliability_jax.bnn._network import Apply, at_precision, checked_precision, outputs
from reliability_jax.bnn._problem import Problem, Weights, log_prior
from reliability_jax.bnn._training import TrainingInfo, without_derivative
from reliability_jax.fit import Draws, Fit, Info, Status
from reliability_jax.predictive import Mixture, Predictive, mix_members

T = TypeVar("T")


class Draw(NamedTuple):
    """Weights, the outputs that they give, and their log density under the fit up to a constant."""

    weights: Weights
    out: jax.Array
    log_density: jax.Array | float


class Forecast(NamedTuple):
    """One member's outputs and noise, and a covariance if its leading outputs are normal."""

    out: jax.Array
    noise: Noise
    covariance: jax.Array | None = None

    def predictive(self, likelihood: Likelihood) -> Predictive:
        """For the targets."""
        if self.covariance is None:
            return likelihood.predictive(self.out, self.noise)
        return marginal_of(likelihood, self.out, self.noise, self.covariance)

    def log_prob(self, likelihood: Likelihood, y: jax.Array) -> jax.Array:
        """Of each row, for any targets that training takes."""
        if self.covariance is None:
            return likelihood.log_prob(self.out, self.noise, y)
        return self.predictive(likelihood).log_prob(y)


# Each is a function of a key and a member's number.
Drawer: TypeAlias = Callable[[jax.Array, jax.Array], Draw]
Member: TypeAlias = Callable[[jax.Array, jax.Array], Forecast]


@pytree
class Fitted(Fit):
    """A pytree that stays usable after `vmap`: its leading axes lead its predictions.

    Attributes:
        ok, problems: As in its `info`, but for all the members or chains together.
        prior_std: The prior that the fit assumed, or chose.
        state: The batch statistics.
    """

    ok: jax.Array
    problems: dict[str, jax.Array]
    prior_std: jax.Array
    state: PyTree
    _weights: Weights
    # The code. While it is away these two are None, and there is a fingerprint.
    _apply: Apply
    _likelihood: Likelihood
    _fingerprint: Fingerprint | None
    _row: Row = static()

    remedies: ClassVar = TrainingInfo.remedies
    _member_axes: ClassVar = 0

    @classmethod
    def _of(
        cls, problem: Problem, status: Status, weights: Weights, state: PyTree, *own: object
    ) -> Self:
        """With the subclass's own fields last."""
        code = problem.network.apply, problem.likelihood, None
        row = row_of(problem.data.example[0])
        return cls(status.ok, status.problems, problem.prior_std, state, weights, *code, row, *own)

    @property
    def params(self) -> PyTree:
        """The network's weights: each member's, or the posterior's centre."""
        return self._weights.params

    @overload
    def predict(
        self, key: jax.Array, x: Inputs, *, draws: int = ..., precision: str = ...
    ) -> Mixture: ...
    @overload
    def predict(
        self, key: jax.Array, x: Inputs, *, draws: int = ..., collapse: bool, precision: str = ...
    ) -> Predictive: ...
    def predict(
        self,
        key: jax.Array,
        x: Inputs,
        *,
        draws: int = 100,
        collapse: bool = False,
        precision: str = "highest",
    ) -> Predictive:
        """A `Mixture` over the posterior for the rows of `x`, computed in chunks.

        Args:
            key: A random key, which fixed members ignore.
            x: A batch like the training inputs.
            draws: How many weights or dropout masks to draw. Fixed members are all used.
            collapse: Give one `Normal` or `Categorical` that keeps the split of `rj.uncertainty`,
                and never hold all the members' predictions.
            precision: Of the network's products. "default" is faster on a GPU or TPU, where it
                keeps two or three digits of each output; "high" lies between.
        """
        count = checks.checked_count("draws", draws)
        fit = replace(self, _apply=at_precision(self._apply, checked_precision(precision)))
        with self._checked(x) as x:
            return _predict(key, fit, x, count, bool(collapse))

    def predictive(self, key: jax.Array, x: Inputs) -> Predictive:
        """`predict`, with its defaults."""
        return self.predict(key, x)

    def outputs(self, x: Inputs) -> jax.Array:
        """The network's own outputs at `params`, such as logits: `(..., rows, outputs)`.

        The leading axes are those of `params`, so members have one each. Dropout is off.
        """
        with self._checked(x) as x:
            return _outputs(self, x)

    def features(self, x: Inputs, *, last_layer: str | None = None) -> jax.Array:
        """As `outputs`, but what the last layer reads: see `rj.bnn.features`."""
        with self._checked(x) as x:
            return checked_features(*_features(self, x, last_layer or ""))

    def posterior_draws(self, key: jax.Array, x: Inputs, y: Numbers, draws: int) -> Draws:
        """The weights that vary by their paths, and any learned "noise". Leave hidden rows out."""
        x, y = self._checked_rows(x, y)
        return Draws(*_draws(key, self, x, y, self._count(checks.checked_count("draws", draws))))

    def tune_noise(self, key: jax.Array, x: Inputs, y: Numbers, *, draws: int = 100) -> Self:
        """The fit with its learned noise rescaled, so that it predicts these held-out rows best.

        A network that meets its training rows closely learns too small a noise. Each output gets
        one factor for all the members, of at least 0.001. The weights and their spread stay as they
        are, and so does any evidence. It has no derivative.

        Args:
            key, draws: As in `predict`.
            x, y: Rows that the fit has not seen.

        Example:
            >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
            >>> fitted, _ = rj.bnn.single(key, rj.bnn.mlp(1, ()), rj.bnn.Gaussian(), x, 2 * x)
            >>> tuned = fitted.tune_noise(key, x, fitted.predict(key, x).mean + 0.5)
            >>> print(f"{tuned.predict(key, x).variance[0] ** 0.5:.2f}")
            0.50
        """
        if self._weights.log_noise is None:
            raise InputError(
                "tune_noise needs a likelihood that learns its noise, such as Gaussian(): for any "
                "other, use rj.calibrate.variance_scaling or rj.calibrate.temperature"
            )
        rows, count = self._checked_rows(x, y), checks.checked_count("draws", draws)
        log_noise = without_derivative("tune_noise", _tuned_noise, key, self, *rows, draws=count)
        whole = Info.judged(
            self.problems
            | {
                "not_finite": self.problems.get("not_finite", False)
                | self.ok & ~all_finite(log_noise)
            }
        )
        weights = self._weights._replace(log_noise=log_noise)
        return replace(self, ok=whole.ok, problems=whole.problems, _weights=weights)

    def _without_code(self) -> Self:
        """For `rj.io.save`: arrays and plain values, with enough to know the code again."""
        parts = named(self._apply), named(self._likelihood), _probes(self)
        known = Fingerprint(*parts, type(self._likelihood).__name__)
        return self._converted(named, named, _apply=None, _likelihood=None, _fingerprint=known)

    def _with_code(self, like: Sequence[object]) -> Self:
        """For `rj.io.load`: the fit again, if `like` holds its network and its likelihood."""
        known, axes = self._fingerprint, self.ok.ndim
        if known is None:
            raise InputError("the fit has its code already")
        network, likelihood = _code.network_and_likelihood(like, known)
        params, state = jax.eval_shape(network.init, jax.random.key(0), made_up(self._row))
        fit = self._converted(
            lambda saved: _code.restored("weights", saved, params, axes + self._member_axes),
            lambda saved: _code.restored("state", saved, state, axes + self._member_axes),
            _apply=_code.with_numbers("network", known.network, network.apply, axes),
            _likelihood=_code.with_numbers("likelihood", known.likelihood, likelihood, axes),
            _fingerprint=None,
        )
        _code.require_same(known.probes, _probes(fit))
        return fit

    @contextmanager
    def _checked(self, x: Inputs) -> Iterator[Inputs]:
        x = checked_inputs("x", x, self._row)
        with naming_shapes("x", x, self._row):
            yield x

    def _converted(
        self, params: Callable[[PyTree], PyTree], state: Callable[[PyTree], PyTree], **code: PyTree
    ) -> Self:
        """With these functions applied to each of the user's pytrees."""
        weights: dict[str, PyTree] = {
            name: own._replace(params=params(own.params))
            for name, own in vars(self).items()
            if isinstance(own, Weights)
        }
        return replace(self, state=state(self.state), **weights, **code)

    # The rest are for one fit.

    def _checked_rows(self, x: Inputs, y: Numbers) -> tuple[Inputs, jax.Array]:
        if self.ok.ndim:
            raise InputError(f"the fit has the leading axes {self.ok.shape}: use jax.vmap")
        with self._checked(x) as x:
            out = jax.eval_shape(
                lambda fit: fit._drawer(x)(jax.random.key(0), jnp.int32(0)).out, self
            )
        return x, self._likelihood.checked_targets("y", checks.as_array(y), out)

    def _mixed(self, key: jax.Array, x: Inputs, draws: int, collapse: bool = False) -> Predictive:
        member, count = self._members(x, draws)

        def predictive(key: jax.Array, number: jax.Array) -> Predictive:
            return member(key, number).predictive(self._likelihood)

        inputs = jax.random.split(key, count), jnp.arange(count)
        members = mix_members(predictive, inputs, collapse)
        return members if collapse else Mixture(members)

    def _drawer(self, x: Inputs) -> Drawer:
        raise NotImplementedError

    def _count(self, draws: int) -> int:
        return draws

    def _at_params(self, fn: Callable[[PyTree, PyTree], T]) -> T:
        """`fn(params, state)`, for each member if there are any."""
        if not self._member_axes:
            return fn(self.params, self.state)
        members = len(jax.tree.leaves(self.params)[0])

        def of_member(own: jax.Array) -> T:
            state = map_leaves(lambda leaf: leaf[own // (members // len(leaf))], self.state)
            return fn(map_leaves(lambda leaf: leaf[own], self.params), state)

        found: T = jax.lax.map(of_member, jnp.arange(members))
        return found

    def _members(self, x: Inputs, draws: int) -> tuple[Member, int]:
        drawer = self._drawer(x)

        def member(key: jax.Array, number: jax.Array) -> Forecast:
            draw = drawer(key, number)
            return Forecast(draw.out, draw.weights.noise)

        return member, self._count(draws)

    def _probes(self, x: Inputs) -> dict[str, jax.Array]:
        """What the code makes of the first member."""
        first = (0,) * self._member_axes
        weights, state = map_leaves(lambda leaf: leaf[first], (self._weights, self.state))
        out = outputs(self._apply, weights.params, state, x)
        ones = jnp.ones((len(out), *target_shape(self._likelihood, out)), int)
        return {"outputs": out, "likelihood": self._likelihood.log_prob(out, weights.noise, ones)}


@pytree
class Members(Fitted):
    """Networks of equal weight, along the first axis of `params` after any from `vmap`.

    One that diverged makes the predictions NaN: it is never dropped unseen.

    Attributes:
        dropout: Whether dropout stays on when they predict.
    """

    dropout: bool = static()
    # For a sampler's draws: how many chains, and their temperature unless it is known to be 1.
    _chains: int | None = static(default=None)
    _temperature: jax.Array | None = None

    _member_axes: ClassVar = 1

    @staticmethod
    def of(problem: Problem, weights: Weights, states: PyTree, dropout: bool = False) -> Members:
        """From stacked weights, and a state for each member or for each equal run of them."""
        return Members._of(problem, Info.judged({}).status, weights, states, dropout)

    def posterior_draws(self, key: jax.Array, x: Inputs, y: Numbers, draws: int) -> Draws:
        """A sampler's chains stay apart. Tempered ones are weighed towards the posterior itself."""
        params, rows, target = map_leaves(
            lambda leaf: leaf.reshape(self._chains or 1, -1, *leaf.shape[2:]),
            super().posterior_draws(key, x, y, draws)[:3],
        )
        if self._temperature is None or target is None:
            return Draws(params, rows, sampled=self._chains is not None)
        return Draws(params, rows, target * (1 - 1 / self._temperature))

    def _count(self, draws: int) -> int:
        members = len(jax.tree.leaves(self._weights)[0])
        return members * math.ceil(draws / members) if self.dropout else members

    def _drawer(self, x: Inputs) -> Drawer:
        members = self._count(1)

        def draw(key: jax.Array, number: jax.Array) -> Draw:
            own = number % members
            weights = map_leaves(lambda leaf: leaf[own], self._weights)
            state = map_leaves(lambda leaf: leaf[own // (members // len(leaf))], self.state)
            out = outputs(self._apply, weights.params, state, x, key if self.dropout else None)
            return Draw(weights, out, 0.0)

        return draw

    def _probes(self, x: Inputs) -> dict[str, jax.Array]:
        if not self.dropout:
            return super()._probes(x)
        # Masks depend on JAX's settings, so only those made under the same ones are compared.
        name = f"dropout {jnp.result_type(float)} {jax.config.values['jax_threefry_partitionable']}"
        keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), 8)
        return super()._probes(x) | {name: map_bounded(self._drawer(x), keys, jnp.arange(8)).out}


@jit(static_argnums=(3, 4))
@fast_convolutions
@guarded
def _predict(key: jax.Array, fits: Fitted, x: Inputs, draws: int, collapse: bool) -> Predictive:
    def one_fit(key: jax.Array, fit: Fitted) -> Predictive:
        return fit._mixed(key, x, draws, collapse)

    batch = fits.ok.shape
    return map_axes(one_fit, len(batch))(jax.random.split(key, batch) if batch else key, fits)


@jit(static_argnums=4)
@fast_convolutions
@guarded
def _draws(
    key: jax.Array, fit: Fitted, x: Inputs, y: jax.Array, count: int
) -> tuple[dict[str, jax.Array], jax.Array, jax.Array]:
    drawer = fit._drawer(x)

    def one(key: jax.Array, number: jax.Array) -> tuple[dict[str, jax.Array], jax.Array, jax.Array]:
        weights, out, log_density = drawer(key, number)
        rows = fit._likelihood.log_prob(out, weights.noise, y)
        params = named(weights.params) | named({"noise": weights.noise})
        return params, rows, rows.sum() + log_prior(fit.prior_std, weights) - log_density

    drawn = map_bounded(one, jax.random.split(key, count), jnp.arange(count))
    return map_leaves(lambda leaf: leaf[None], drawn)


@jit(static_argnames="draws")
@fast_convolutions
@guarded
def _tuned_noise(key: jax.Array, fit: Fitted, x: Inputs, y: jax.Array, draws: int) -> jax.Array:
    member, count = fit._members(x, draws)
    members = map_bounded(member, jax.random.split(key, count), jnp.arange(count))
    logs = fit._weights.log_noise
    assert logs is not None
    assert members.noise is not None

    def log_probs(factor: jax.Array) -> jax.Array:
        def of_member(own: Forecast) -> jax.Array:
            assert own.noise is not None
            return own._replace(noise=factor * own.noise).log_prob(fit._likelihood, y)

        return vmap(of_member)(members)

    factor = best_noise_factor(log_probs, jnp.ones_like(members.noise[0]))
    return logs + jnp.broadcast_to(jnp.log(factor), logs.shape)


@jit
@fast_convolutions
@guarded
def _outputs(fits: Fitted, x: Inputs) -> jax.Array:
    def one_fit(fit: Fitted) -> jax.Array:
        return fit._at_params(partial(outputs, fit._apply, x=x))

    return map_axes(one_fit, fits.ok.ndim)(fits)


@jit(static_argnums=2)
@fast_convolutions
@guarded
def _features(fits: Fitted, x: Inputs, hint: str) -> tuple[jax.Array, jax.Array]:
    def one_fit(fit: Fitted) -> tuple[jax.Array, jax.Array]:
        return fit._at_params(partial(features_at, fit._apply, x=x, hint=hint))

    return map_axes(one_fit, fits.ok.ndim)(fits)


@jit
def _probes(fits: Fitted) -> dict[str, jax.Array]:
    x = made_up(fits._row)
    return map_axes(partial(type(fits)._probes, x=x), fits.ok.ndim)(fits)
