"""What every predictive has, and what it may add."""

from __future__ import annotations

import copy
import inspect
from typing import TYPE_CHECKING, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError, MissingMethod
from reliability_jax._numerics import checks, crps
from reliability_jax._numerics.checks import DType, Numbers, Shape
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.pytree import require_pytree, set_fields
from reliability_jax._numerics.rows import event_axes, shape_with_targets
from reliability_jax._numerics.typed import map_leaves
from reliability_jax.predictive._marks import Marks

Rows: TypeAlias = slice | jax.Array | np.ndarray


class Predictive:
    """One distribution for each row. Subclass it as an `rj.pytree` to add your own.

    Give it `log_prob(y)` and `sample(key, draws)`. For real targets, add those of `mean`,
    `variance`, `cdf(y)` and `quantile(q)` that it has; for classes, `log_probs`, of shape
    `(..., rows, classes)`. A call that needs another raises `rj.MissingMethod`, which names it.

    Each of its arrays has the shape `(..., rows)`, with any axes of its own after those. One number
    may stand for all of one set of rows. It may also have `epistemic_variance` or
    `epistemic_entropy`, and `stretched(factor, centre)`, the law of centre + factor (Y - centre).

    For vector rows, give it `event_shape`, the shape of one row's target. Targets, draws and the
    results for each component (`mean`, `variance`, `cdf`, `quantile`) then end with those axes.
    `log_prob` still has one value for each row.

    Example:
        >>> @rj.pytree
        ... class Exponential(rj.Predictive):
        ...     mean: jax.Array
        ...     def log_prob(self, y):
        ...         return -y / self.mean - jnp.log(self.mean)
        ...     def sample(self, key, draws):
        ...         return self.mean * jax.random.exponential(key, (draws, *self.mean.shape))
        >>> print(rj.metrics.nll(Exponential(jnp.ones(2)), [1.0, 3.0]))
        2.0
    """

    @property
    def row_shape(self) -> Shape:
        """`(..., rows)`: the shape of a result with one entry for each row."""
        log_probs, of_rows = jax.eval_shape(_examples, self)
        return tuple(of_rows.shape if log_probs is None else log_probs.shape[:-1])

    @property
    def class_count(self) -> int:
        """The number of classes, or 0 for real targets."""
        log_probs, _ = jax.eval_shape(_examples, self)
        return 0 if log_probs is None else int(log_probs.shape[-1])

    @property
    def is_continuous(self) -> bool:
        """Whether it has a density and a smooth cdf. By default, whether its draws are floats."""
        return bool(jnp.issubdtype(jax.eval_shape(_one_draw, self).dtype, jnp.floating))

    def take_rows(self, rows: Rows) -> Self:
        """What `rj.take_rows` gives. Override it if some array does not belong to the rows."""
        place = (slice(None),) * (len(self.row_shape) - 1) + (rows,)
        return map_leaves(lambda leaf: leaf[place] if jnp.ndim(leaf) else leaf, self)

    def split_uncertainty(self) -> tuple[jax.Array, jax.Array]:
        """The aleatoric and the epistemic part of each row's variance, or of its entropy."""
        measure = "entropy" if self.class_count else "variance"
        total = getattr(self, measure)
        epistemic = getattr(self, f"epistemic_{measure}", None)
        epistemic = jnp.zeros_like(total) if epistemic is None else epistemic
        return non_negative(total - epistemic), jnp.broadcast_to(epistemic, total.shape)

    def crps(self, y: Numbers) -> jax.Array:
        """Each row's `rj.metrics.crps`. By default it comes from `cdf` and `quantile`."""
        require_numbers(self)
        return crps.by_quantiles(self.cdf, self.quantile, self._for_rows(y), self.is_continuous)

    def _row_log_prob(self, y: Numbers) -> jax.Array:
        """One value for each whole row, even where `log_prob` has several."""
        return self.log_prob(y)

    def _with_marks(self, marks: Marks | None) -> Self:
        """The same with these marks, if its class has a field for them."""
        if marks is self._marks or "_marks" not in getattr(self, "__dataclass_fields__", ()):
            return self
        return set_fields(copy.copy(self), _marks=marks)

    def _for_rows(self, y: Numbers, domain: checks.Domain = checks.FINITE) -> jax.Array:
        """Checked, and broadcast against the rows."""
        y = checks.checked("y", y, domain, checks.float_dtype(*jax.tree.leaves(self), y))
        event = self.event_shape
        return jnp.broadcast_to(y, shape_with_targets(self.row_shape, y.shape, event) + event)

    # Absent at run time, so that a subclass may have any of them as a field, or not at all.
    if TYPE_CHECKING:

        def log_prob(self, y: Numbers) -> jax.Array: ...
        def sample(self, key: jax.Array, draws: int) -> jax.Array: ...
        def cdf(self, y: Numbers) -> jax.Array: ...
        def quantile(self, q: Numbers) -> jax.Array: ...
        def stretched(self, factor: jax.Array | float, centre: jax.Array) -> Predictive: ...
        @property
        def event_shape(self) -> Shape: ...
        @property
        def _takes_gaps(self) -> bool: ...
        @property
        def _marks(self) -> Marks | None: ...
        @property
        def mean(self) -> jax.Array: ...
        @property
        def variance(self) -> jax.Array: ...
        @property
        def log_probs(self) -> jax.Array: ...
        @property
        def probs(self) -> jax.Array: ...
        @property
        def entropy(self) -> jax.Array: ...
    else:
        event_shape = ()
        _takes_gaps = False  # whether `log_prob` integrates out the components that are NaN
        _marks = None

        def __getattr__(self, name: str) -> jax.Array:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # for the error that led here
            if name == "probs":
                return jnp.exp(self.log_probs)
            if name == "entropy":
                return entropy(self.probs, self.log_probs)
            raise MissingMethod.of(self, name)


def require_predictive(predictive: object) -> None:
    """Refuse anything else."""
    if not isinstance(predictive, Predictive):
        raise TypeError(
            "predictive must be an rj.Predictive, such as rj.Normal or rj.Categorical, "
            f"not {type(predictive).__name__}"
        )
    require_pytree(predictive)
    for name in ("mean", "variance", "log_probs"):
        if inspect.isfunction(getattr(type(predictive), name, None)):
            raise TypeError(f"{type(predictive).__name__}.{name} must be a field or a @property")
    if not isinstance(predictive.event_shape, tuple) or checks.is_traced(predictive.event_shape):
        raise TypeError(
            f"{type(predictive).__name__}.event_shape must be a tuple: a @property, or a field "
            "that is marked rj.static()"
        )


def require_numbers(predictive: Predictive) -> None:
    """Refuse vector rows."""
    if predictive.event_shape:
        raise InputError(
            f"this needs one number in each row, but these rows have shape {predictive.event_shape}"
            ". Vector rows have nll, rmse, energy_score and coverage, and conformal regions"
        )


def checked_predictive(predictive: Predictive) -> Predictive:
    """A predictive whose arrays all have its leading axes and rows, as mapping over those needs."""
    require_predictive(predictive)
    if type(predictive).take_rows is not Predictive.take_rows:
        return predictive  # its arrays are its own affair
    rows, shapes = predictive.row_shape, {jnp.shape(x) for x in jax.tree.leaves(predictive)}
    if not rows and any(shapes) and not predictive.class_count:
        raise InputError(f"{type(predictive).__name__}.log_prob must give a value for each row")
    if shapes == {(), rows} and not predictive.class_count and not predictive.event_shape:
        # Only beside arrays with no axes of their own is a number sure to broadcast as before.
        return map_leaves(lambda leaf: jnp.broadcast_to(leaf, rows), predictive)
    for shape in shapes:
        if shape[: len(rows)] != rows and (shape or len(rows) > 1):
            raise InputError(
                f"the rows of this {type(predictive).__name__} have shape {rows}, but one of its "
                f"arrays has shape {shape}. Broadcast it to the rows, before any vmap"
            )
    return predictive


def entropy(probs: jax.Array, log_probs: jax.Array) -> jax.Array:
    """-sum(p log p) along the last axis, with 0 log 0 = 0."""
    return -sum_of(probs * jnp.where(probs == 0, 0, log_probs), axis=-1)


def non_negative(x: jax.Array) -> jax.Array:
    """max(x, 0). On a CPU, `jnp.maximum` and `jnp.minimum` lose NaN beside a large sum."""
    return jnp.where(x < 0, 0, x)


def dtype_of(predictive: Predictive) -> DType:
    """The floating type of its arrays."""
    return checks.float_dtype(*jax.tree.leaves(predictive))


def _examples(predictive: Predictive) -> tuple[jax.Array | None, jax.Array | None]:
    """Its `log_probs`, or failing those some result with an entry for each row."""
    if hasattr(predictive, "log_probs"):
        return predictive.log_probs, None
    if hasattr(predictive, "mean") and not hasattr(predictive, "log_prob"):
        return None, predictive.mean.sum(event_axes(predictive.event_shape))
    with jax.numpy_rank_promotion("allow"):
        return None, predictive.log_prob(jnp.zeros(predictive.event_shape, dtype_of(predictive)))


def _one_draw(predictive: Predictive) -> jax.Array:
    with jax.numpy_rank_promotion("allow"):
        return predictive.sample(jax.random.key(0), 1)
