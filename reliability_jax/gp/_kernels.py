"""Covariance functions. Every hyperparameter is a positive leaf, so all of them can be traced."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError, MissingMethod
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.linalg import guarded, matmul
from reliability_jax._numerics.pytree import pytree, register_checked, require_pytree, set_fields
from reliability_jax._numerics.typed import jit, map_leaves

_UNROLLED = 16


class Kernel:
    """Call it for a covariance matrix. Kernels add and multiply, and take the inputs' dtype.

    For your own, subclass it as an `rj.pytree` with a method `matrix`. Its leaves are the
    hyperparameters, which `by_evidence` scales by positive factors. The built-in ones are from
    Rasmussen and Williams (2006), doi:10.7551/mitpress/3206.001.0001, chapter 4.

    Example:
        >>> kernel = rj.gp.RBF(length_scale=2.0) + rj.gp.Linear(amplitude=0.5)
        >>> kernel([0.0, 2.0])
        Array([[1.    , 0.6065],
               [0.6065, 2.    ]], dtype=float32)
    """

    def __call__(self, X: Numbers, other: Numbers | None = None) -> jax.Array:
        """k(X[i], other[j]), of shape `(rows, other rows)`. By default `other` is `X`."""
        dtype = checks.float_dtype(X, other)
        first = checked_inputs("X", X, dtype)
        second = first if other is None else checked_inputs("other", other, dtype, first)
        return checked_matrix(cast(self, dtype), first, second)

    def __add__(self, other: Kernel) -> Sum:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Product:
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def matrix(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """k(a[i], b[j]), for checked inputs of shape `(rows, features)`."""
        raise MissingMethod.of(self, "matrix")

    def _set(self, **values: Numbers) -> None:
        for name, value in values.items():
            array = checks.checked(name, value, checks.POSITIVE, checks.float_dtype(value))
            if array.ndim > (name in ("length_scale", "period")):
                raise InputError(f"{name} has shape {array.shape}; use jax.vmap for many values")
            set_fields(self, **{name: array})


@dataclass(frozen=True, init=False, eq=False)
class _Stationary(Kernel):
    length_scale: jax.Array
    amplitude: jax.Array

    def __init__(self, length_scale: Numbers = 1.0, *, amplitude: Numbers = 1.0) -> None:
        self._set(length_scale=length_scale, amplitude=amplitude)

    def matrix(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """A function of the scaled distance."""
        if self.length_scale.ndim:
            square = _over_features(lambda gap, w: w * gap**2, a, b, self.length_scale**-2)
        else:
            square = _over_features(jnp.square, a, b) / self.length_scale**2
        return self.amplitude**2 * self._profile(square)

    def _profile(self, square: jax.Array) -> jax.Array:
        raise NotImplementedError


@register_checked
class RBF(_Stationary):
    """amplitude^2 exp(-r^2 / 2), where r = |(x - x') / length_scale|.

    `length_scale` is a scalar, or has an entry for each feature. So it is for the kernels below.
    """

    def _profile(self, square: jax.Array) -> jax.Array:
        return jnp.exp(-square / 2)


@register_checked
class Matern12(_Stationary):
    """amplitude^2 exp(-r), with r as in `RBF`. Its draws are as rough as a random walk."""

    def _profile(self, square: jax.Array) -> jax.Array:
        return jnp.exp(-safe_sqrt(square))


@register_checked
class Matern32(_Stationary):
    """amplitude^2 (1 + s) exp(-s), for s = sqrt(3) r. Its draws have one derivative."""

    def _profile(self, square: jax.Array) -> jax.Array:
        s = safe_sqrt(3 * square)
        return (1 + s) * jnp.exp(-s)


@register_checked
class Matern52(_Stationary):
    """amplitude^2 (1 + s + s^2 / 3) exp(-s), for s = sqrt(5) r. Its draws have two derivatives."""

    def _profile(self, square: jax.Array) -> jax.Array:
        s = safe_sqrt(5 * square)
        return (1 + s + s**2 / 3) * jnp.exp(-s)


@pytree
class RationalQuadratic(_Stationary):
    """amplitude^2 (1 + r^2 / (2 shape))^-shape: a mixture of `RBF`s, and one as shape grows."""

    shape: jax.Array

    def __init__(
        self, length_scale: Numbers = 1.0, *, shape: Numbers = 1.0, amplitude: Numbers = 1.0
    ) -> None:
        self._set(length_scale=length_scale, shape=shape, amplitude=amplitude)

    def _profile(self, square: jax.Array) -> jax.Array:
        return jnp.exp(-self.shape * jnp.log1p(square / (2 * self.shape)))


@pytree
class Periodic(Kernel):
    """amplitude^2 exp(-2 sum_j sin^2(pi (x_j - x'_j) / period_j) / length_scale_j^2).

    The sum is over features: the sine of a Euclidean distance would be no covariance.
    """

    length_scale: jax.Array
    period: jax.Array
    amplitude: jax.Array

    def __init__(
        self, length_scale: Numbers = 1.0, *, period: Numbers = 1.0, amplitude: Numbers = 1.0
    ) -> None:
        self._set(length_scale=length_scale, period=period, amplitude=amplitude)

    def matrix(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The formula above."""

        def term(gap: jax.Array, length: jax.Array, period: jax.Array) -> jax.Array:
            return (jnp.sin(jnp.pi * gap / period) / length) ** 2

        total = _over_features(term, a, b, self.length_scale, self.period)
        return self.amplitude**2 * jnp.exp(-2 * total)


@pytree
class Linear(Kernel):
    """amplitude^2 x . x': Bayesian linear regression with `prior_std=amplitude`.

    For an intercept, add a `Constant`.
    """

    amplitude: jax.Array

    def __init__(self, *, amplitude: Numbers = 1.0) -> None:
        self._set(amplitude=amplitude)

    def matrix(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The formula above."""
        return self.amplitude**2 * matmul(a, b.T)


@pytree
class Constant(Kernel):
    """amplitude^2: an unknown offset."""

    amplitude: jax.Array

    def __init__(self, *, amplitude: Numbers = 1.0) -> None:
        self._set(amplitude=amplitude)

    def matrix(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The formula above."""
        return jnp.full((len(a), len(b)), self.amplitude**2)


@pytree
class Sum(Kernel):
    """`left + right`."""

    left: Kernel
    right: Kernel

    def matrix(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """Entry by entry."""
        return checked_matrix(self.left, a, b) + checked_matrix(self.right, a, b)


@pytree
class Product(Kernel):
    """`left * right`."""

    left: Kernel
    right: Kernel

    def matrix(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """Entry by entry."""
        return checked_matrix(self.left, a, b) * checked_matrix(self.right, a, b)


def checked_inputs(
    name: str, X: Numbers, dtype: checks.DType, like: jax.Array | None = None
) -> jax.Array:
    """`(rows, features)`, with as many features as `like`."""
    inputs = checks.checked(name, X, checks.FINITE, dtype)
    if inputs.ndim not in (1, 2) or not inputs.size:
        raise InputError(f"{name} must have shape (rows, features) or (rows,), not {inputs.shape}")
    columns = inputs.reshape(len(inputs), -1)
    if like is not None and columns.shape[1] != like.shape[-1]:
        raise InputError(
            f"{name} must have {like.shape[-1]} features, but has shape {inputs.shape}"
        )
    return columns


def cast(kernel: Kernel, dtype: checks.DType) -> Kernel:
    """In this dtype."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be one such as rj.gp.RBF(), not {kernel!r}")
    require_pytree(kernel)
    return map_leaves(lambda leaf: jnp.asarray(leaf, dtype), kernel)


@jit(inline=True)
@guarded
def checked_matrix(kernel: Kernel, a: jax.Array, b: jax.Array) -> jax.Array:
    """`kernel.matrix`. One of another shape would broadcast unseen."""
    matrix, wanted = kernel.matrix(a, b), (len(a), len(b))
    if matrix.shape != wanted:
        name = type(kernel).__name__
        raise InputError(f"{name}.matrix must give shape {wanted}, not {matrix.shape}")
    return matrix.astype(a.dtype)


def variances(kernel: Kernel, X: jax.Array) -> jax.Array:
    """The matrix's diagonal."""
    return jax.vmap(lambda row: checked_matrix(kernel, row[None], row[None])[0, 0])(X)


def _over_features(
    term: Callable[..., jax.Array], a: jax.Array, b: jax.Array, *scales: jax.Array
) -> jax.Array:
    """The sum of `term(differences, *scales)`. Expanding a square would cancel far from 0."""
    features = a.shape[1]
    if any(scale.shape not in ((), (features,)) for scale in scales):
        shapes = [scale.shape for scale in scales]
        raise InputError(f"the kernel's scales have shapes {shapes}, for {features} features")

    @jax.checkpoint
    def one(first: jax.Array, second: jax.Array, *own: jax.Array) -> jax.Array:
        return term(first[:, None] - second[None, :], *own)

    columns = a.T, b.T, *(jnp.broadcast_to(scale, (features,)) for scale in scales)
    zero = jnp.zeros((len(a), len(b)), a.dtype)
    return lax.scan(lambda total, x: (total + one(*x), None), zero, columns, unroll=_UNROLLED)[0]
