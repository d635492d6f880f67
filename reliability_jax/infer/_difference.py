"""Which of two models predicts left-out rows better."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import jit
from reliability_jax.fit import Info
from reliability_jax.infer._loo import Loo


@pytree
class ElpdDifference(Info):
    """The result of `elpd_difference`. It has the problems of both `loo` results.

    Attributes:
        difference: The first model's elpd less the second's. Above 0, the first predicts better.
        standard_error: sqrt(rows * variance of `pointwise`), over the rows that count.
        pointwise: The difference in each row, `(..., rows)`, and 0 in a row that does not count.
    """

    difference: jax.Array
    standard_error: jax.Array
    pointwise: jax.Array

    remedies: ClassVar = {
        **Loo.remedies,
        "different_rows": (
            "The two results count different rows, so they cannot be paired. Give both models the "
            "same rows and the same mask."
        ),
        "different_data": (
            "One model's score covers data that the other's does not, such as an input that it "
            "imputes. Name the outcome alone, with rj.log_joint(..., likelihood=)."
        ),
    }


def elpd_difference(first: Loo, second: Loo) -> ElpdDifference:
    """The difference of two models' leave-one-out scores, and its standard error, paired by row.

    A row that is hard for one model tends to be hard for the other, so this error is far smaller
    than that of either elpd. Both must score the same data, in the same order and units: only the
    number of rows, the masks and the names of the observed arguments can be checked. With few rows,
    or a difference below about 4, the error is itself unsure. Vehtari, Gelman and Gabry (2017),
    arXiv:1507.04544.

    Args:
        first, second: Results of `loo`. Their leading axes broadcast, so a batch of models can be
            held against one.

    Example:
        >>> key, y = jax.random.key(0), jnp.linspace(-2.0, 2.0, 20)
        >>> fits = [rj.gp.condition(rj.gp.Constant(), y[:, None], y, noise_std=s) for s in (1, 3)]
        >>> found = rj.infer.elpd_difference(*(rj.infer.loo(key, f, (y[:, None], y)) for f in fits))
        >>> print(f"{found.difference:.0f} +- {found.standard_error:.0f}")
        8 +- 3
    """
    for name, result in (("first", first), ("second", second)):
        if not isinstance(result, Loo):
            raise TypeError(f"{name} must come from rj.infer.loo, not be a {type(result).__name__}")
    rows = first.pointwise.shape[-1], second.pointwise.shape[-1]
    if rows[0] != rows[1]:
        raise InputError(f"both models must score the same rows, but have {rows[0]} and {rows[1]}")
    checks.broadcast_shape(first=first.elpd.shape, second=second.elpd.shape)
    found = _paired(first, second)
    unpaired = found.problems["different_rows"]
    if not checks.is_traced(unpaired) and unpaired.any():
        raise InputError("first and second count different rows: give both models the same mask")
    return found


def _counted(result: Loo) -> jax.Array:
    # A result that was saved without its mask has exactly 0 in the rows that it hid.
    return result.pointwise != 0 if result.counted is None else result.counted


def _scores_more(first: Loo, second: Loo) -> bool:
    """Whether it has a site for the second's data, and another for other data."""
    others = {name for names in second.scored for name in names}
    return {others.isdisjoint(names) for names in first.scored if names} == {True, False}


@jit
def _paired(first: Loo, second: Loo) -> ElpdDifference:
    own, other, counted, also_counted = jnp.broadcast_arrays(
        first.pointwise, second.pointwise, _counted(first), _counted(second)
    )
    paired = (counted == also_counted).all(axis=-1)
    pointwise = jnp.where(paired[..., None], own - other, jnp.nan)
    variance = counted.sum(axis=-1, dtype=pointwise.dtype) * pointwise.var(axis=-1, where=counted)
    unlike = _scores_more(first, second) or _scores_more(second, first)
    problems = {"different_rows": ~paired, "different_data": jnp.full(paired.shape, unlike)}
    for name, failed in (*first.problems.items(), *second.problems.items()):
        problems[name] = jnp.broadcast_to(failed, paired.shape) | problems.get(name, False)
    return ElpdDifference.judged(
        problems,
        difference=pointwise.sum(axis=-1),
        standard_error=jnp.sqrt(variance),
        pointwise=pointwise,
    )
