"""Split conformal prediction."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape, as_array
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.regions import Intervals, Sets
from reliability_jax._numerics.typed import jit, vmap
from reliability_jax.conformal._named import chosen, key_for
from reliability_jax.conformal._scores import (
    Score,
    class_scores,
    region,
    sets_within,
    target_scores,
)
from reliability_jax.conformal._threshold import (
    ScoreTable,
    are_ratios,
    checked_test_weights,
    exact_rank,
    select,
)
from reliability_jax.fit import Fit
from reliability_jax.predictive import (
    Predictive,
    Takes,
    checked_predictive,
    checked_targets,
    may_hide_rows,
)

_MOST_GROUPS = 2**31 - 1
# Targets, weights and groups; and groups with which of them were valid.
_Rows: TypeAlias = tuple[jax.Array, jax.Array, jax.Array | None]
_Groups: TypeAlias = tuple[jax.Array, jax.Array]

INVALID_ROWS = {
    "not_fitted": (
        "A score was not a number. Check the predictions, targets, weights and alpha for invalid "
        "values; outside jit, those are refused by name."
    )
}


@pytree
class Conformal(Fit):
    """What `split` returns. Its leading axes from `vmap` broadcast against a predictive's.

    Attributes:
        ok: False if an input was invalid. Too few rows are no failure: the regions are then whole.
    """

    ok: jax.Array
    _score: Score
    _alpha: jax.Array
    # A threshold for each tail; or a table for each, if thresholds vary or rows were masked.
    _limits: jax.Array | ScoreTable
    _classes: int = static()
    _tails: int = static()
    _by_class: bool = static()
    _grouped: bool = static()
    _weighted: bool = static()
    _randomised: bool = static()
    _event_shape: Shape = static(default=())
    _class_ratios: jax.Array | None = None

    remedies = INVALID_ROWS

    @property
    def threshold(self) -> jax.Array:
        """The highest score that is let in; `(..., 2)` for two tails, `(..., classes)` by class.

        With `class_ratios` it is by class too. With sharp logits it can round to 1. The sets come
        from the figure before that rounding.
        """
        if self._grouped or self._weighted:
            raise AttributeError("with weights or groups, each test row has its own threshold")
        unit, group = jnp.ones(1, self._alpha.dtype), jnp.zeros(1, jnp.int32)
        limits = map_leading(lambda fit: fit._thresholds(unit, group), [self], [self.ok.shape])
        flat: jax.Array = limits.reshape(*self.ok.shape, -1)
        flat = flat + self._score.offset if self._classes else flat
        return flat if flat.shape[-1] > 1 else flat[..., 0]

    def __call__(
        self,
        predictive: Predictive,
        *,
        weights: Numbers | None = None,
        groups: Numbers | None = None,
        key: jax.Array | None = None,
    ) -> Intervals | Sets:
        """The regions of new rows. Give the keywords that `split` had, bar a mask."""
        predictive = of_same_kind(predictive, self._classes, self._event_shape)
        if self._grouped != (groups is not None):
            raise InputError("give groups= for both the calibration and the test rows, or neither")
        key = key_for(self._score, predictive, key)
        if self._randomised != (key is not None):
            raise InputError(
                "these sets were calibrated with a key, so they need one too"
                if self._randomised
                else "these sets were calibrated with no key, so they can use none"
            )
        rows = predictive.row_shape
        test = checked_test_weights("weights", weights, self._weighted, self._alpha.dtype)
        labels, valid = _checked_groups(0 if groups is None else groups, self._classes)
        for name, value in (("weights", test), ("groups", labels)):
            if value.ndim and value.shape[-1:] != rows[-1:]:
                raise InputError(f"{name} has shape {value.shape}, but the rows have shape {rows}")
        test, labels, valid = map(jnp.atleast_1d, (test, labels, valid))
        return _regions(self, predictive, test, (labels, valid), key)

    def _thresholds(self, weights: jax.Array, groups: jax.Array) -> jax.Array:
        """`(tails, rows, classes)`, where the last two may be 1."""
        if not isinstance(self._limits, ScoreTable):
            return self._limits[:, None, None]
        cells, alpha = groups[:, None], self._alpha / self._tails
        if self._by_class:
            cells = cells * self._classes + jnp.arange(self._classes, dtype=cells.dtype)[None]
        weights = weights[:, None]
        if self._class_ratios is not None:
            weights = weights * self._class_ratios[None]
        of_tails = vmap(ScoreTable.thresholds, (0, None, None, None))
        return of_tails(self._limits, alpha, weights, cells)


def split(
    predictive: Predictive,
    y: Numbers,
    *,
    alpha: Numbers,
    score: str | Score | None = None,
    weights: Numbers | None = None,
    groups: Numbers | None = None,
    by_class: bool = False,
    symmetric: bool = True,
    key: jax.Array | None = None,
    penalty: Numbers = 0.01,
    free_ranks: int = 5,
    class_ratios: Numbers | None = None,
) -> Conformal:
    """Calibrate regions {y: score(y) <= `threshold` of the calibration rows' scores}.

    Real targets get `Intervals`, and classes `Sets`. Vector rows get `Boxes`, which hold all the
    components at once: a row's score is the largest of its components'.

    Gradients of interval ends are those of the one row whose score is the threshold.

    Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018), arXiv:1604.04173. With weights:
    Tibshirani, Barber, Candès and Ramdas (2019), arXiv:1904.06019. "quantile": Romano, Patterson
    and Candès (2019), arXiv:1905.03222. "lac": Sadinle, Lei and Wasserman (2019), arXiv:1609.00451.
    "aps": Romano, Sesia and Candès (2020), arXiv:2006.02544. "raps": Angelopoulos, Bates, Malik
    and Jordan (2021), arXiv:2009.14193. With class ratios: Podkopaev and Ramdas (2021),
    arXiv:2103.03323.

    Args:
        predictive, y: Held-out predictions and their targets, `(..., rows)`.
        alpha: The miscoverage, a scalar.
        score: For real targets: "absolute", |y - mean|, the default; "normalised", that over the
            standard deviation; or "quantile" (CQR), the distance outside the central 1 - alpha
            interval. For vector rows, also "mahalanobis", which gives `Ellipsoids` shaped by the
            covariance of the draws. For classes: "lac", 1 - p_y, the default; "aps", the mass of
            the likelier classes; or "raps", that plus `penalty` for each rank past `free_ranks`.
            Or a `Score` of your own.
        weights: Density ratios p_test(x) / p_calibration(x) under shift; or a boolean mask.
        groups: A whole number from 0 for each row. Coverage then holds within each group.
        by_class: Make coverage hold within each true class.
        symmetric: If false, each end of an interval is calibrated apart, to miss alpha / 2.
        key: Adds a uniform share of p_y to "aps" and "raps", which makes their coverage exact.
            Without it their sets always hold the likeliest class.
        penalty, free_ranks: For "raps". So that one call serves a loop over the names, the other
            named scores accept these and `key`, and have no use for them.
        class_ratios: p_test(y) / p_calibration(y) under label shift, `(..., classes)`, up to a
            constant. A row weighs its label's ratio, and each class is tried with its own as the
            test weight. It goes with a mask or `groups`, but not with other weights or `by_class`.

    Example:
        >>> conformal = rj.conformal.split(rj.Normal(jnp.zeros(9), 1), jnp.arange(9.0), alpha=0.2)
        >>> intervals = conformal(rj.Normal([10.0], 1))
        >>> intervals.lower, intervals.upper
        (Array([3.], dtype=float32), Array([17.], dtype=float32))
    """
    predictive = checked_predictive(predictive)
    score, level = chosen(predictive, score, alpha, penalty, free_ranks)
    classes, key = predictive.class_count, key_for(score, predictive, key)
    if classes and not symmetric:
        raise InputError("symmetric=False is for intervals, not for sets")
    if by_class and not classes:
        raise InputError("by_class needs predictions of classes; for real targets, give groups=")
    y, masses = checked_targets(predictive, y, weights, empty=True, takes=Takes.VECTORS)
    ratios = None
    if class_ratios is not None:
        ratios = _checked_ratios(class_ratios, classes, weights, by_class, masses.dtype)
    cells, event = None, predictive.event_shape
    if groups is not None:
        cells, valid = _checked_groups(groups, classes, strict=False)
        if cells.shape[-1:] != (rows := masses.shape)[-1:]:
            raise InputError(f"groups has shape {cells.shape}, but the rows have shape {rows}")
        with jax.ensure_compile_time_eval():
            cells, valid, masses = jnp.broadcast_arrays(cells, valid, masses)
            y = jnp.broadcast_to(y, masses.shape + event)
            wrong = ~valid & (masses != 0)
            if not checks.is_traced(wrong) and wrong.any():
                _checked_groups(groups, classes)
        masses = jnp.where(wrong, jnp.nan, masses)
    if by_class:
        cells = y if cells is None else cells * classes + y
    tails = 1 if symmetric else 2
    form = _Form(classes, tails, bool(by_class), groups is not None, are_ratios(weights))
    plain = weights is None and cells is None and ratios is None and not may_hide_rows(predictive)
    rank = exact_rank(alpha, masses.shape[-1], tails) if plain else None
    return _fit(score, level, predictive, (y, masses, cells), ratios, key, rank, plain, form)


def at_threshold(
    predictive: Predictive,
    threshold: Numbers,
    *,
    alpha: Numbers,
    score: str | Score | None = None,
    penalty: Numbers = 0.01,
    free_ranks: int = 5,
) -> Intervals | Sets:
    """The regions for a `Conformal.threshold` that was kept: a scalar, or one for each class.

    The options are `split`'s.

    Example:
        >>> rj.conformal.at_threshold(rj.Normal([10.0], 1), 7.0, alpha=0.2).upper
        Array([17.], dtype=float32)
    """
    predictive = checked_predictive(predictive)
    score, level = chosen(predictive, score, alpha, penalty, free_ranks)
    if predictive.class_count and np.shape(threshold) == (predictive.class_count,):
        limit = checks.checked("threshold", threshold, checks.NOT_NAN, level.dtype)[None]
    else:
        limit = checks.checked_scalar("threshold", threshold, checks.NOT_NAN, level.dtype)
    return _at_threshold(score, predictive, limit)


def of_same_kind(predictive: Predictive, classes: int, event: Shape) -> Predictive:
    """Checked, and refused unless it predicts what the calibration rows did."""
    predictive = checked_predictive(predictive)
    if predictive.class_count != classes:
        kinds = [f"{k} classes" if k else "real numbers" for k in (classes, predictive.class_count)]
        raise InputError(f"it was calibrated on {kinds[0]}, but these predict {kinds[1]}")
    if predictive.event_shape != event:
        raise InputError(
            f"it was calibrated on rows of shape {event}, but these have {predictive.event_shape}"
        )
    return predictive


def _keys_for(key: jax.Array | None, *leads: Shape) -> tuple[jax.Array | None, Shape]:
    """A key for each set of rows, and their leading axes."""
    shape = () if key is None else jnp.broadcast_shapes(*leads)
    return jax.random.split(key, shape) if key is not None and shape else key, shape


def _checked_groups(groups: Numbers, classes: int, strict: bool = True) -> _Groups:
    """Numbers that are safe to use, and which were valid. If `strict`, concrete ones must be."""
    most = _MOST_GROUPS // max(classes, 1) - 1
    domain = checks.Domain(
        f"whole numbers from 0 to {most:,}", lambda x: (x >= 0) & (x <= most) & (x % 1 == 0)
    )
    if checks.is_traced(groups):
        groups = jnp.asarray(groups, jnp.promote_types(jnp.asarray(groups).dtype, jnp.int32))
        valid = domain.contains(groups)
        return jnp.where(valid, groups, 0).astype(jnp.int32), valid
    with jax.ensure_compile_time_eval():
        as_array(groups)
        # On the host, where neighbouring numbers do not round to one.
        groups = np.asarray(groups, float)
        if strict:
            checks.require("groups", groups, domain)
        valid = domain.contains(groups)
        return jnp.asarray(np.where(valid, groups, 0), jnp.int32), jnp.asarray(valid)


def _checked_ratios(
    given: Numbers, classes: int, weights: Numbers | None, by_class: bool, dtype: checks.DType
) -> jax.Array:
    """`class_ratios`, refused beside the options that it makes no sense with."""
    if not classes:
        raise InputError("class_ratios needs predictions of classes")
    if by_class:
        raise InputError("by_class already covers under any label shift: leave out class_ratios")
    if are_ratios(weights):
        raise InputError(
            "class_ratios is for label shift, and numeric weights are for covariate shift: give "
            "one of them. Beside class_ratios, weights can only be a boolean mask"
        )
    ratios = checks.checked("class_ratios", given, checks.NON_NEGATIVE, dtype)
    if ratios.shape[-1:] != (classes,):
        raise InputError(f"class_ratios has shape {ratios.shape}, but there are {classes} classes")
    if not checks.is_traced(ratios) and not np.any(ratios, axis=-1).all():
        raise InputError("class_ratios must not all be 0")
    return ratios


class _Form(NamedTuple):
    classes: int
    tails: int
    by_class: bool
    grouped: bool
    weighted: bool


@jit(static_argnames=("plain", "form"))
@guarded
def _fit(
    score: Score,
    alpha: jax.Array,
    predictive: Predictive,
    rows: _Rows,
    ratios: jax.Array | None,
    key: jax.Array | None,
    rank: int | None,
    plain: bool,
    form: _Form,
) -> Conformal:
    def one(
        predictive: Predictive, rows: _Rows, ratios: jax.Array | None, key: jax.Array | None
    ) -> Conformal:
        y, weights, cells = rows
        if ratios is not None:
            weights = jnp.where(ratios.sum() > 0, weights * ratios[y], jnp.nan)
        scores = spoiled_by(target_scores(score, predictive, y, key, form.tails), weights[None])
        ok = ~(jnp.isnan(scores) & (weights[None] != 0)).any() & ~jnp.isnan(alpha)
        limits: jax.Array | ScoreTable
        if plain:
            limits = jax.vmap(partial(select, alpha=alpha / form.tails, rank=rank))(scores)
        else:
            limits = jax.vmap(partial(ScoreTable.of, weights=weights, groups=cells))(scores)
        randomised, event = key is not None, predictive.event_shape
        return Conformal(ok, score, alpha, limits, *form, randomised, event, ratios)

    lead = rows[1].shape[:-1]
    keys, key_lead = _keys_for(key, lead)
    leads = predictive.row_shape[:-1], lead, () if ratios is None else ratios.shape[:-1], key_lead
    return map_leading(one, (predictive, rows, ratios, keys), leads)


@jit
@guarded
def _regions(
    fits: Conformal,
    predictive: Predictive,
    weights: jax.Array,
    groups: _Groups,
    key: jax.Array | None,
) -> Intervals | Sets:
    def one(
        fit: Conformal, predictive: Predictive, weights: jax.Array, groups: _Groups, key: jax.Array
    ) -> Intervals | Sets:
        labels, valid = groups
        limits = fit._thresholds(jnp.where(valid, weights, jnp.nan), labels)
        return region(fit._score, predictive, limits, key)

    leads = fits.ok.shape, predictive.row_shape[:-1], weights.shape[:-1], groups[0].shape[:-1]
    keys, key_lead = _keys_for(key, *leads)
    return map_leading(one, (fits, predictive, weights, groups, keys), (*leads, key_lead))


@jit
@guarded
def _at_threshold(score: Score, predictive: Predictive, limit: jax.Array) -> Intervals | Sets:
    def one(predictive: Predictive) -> Intervals | Sets:
        if predictive.class_count:  # the scores are rounded as the threshold was
            return sets_within(class_scores(score, predictive, None) + score.offset, limit)
        return region(score, predictive, limit.reshape(1, 1, 1), None)

    return map_leading(one, [predictive], [predictive.row_shape[:-1]])
