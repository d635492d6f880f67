"""The Laplace approximation around trained weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple, TypeVar, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.memory import for_device
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.roots import positive_root
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.bnn._curvature import Curvature, gauss_newton
from reliability_jax.bnn._data import Data, compiled_closure, is_compiling
from reliability_jax.bnn._held_out import best_prior_std
from reliability_jax.bnn._inputs import Inputs, take
from reliability_jax.bnn._kronecker import Blocks, kronecker
from reliability_jax.bnn._laplace_fit import Laplace
from reliability_jax.bnn._last_layer import LastLayer, find_last_layer
from reliability_jax.bnn._likelihoods import Likelihood, class_count
from reliability_jax.bnn._loops import fit_point
from reliability_jax.bnn._low_rank import LowRank, low_rank
from reliability_jax.bnn._network import Network, outputs
from reliability_jax.bnn._problem import Problem, Training, Weights, checked_problem, compiled
from reliability_jax.bnn._training import TrainingInfo, without_derivative

T = TypeVar("T")

_FULL_BY_DEFAULT, _FULL_AT_MOST, _RANK = 2000, 20_000, 100
_MOST_LEFT_OUT = 0.2
_HARMLESS = 0.05  # nats a row, by which the posterior may predict worse than its centre
_CHECKED_ROWS = 64
_CHUNK = 4096  # rows, for sums whose terms bound their own memory


@pytree
class LaplaceInfo(TrainingInfo):
    """The report of `laplace`.

    Attributes:
        excess_nll: By how much the fit's NLL exceeds that of the trained weights alone: on the
            validation rows, or else on some training rows. None where it was not measured.
        left_out: For "low_rank", an estimated bound on the share of the epistemic variance at the
            training rows that comes only of too low a rank. Above 0.2, `ok` is false.
    """

    excess_nll: jax.Array | None = None
    left_out: jax.Array | None = None

    remedies: ClassVar = Laplace.remedies


class _Plan(NamedTuple):
    """The options that shape the program. With no `hint` of a last layer, it is of all weights."""

    form: str | None
    rank: int
    tuning: str | None
    linearised: bool
    hint: str | None


def laplace(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    subset: str = "last_layer",
    curvature: str | None = None,
    rank: int | None = None,
    tune_prior: bool | str = True,
    linearised: bool = True,
    last_layer: str | None = None,
    **training: Unpack[Training],
) -> tuple[Laplace, LaplaceInfo]:
    """N(w, (G + I / prior_std^2)^-1), for trained weights w and their Gauss-Newton matrix G.

    Given `params`, it trains only if `epochs` is given, and takes the likeliest noise for them.
    Without training, the evidence and predictions have first derivatives in every argument; but
    with "low_rank" or a prior from validation rows, asking for one raises.
    MacKay (1992), doi:10.1162/neco.1992.4.3.448; Immer, Korzepa and Bauer (2021), arXiv:2008.08400;
    Daxberger, Kristiadi, Immer, Eschenhagen, Bauer and Hennig (2021), arXiv:2106.14806.

    Args:
        key, network, likelihood, x, y, training: As in `single`.
        subset: "last_layer", which must be linear, or "all" weights.
        curvature: "full", "kronecker", "diagonal", or for all weights "low_rank". By default, full
            for up to 2,000 weights (it takes 20,000 at most), and else "kronecker" for the last
            layer and "diagonal" for all. With "kronecker", each dense or convolutional layer has a
            block, and other weights are diagonal: `fitted.blocks` says which.
        rank: For "low_rank"; by default 100. It holds a few times `rank` copies of the weights.
        tune_prior: Once the weights are trained, choose `prior_std` by the evidence (True), or by
            the NLL on `validation=` ("validation"). One that you give is then for the training
            alone. If the evidence's choice predicts clearly worse than w alone, `ok` is false.
        linearised: Predict with the network's tangent, the model for which G is the Hessian. A
            normal likelihood then gives one exact normal, with the noise at w. Otherwise drawn
            weights go through the network itself, which often predicts far worse.
        last_layer: Part of the path of its matrix in `params`, if that is not found by itself.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> fitted, info = rj.bnn.laplace(key, rj.bnn.mlp(1), rj.bnn.Gaussian(0.1), x, x**2)
        >>> near, far = rj.uncertainty(fitted.predict(key, [0.0, 5.0])).epistemic
        >>> print(far > 100 * near)
        True
    """
    checks.check_choice("subset", subset, ("last_layer", "all"))
    forms = "full", "kronecker", "diagonal", *(["low_rank"] if subset == "all" else [])
    checks.check_choice(f"for the subset {subset!r}, curvature", curvature, (None, *forms))
    if subset == "all" and last_layer is not None:
        raise InputError("last_layer is for subset='last_layer'")
    if rank is not None and curvature != "low_rank":
        raise InputError("rank is for curvature='low_rank'")
    if isinstance(tune_prior, str):
        checks.check_choice("tune_prior", tune_prior, (True, False, "validation"))
    plan = _Plan(
        curvature,
        checks.checked_count("rank", _RANK if rank is None else rank),
        tune_prior if isinstance(tune_prior, str) else "evidence" if tune_prior else None,
        bool(linearised),
        None if subset == "all" else last_layer or "",
    )
    own = ("validation",) if plan.tuning else ()
    problem = checked_problem(network, likelihood, x, y, training, retrain=False, own=own)
    if plan.tuning and not problem.epochs and training.get("prior_std") is not None:
        raise InputError("with no training, prior_std is used only if tune_prior=False")
    if plan.tuning == "validation" and problem.validation is None:
        raise InputError("tune_prior='validation' needs validation=(x, y)")
    causes = {
        "training": problem.epochs,
        "a low rank": curvature == "low_rank",
        "a prior from validation rows": plan.tuning == "validation",
    }
    if cause := next(filter(causes.get, causes), None):
        return without_derivative(f"bnn.laplace with {cause}", _fit, key, problem, plan=plan)
    return _fit(key, problem, plan=plan)


@compiled(static_argnames="plan")
def _fit(key: jax.Array, problem: Problem, plan: _Plan) -> tuple[Laplace, LaplaceInfo]:
    trained = fit_point(jax.random.clone(key), problem)
    # Training may have needed the host where the rest does not.
    around = _around if is_compiling() else _compiled_around
    return around(key, problem.after_training(), *trained, plan=plan)


def _around(
    key: jax.Array,
    problem: Problem,
    weights: Weights,
    state: PyTree,
    trained: TrainingInfo,
    plan: _Plan,
) -> tuple[Laplace, LaplaceInfo]:
    # Training has split the key in two.
    subspace_key, draws_key = jax.random.split(jax.random.fold_in(key, 2))
    apply, params, row = problem.network.apply, weights.params, problem.row
    layer = None if plan.hint is None else find_last_layer(apply, params, state, row, plan.hint)
    flat = ravel_pytree(params if layer is None else layer.own)[0]
    curvature = _curvature(subspace_key, problem, weights, state, layer, plan, len(flat))
    values, square = curvature.values, jnp.sum(flat**2)

    own = jnp.zeros_like(square), curvature, layer and layer.places, plan.linearised
    fitted = Laplace._of(problem, trained.status, weights, state, *own)
    if plan.tuning == "evidence":
        fitted = replace(fitted, prior_std=_likeliest_prior_std(values, square))
    elif plan.tuning == "validation":
        fitted = replace(fitted, prior_std=_validated_prior_std(draws_key, problem, fitted))

    def log_likelihood(x: Inputs, y: jax.Array, shown: jax.Array) -> jax.Array:
        return -fitted._plain_losses(x, y).sum(where=shown)

    fit, precision = problem.data.sum(log_likelihood, for_device(_CHUNK)), fitted.prior_std**-2
    evidence = fit - (precision * square + jnp.log1p(values / precision).sum()) / 2

    diverged = trained.problems["diverged"] | ~jnp.isfinite(fit + square)
    info = LaplaceInfo(**vars(trained)).with_problems(
        diverged=diverged, bad_curvature=~diverged & ~jnp.isfinite(evidence)
    )
    if layer is not None:
        linear = _as_one_program(problem, layer.gives_the_outputs)(row)
        info = info.with_problems(not_linear=~diverged & ~linear)
    if isinstance(curvature, LowRank):
        share = curvature.left_out(fitted.prior_std)
        info = replace(info, left_out=share).with_problems(low_rank=share > _MOST_LEFT_OUT)
    info = _with_the_factors_checked(problem, fitted, info)
    if plan.tuning == "evidence":
        info = _with_the_prior_checked(draws_key, problem, fitted, info)
    return replace(fitted, ok=info.ok, problems=info.problems, log_evidence=evidence), info


_compiled_around = compiled(static_argnames="plan")(_around)


def _as_one_program(problem: Problem, fn: Callable[..., T]) -> Callable[..., T]:
    """Between passes over streamed rows, `fn` would otherwise run one operation at a time."""
    return compiled_closure(fn) if problem.needs_host else fn


def _curvature(
    key: jax.Array,
    problem: Problem,
    weights: Weights,
    state: PyTree,
    layer: LastLayer | None,
    plan: _Plan,
    size: int,
) -> Curvature | Blocks | LowRank:
    form = plan.form or (
        "full" if size <= _FULL_BY_DEFAULT else "kronecker" if layer else "diagonal"
    )
    if form == "full" and size > _FULL_AT_MOST:
        raise InputError(
            f"a full curvature takes {_FULL_AT_MOST:,} weights, not {size:,}: use 'kronecker'"
        )
    if form == "low_rank":
        return low_rank(key, problem, weights, state, plan.rank)
    if form == "kronecker" and layer is None:
        return kronecker(problem, weights, state)
    return gauss_newton(problem, weights, state, layer, form)


@jit
def _likeliest_prior_std(values: jax.Array, square: jax.Array) -> jax.Array:
    """MacKay's condition: the prior's pull equals the number of well-determined weights."""
    reach = jnp.asarray(1 / math.sqrt(jnp.finfo(square.dtype).tiny), square.dtype)
    precision = positive_root(lambda p: p * square - _determined(values, p), 1 / reach, reach)
    return precision**-0.5


def _determined(values: jax.Array, precision: jax.Array) -> jax.Array:
    return jnp.sum(values / (values + precision))


def _validated_prior_std(key: jax.Array, problem: Problem, fitted: Laplace) -> jax.Array:
    assert problem.validation is not None

    def loss(x: Inputs, y: jax.Array, shown: jax.Array, prior_std: jax.Array) -> jax.Array:
        return replace(fitted, prior_std=prior_std)._excess_losses(key, x, y).sum(where=shown)

    total = problem.validation.summer(loss, for_device(_CHUNK))
    return best_prior_std(total, problem.prior_std, problem.validation.repeat)


def _with_the_factors_checked(problem: Problem, fitted: Laplace, info: LaplaceInfo) -> LaplaceInfo:
    """Whether a small noise makes a Kronecker block so large that it rounds its flat directions."""
    curvature, x = fitted._curvature, problem.data.example[0]
    blocks = curvature.blocks if isinstance(curvature, Blocks) else [curvature]
    spectra = [own.values for own in blocks if isinstance(own, Curvature) and len(own.bases) == 2]
    if not spectra:
        return info
    out = jax.eval_shape(outputs, problem.network.apply, fitted.params, fitted.state, x)
    if class_count(problem.likelihood, out):
        return info
    eps, precision = jnp.finfo(spectra[0].dtype).eps, fitted.prior_std**-2
    rounded = jnp.array([eps * own.max() > own.min() + precision for own in spectra]).any()
    return info.with_problems(rounded_factors=info.ok & rounded)


def _with_the_prior_checked(
    key: jax.Array, problem: Problem, fitted: Laplace, info: LaplaceInfo
) -> LaplaceInfo:
    """Whether the posterior predicts worse than its centre, by more than chance explains."""

    def sums(x: Inputs, y: jax.Array, shown: jax.Array) -> jax.Array:
        excess = fitted._excess_losses(key, x, y)
        return jnp.stack([jnp.ones_like(excess), excess, excess**2]).sum(1, where=shown[None])

    allowed: jax.Array | float = _HARMLESS
    if problem.validation is not None:
        count, total, squares = problem.validation.sum(sums, for_device(_CHUNK))
    elif hasattr(problem.likelihood, "marginal"):
        # A normal's loss is the quadratic that Laplace takes it for: these rows can show no fault.
        return info
    else:
        x, y = problem.data.example
        picks = np.linspace(0, len(y) - 1, min(len(y), _CHECKED_ROWS), dtype=int)
        each = _as_one_program(problem, fitted._excess_losses)(key, *take((x, y), picks))
        count, total, squares = jnp.asarray(len(each), each.dtype), each.sum(), jnp.sum(each**2)
        # On its own rows, a sound posterior loses half a nat for each well-determined weight.
        allowed += _determined(fitted._curvature.values, fitted.prior_std**-2) / 2 / problem.rows
    excess = total / count
    error = safe_sqrt((squares / count - excess**2) / count)
    info = info.with_problems(wide_prior=info.ok & (excess - 2 * error > allowed))
    return replace(info, excess_nll=excess)
