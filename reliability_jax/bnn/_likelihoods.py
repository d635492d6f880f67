"""How a network's outputs give a distribution for each row."""

from __future__ import annotations

import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from reliability_jax import predictive as kinds
from reliability_jax._errors import InputError, MissingMethod
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.pytree import pytree, set_fields
from reliability_jax._numerics.rows import checked_labels
from reliability_jax.bnn._predictives import COUNT, CorrelatedNormal, Counts, Labels
from reliability_jax.predictive import Normal, Predictive, StudentT

Noise: TypeAlias = jax.Array | None
Outputs: TypeAlias = jax.Array | jax.ShapeDtypeStruct
Information: TypeAlias = jax.Array | tuple[jax.Array, jax.Array]

# Normal scores for the trapezoid rule. None is 0, where a density may have a kink.
_NODES = np.linspace(-5, 5, 40)


class Likelihood:
    """From a network's outputs to a distribution. Subclass it as an `rj.pytree` to add your own.

    It needs only `predictive`, whose `event_shape` is that of a row's target. In each method,
    `noise` is positive, has the shape `noise_shape` and is learned with the weights, if
    `learns_noise` is true; otherwise it is None. If it has `marginal` too, as `Gaussian` has, a
    linearised `laplace` predicts by that and draws nothing.

    Example:
        >>> @rj.pytree
        ... class Robust(rj.bnn.Likelihood):
        ...     outputs, learns_noise = 1, True
        ...     def predictive(self, out, noise):
        ...         return rj.StudentT(4.0, out[:, 0], noise)
        >>> x = jnp.linspace(-1, 1, 50)
        >>> print(rj.bnn.single(jax.random.key(0), rj.bnn.mlp(1), Robust(), x, x**2)[0].ok)
        True
    """

    @property
    def outputs(self) -> int | None:
        """How many the network must have. By default, any number."""
        return None

    @property
    def learns_noise(self) -> bool:
        """Whether there is a `noise`. Its logarithm has the prior N(0, 3^2)."""
        return False

    def noise_shape(self, outputs: int) -> Shape:
        """That of a learned `noise`, for a network with so many outputs. By default, one number."""
        return ()

    def predictive(self, out: jax.Array, noise: Noise) -> Predictive:
        """One distribution for each row of `out`, which is `(rows, outputs)`."""
        raise MissingMethod.of(self, "predictive")

    def log_prob(self, out: jax.Array, noise: Noise, y: jax.Array) -> jax.Array:
        """`(rows,)`, as training reads it. By default, the predictive's."""
        return self.predictive(out, noise).log_prob(y).astype(out.dtype)

    def checked_targets(self, name: str, y: jax.Array, out: jax.ShapeDtypeStruct) -> jax.Array:
        """`y`, as `log_prob` takes it. By default, finite numbers or a label for each row."""
        if self.outputs not in (None, out.shape[1]):
            raise _misfit(self, f"{self.outputs} output(s)", name, y, out)
        if classes := _matched_classes(self, name, y, out):
            labels, valid = checked_labels(y, classes)
            return jnp.where(valid, labels, -1)
        return checks.checked(name, y, checks.FINITE, out.dtype)

    def information(self, out: jax.Array, noise: Noise, y: jax.Array) -> Information:
        """One row's curvature in its outputs `out`, for `laplace`: `(outputs, outputs)`.

        By default it is the Fisher information, E[s s'] for the slope s of `log_prob`, summed over
        the predictive's classes or quantiles. For counts, and for classes with a `log_prob` of your
        own, it is the Hessian of `-log_prob` at `y`. It must have no negative eigenvalue.
        A pair (d, u) stands for diag(d) - u u', where u is 0, or is d and sums to 1.
        """

        def loss(out: jax.Array, y: jax.Array) -> jax.Array:
            return -self.log_prob(out[None], noise, y[None])[0]

        one = self.predictive(out[None], noise)
        scores_at = jax.vmap(jax.grad(loss), (None, 0))
        # A `log_prob` of one's own may weigh the rows, and s s' would square those weights.
        if one.class_count and not one.event_shape and type(self).log_prob is Likelihood.log_prob:
            probs = one.probs[0][:, None]
            scores = jnp.where(probs == 0, 0, scores_at(out, jnp.arange(one.class_count)))
            return matmul(scores.T, probs * scores)
        if not one.is_continuous:
            return jnp.asarray(jax.hessian(loss)(out, y))
        # The Hessian would be 0 for a density with a kink, and negative in a heavy tail.
        if one.event_shape and not isinstance(one, Normal | StudentT):
            raise MissingMethod.of(self, "information", ": the components of a row may be tied")
        if not hasattr(one, "quantile"):
            raise MissingMethod.of(self, "information", ": add it, or its predictive's `quantile`")
        nodes = jnp.asarray(_NODES, out.dtype)
        weights = jax.nn.softmax(-(nodes**2) / 2)[:, None]
        targets = jax.vmap(lambda q: one.quantile(q)[0])(ndtr(nodes))
        if not one.event_shape:
            scores = scores_at(out, targets)
            return matmul(scores.T, weights * scores)

        def of_component(moves: jax.Array) -> jax.Array:
            """The others stay put, and add a constant to the score."""
            scores = scores_at(out, jnp.where(moves[None], targets, one.mean))
            scores -= sum_of(weights * scores, axis=0, keepdims=True)
            return matmul(scores.T, weights * scores)

        each = jnp.eye(targets[0].size, dtype=bool).reshape(-1, *one.event_shape)
        return jax.vmap(of_component)(each).sum(axis=0)


def class_count(likelihood: Likelihood, out: Outputs) -> int:
    """The number of classes for outputs like these, or 0."""
    return _example(likelihood, out).class_count


def target_shape(likelihood: Likelihood, out: Outputs) -> Shape:
    """That of one row's target, for outputs like these."""
    return _example(likelihood, out).event_shape


def marginal_outputs(likelihood: Likelihood, out: Outputs) -> int:
    """How many of the first outputs `marginal_of` needs the covariance of, or 0 if it has none."""
    return math.prod(target_shape(likelihood, out)) if hasattr(likelihood, "marginal") else 0


def marginal_of(
    likelihood: Likelihood, out: jax.Array, noise: Noise, covariance: jax.Array
) -> Predictive:
    """The predictive if those outputs are normal, with this `(rows, outputs, outputs)`."""
    variance = covariance if target_shape(likelihood, out) else covariance[:, 0, 0]
    found: Predictive = likelihood.marginal(out, noise, variance)  # type: ignore[attr-defined]
    return found


def _example(likelihood: Likelihood, out: Outputs) -> Predictive:
    """The predictive for outputs like these, with shapes in place of its arrays."""
    noise = jax.ShapeDtypeStruct(likelihood.noise_shape(out.shape[1]), out.dtype)
    like = jax.ShapeDtypeStruct(out.shape, out.dtype)
    found = jax.eval_shape(
        _predictive, likelihood, like, noise if likelihood.learns_noise else None
    )
    if not isinstance(found, Predictive) or found.row_shape != out.shape[:1]:
        name = type(likelihood).__name__
        raise InputError(
            f"{name}.predictive must give an rj.Predictive for {out.shape[0]} rows, with an "
            "event_shape if they are vectors"
        )
    return found


def _matched_classes(likelihood: Likelihood, name: str, y: jax.Array, out: Outputs) -> int:
    """`class_count`, if `y` has the shape of the predictions."""
    example = _example(likelihood, out)
    if y.shape != (wanted := out.shape[:1] + example.event_shape):
        raise _misfit(likelihood, f"targets of shape {wanted} for these outputs", name, y, out)
    return example.class_count


def _misfit(likelihood: Likelihood, need: str, name: str, y: jax.Array, out: Outputs) -> InputError:
    return InputError(
        f"{type(likelihood).__name__} needs {need}, but the network gives shape {out.shape}, and "
        f"{name} has shape {y.shape}"
    )


@jax.jit  # so that its trace is remembered
def _predictive(likelihood: Likelihood, out: jax.Array, noise: Noise) -> Predictive:
    return likelihood.predictive(out, noise)


def _as_rows(columns: jax.Array) -> jax.Array:
    """`(rows, targets)`; or `(rows,)`, since one target is a number and not a vector."""
    return columns[:, 0] if columns.shape[1] == 1 else columns


def _by_row(values: jax.Array) -> jax.Array:
    return values if values.ndim == 1 else values.sum(axis=1)


class _Normal(Likelihood):
    """Independent normals about the first outputs."""

    _outputs_for_each = 1

    def _targets(self, outputs: int) -> int:
        # A subclass that fixes its outputs has its own use for those after the first.
        return 1 if self.outputs else max(outputs // self._outputs_for_each, 1)

    def _mean(self, out: jax.Array) -> jax.Array:
        return _as_rows(out[:, : self._targets(out.shape[1])])

    def _scale(self, out: jax.Array, noise: Noise) -> jax.Array:
        raise NotImplementedError

    def predictive(self, out: jax.Array, noise: Noise) -> Normal:
        """One normal for each target of each row."""
        mean = self._mean(out)
        return Normal(mean, self._scale(out, noise), event_shape=mean.shape[1:])

    def marginal(self, out: jax.Array, noise: Noise, variance: jax.Array) -> Predictive:
        """The predictive if each row's mean is itself normal, with this variance.

        That is `(rows,)`; or for vector targets the covariance, `(rows, targets, targets)`.
        """
        mean, own = self._mean(out), self._scale(out, noise) ** 2
        if mean.ndim == 1:
            return Normal(mean, jnp.sqrt(own + variance), epistemic_variance=variance)
        return CorrelatedNormal(mean, own, variance)

    def log_prob(self, out: jax.Array, noise: Noise, y: jax.Array) -> jax.Array:
        """The predictive's, without its checks."""
        scale = self._scale(out, noise)
        z = (y - self._mean(out)) / scale
        return _by_row(-(z**2) / 2 - jnp.log(scale) - math.log(2 * math.pi) / 2)


@pytree
class Gaussian(_Normal):
    """y ~ N(out, noise_std^2). Targets are `(rows,)` for one output, and else `(rows, outputs)`.

    `noise_std` is one number, or one for each output. Without it, one for each output is learned.

    Example:
        >>> rj.bnn.Gaussian([0.1, 2.0]).predictive(jnp.zeros((1, 2)), None).variance
        Array([[0.01, 4.  ]], dtype=float32)
    """

    noise_std: jax.Array | None

    def __init__(self, noise_std: Numbers | None = None) -> None:
        set_fields(self, noise_std=None if noise_std is None else _std("noise_std", noise_std))

    @property
    def learns_noise(self) -> bool:
        """If none was given."""
        return self.noise_std is None

    def noise_shape(self, outputs: int) -> Shape:
        """One for each output."""
        return (outputs,) if self._targets(outputs) > 1 else ()

    def _scale(self, out: jax.Array, noise: Noise) -> jax.Array:
        scale = self.noise_std if noise is None else noise
        assert scale is not None
        return _for_each("noise_std", scale, self._mean(out))

    def information(self, out: jax.Array, noise: Noise, y: jax.Array) -> Information:
        """1 / noise_std^2."""
        return self._scale(out[None], noise).ravel() ** -2, jnp.zeros_like(out)


@pytree
class Heteroscedastic(_Normal):
    """y ~ N(out_0, softplus(out_1) + least_std^2): two outputs, and a noise for each input.

    Targets `(rows, k)` take 2 k outputs, with the means first. `least_std` is one number, or k.
    Nix and Weigend (1994), doi:10.1109/ICNN.1994.374138.
    """

    least_std: jax.Array

    _outputs_for_each = 2

    def __init__(self, least_std: Numbers = 1e-3) -> None:
        set_fields(self, least_std=_std("least_std", least_std))

    def checked_targets(self, name: str, y: jax.Array, out: jax.ShapeDtypeStruct) -> jax.Array:
        """Finite numbers, one for each two outputs."""
        if not self.outputs and out.shape[1] != (needed := 2 * math.prod(y.shape[1:])):
            raise _misfit(self, f"{needed} outputs, two for each target", name, y, out)
        return super().checked_targets(name, y, out)

    def _raw_variance(self, out: jax.Array) -> jax.Array:
        targets = self._targets(out.shape[1])
        return _as_rows(out[:, targets : 2 * targets])

    def _scale(self, out: jax.Array, noise: Noise) -> jax.Array:
        variance = jax.nn.softplus(self._raw_variance(out))
        return jnp.sqrt(variance + _for_each("least_std", self.least_std, variance) ** 2)

    def information(self, out: jax.Array, noise: Noise, y: jax.Array) -> Information:
        """The Fisher information, which is diagonal."""
        precision = self._scale(out[None], noise) ** -2
        of_variance = (jax.nn.sigmoid(self._raw_variance(out[None])) * precision) ** 2 / 2
        return jnp.stack([precision, of_variance]).ravel(), jnp.zeros_like(out)


@pytree
class Poisson(Likelihood):
    """y ~ Poisson(exp(out)). Counts are `(rows,)` for one output, and else `(rows, outputs)`.

    Example:
        >>> print(rj.bnn.Poisson().predictive(jnp.log(jnp.array([[4.0]])), None).quantile(0.95))
        [8.]
    """

    def predictive(self, out: jax.Array, noise: Noise) -> Predictive:
        """Its `mean` is the rate, and its `cdf` and `quantile` are exact."""
        logs = _as_rows(out)
        return Counts(logs, logs.shape[1:])

    def checked_targets(self, name: str, y: jax.Array, out: jax.ShapeDtypeStruct) -> jax.Array:
        """Whole numbers of at least 0."""
        return checks.checked(name, super().checked_targets(name, y, out), COUNT, out.dtype)

    def information(self, out: jax.Array, noise: Noise, y: jax.Array) -> Information:
        """The rates."""
        return jnp.exp(out), jnp.zeros_like(out)


@pytree
class Bernoulli(Likelihood):
    """y ~ Bernoulli(sigmoid(out)): multi-label targets `(rows, outputs)`, 0 or 1 or soft.

    Each label's probability is the predictive's `mean`. With one output the targets are `(rows,)`,
    and the predictive is an `rj.Categorical` of two classes.

    Example:
        >>> print(rj.bnn.Bernoulli().predictive(jnp.array([[0.0, 2.0]]), None).mean)
        [[0.5    0.8808]]
    """

    def predictive(self, out: jax.Array, noise: Noise) -> Predictive:
        """The outputs are the labels' logits."""
        if out.shape[1] == 1:
            return kinds.Categorical(logits=jnp.hstack([jnp.zeros_like(out), out]))
        return Labels(out, out.shape[1:])

    def log_prob(self, out: jax.Array, noise: Noise, y: jax.Array) -> jax.Array:
        """For soft labels, minus the cross-entropy."""
        logits = _as_rows(out)
        return _by_row(y * jax.nn.log_sigmoid(logits) + (1 - y) * jax.nn.log_sigmoid(-logits))

    def checked_targets(self, name: str, y: jax.Array, out: jax.ShapeDtypeStruct) -> jax.Array:
        """Numbers from 0 to 1, or booleans."""
        _matched_classes(self, name, y, out)
        return checks.within_unit(checks.checked(name, y, checks.NEARLY_PROBABILITY, out.dtype))

    def information(self, out: jax.Array, noise: Noise, y: jax.Array) -> Information:
        """p (1 - p)."""
        return jax.nn.sigmoid(out) * jax.nn.sigmoid(-out), jnp.zeros_like(out)


@pytree
class Categorical(Likelihood):
    """y ~ softmax(out). Targets are labels `(rows,)`, or probabilities `(rows, classes)`."""

    def predictive(self, out: jax.Array, noise: Noise) -> kinds.Categorical:
        """The outputs are its logits."""
        return kinds.Categorical(logits=out)

    def log_prob(self, out: jax.Array, noise: Noise, y: jax.Array) -> jax.Array:
        """For probabilities, minus the cross-entropy."""
        if y.ndim == 1:
            y = jnp.where(y[:, None] < 0, jnp.nan, jax.nn.one_hot(y, out.shape[1], dtype=out.dtype))
        return sum_of(y * jax.nn.log_softmax(out), axis=1)

    def checked_targets(self, name: str, y: jax.Array, out: jax.ShapeDtypeStruct) -> jax.Array:
        """Labels or probabilities."""
        if out.shape[1] < 2 or y.shape not in (out.shape, out.shape[:1]):
            raise InputError(
                f"Categorical needs an output for each class, and labels or probabilities for each "
                f"row, but the network gives shape {out.shape}, and {name} has shape {y.shape}"
            )
        if y.ndim == 2:
            return kinds.Categorical(probs=y).probs.astype(out.dtype)
        return super().checked_targets(name, y, out)

    def information(self, out: jax.Array, noise: Noise, y: jax.Array) -> Information:
        """diag(p) - p p'."""
        probs = jax.nn.softmax(out)
        return probs, probs


def _std(name: str, value: Numbers) -> jax.Array:
    std = checks.checked(name, value, checks.POSITIVE, checks.float_dtype(value))
    if std.ndim > 1:
        raise InputError(f"{name} must be a scalar or a vector, but has shape {std.shape}")
    return std


def _for_each(name: str, std: jax.Array, like: jax.Array) -> jax.Array:
    """In the shape of the targets."""
    if std.shape not in ((), like.shape[1:]):
        raise InputError(
            f"{name} must be a scalar or have a row's shape, {like.shape[1:]}, but has shape "
            f"{std.shape}; to try several values, use jax.vmap"
        )
    return jnp.broadcast_to(std, like.shape).astype(like.dtype)
