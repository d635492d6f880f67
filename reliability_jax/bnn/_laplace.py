"""The Laplace approximation around trained weights."""

import math
from dataclasses import replace
from functools import partial
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import guarded, matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.roots import positive_root
from reliability_jax._numerics.typed import jit
from reliability_jax.bnn._curvature import Curvature, gauss_newton
from reliability_jax.bnn._fitted import Draw, Drawer, Fitted, Member
from reliability_jax.bnn._last_layer import LastLayer, Places, find_last_layer
from reliability_jax.bnn._likelihoods import Likelihood, marginal_of, marginal_outputs
from reliability_jax.bnn._network import Network, of_row, outputs
from reliability_jax.bnn._problem import Problem, Training, checked_problem
from reliability_jax.bnn._training import TrainingInfo, fit_point, without_derivative

_FULL_BY_DEFAULT, _FULL_AT_MOST = 2000, 20_000


@pytree
class Laplace(Fitted):
    """A Gaussian about `params`.

    Attributes:
        log_evidence: The approximate log p(y | x), with the weights outside the subset held fixed.
        linearised: Whether predictions use the network's tangent at `params`.
    """

    log_evidence: jax.Array
    _curvature: Curvature
    _places: Places | None = static()
    linearised: bool = static()

    @property
    def _layer(self) -> LastLayer | None:
        return (
            LastLayer(self._apply, self.params, self.state, self._places) if self._places else None
        )

    def _drawer(self, x: jax.Array) -> Drawer:
        (flat, unravel), layer, curvature = ravel_pytree(self.params), self._layer, self._curvature
        if layer is not None:
            (centre, features), moved = map_bounded(layer.run, x), layer.mover(x)

        def network(flat: jax.Array) -> jax.Array:
            return outputs(self._apply, unravel(flat), self.state, x)

        def draw(key: jax.Array, _: jax.Array) -> Draw:
            white = jax.random.normal(key, curvature.values.shape, curvature.values.dtype)
            # The symmetric root keeps a key's draw continuous, though eigenvectors may jump.
            move = curvature.rotate(curvature.times_root(self.prior_std, white), back=True)
            if layer is not None:
                params, out = moved(move), centre + matmul(features, move)
            elif self.linearised:
                params, out = unravel(flat + move), jnp.add(*jax.jvp(network, (flat,), (move,)))
            else:
                params, out = unravel(flat + move), network(flat + move)
            return Draw(self._weights._replace(params=params), out, -jnp.sum(white**2) / 2)

        return draw

    def _members(self, x: jax.Array, draws: int) -> tuple[Member, int]:
        like = jax.eval_shape(outputs, self._apply, self.params, self.state, x)
        count = marginal_outputs(self._likelihood, like)
        if not count or not self.linearised:
            return super()._members(x, draws)
        (flat, unravel), layer, curvature = ravel_pytree(self.params), self._layer, self._curvature

        def first_outputs(row: jax.Array) -> tuple[jax.Array, jax.Array]:
            """The outputs, and the covariance of the first `count`."""
            picks = jnp.eye(count, like.shape[1], dtype=like.dtype)
            if layer is None:
                out, pull = jax.vjp(
                    lambda w: of_row(self._apply, unravel(w), self.state, row), flat
                )
                (slopes,) = jax.vmap(pull)(picks)
            else:
                out, features = layer.run(row)
                slopes = features[None, :, None] * picks[:, None]
            roots = jax.vmap(partial(curvature.times_root, self.prior_std))(slopes)
            return out, matmul(roots.reshape(count, -1), roots.reshape(count, -1).T)

        out, covariance = map_bounded(first_outputs, x)
        return lambda *_: marginal_of(self._likelihood, out, self._weights.noise, covariance), 1


def laplace(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Numbers,
    y: Numbers,
    *,
    subset: str = "last_layer",
    curvature: str | None = None,
    tune_prior: bool = True,
    linearised: bool = True,
    last_layer: str | None = None,
    **training: Unpack[Training],
) -> tuple[Laplace, TrainingInfo]:
    """N(w, (G + I / prior_std^2)^-1), for trained weights w and their Gauss-Newton matrix G.

    Given `params`, it trains only if `epochs` is given, and takes the likeliest noise for them.
    Without training, the evidence and predictions have first derivatives in every argument.
    MacKay (1992), doi:10.1162/neco.1992.4.3.448; Immer, Korzepa and Bauer (2021), arXiv:2008.08400;
    Daxberger, Kristiadi, Immer, Eschenhagen, Bauer and Hennig (2021), arXiv:2106.14806.

    Args:
        key, network, likelihood, x, y, training: As in `single`.
        subset: "last_layer", which must be linear, or "all" weights.
        curvature: "full", "diagonal", or for the last layer "kronecker". By default, full for up
            to 2,000 weights, and else the nearest of the others. Full takes at most 20,000.
        tune_prior: Choose `prior_std` by the evidence, once the weights are trained. One that you
            give is then for the training alone.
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
    forms = ("full", "diagonal") if subset == "all" else ("full", "kronecker", "diagonal")
    checks.check_choice(f"for the subset {subset!r}, curvature", curvature, (None, *forms))
    if subset == "all" and last_layer is not None:
        raise InputError("last_layer is for subset='last_layer'")
    problem = checked_problem(network, likelihood, x, y, training, retrain=False)
    if tune_prior and not problem.epochs and training.get("prior_std") is not None:
        raise InputError("with no training, prior_std is used only if tune_prior=False")
    hint = None if subset == "all" else last_layer or ""
    fit = partial(_fit, form=curvature, tune=bool(tune_prior), linear=bool(linearised), hint=hint)
    if problem.epochs:
        return without_derivative("bnn.laplace with training", fit, key, problem)
    return fit(key, problem)


@jit(static_argnames=("form", "tune", "linear", "hint"))
@fast_convolutions
@guarded
def _fit(
    key: jax.Array, problem: Problem, form: str | None, tune: bool, linear: bool, hint: str | None
) -> tuple[Laplace, TrainingInfo]:
    """Of all weights if there is no hint of a last layer, not even an empty one."""
    weights, state, info = fit_point(key, problem)
    apply, row = problem.network.apply, problem.row
    layer = None if hint is None else find_last_layer(apply, weights.params, state, row, hint)
    flat = ravel_pytree(weights.params if layer is None else layer.own)[0]
    if form is None:
        form = "full" if len(flat) <= _FULL_BY_DEFAULT else "kronecker" if layer else "diagonal"
    if form == "full" and len(flat) > _FULL_AT_MOST:
        raise InputError(f"a full curvature takes {_FULL_AT_MOST:,} weights, not {len(flat):,}")
    curvature = gauss_newton(problem, weights, state, layer, form)

    values, square, precision = curvature.values, jnp.sum(flat**2), problem.prior_std**-2
    if tune:
        # MacKay's condition: the prior's pull equals the number of well-determined weights.
        reach = jnp.asarray(1 / math.sqrt(jnp.finfo(flat.dtype).tiny), flat.dtype)
        precision = positive_root(
            lambda p: p * square - jnp.sum(values / (values + p)), 1 / reach, reach
        )
    out = outputs(apply, weights.params, state, problem.x)
    fit = problem.likelihood.log_prob(out, weights.noise, problem.y).sum(where=problem.mask)
    evidence = fit - (precision * square + jnp.log1p(values / precision).sum()) / 2

    diverged = info.problems["diverged"] | ~jnp.isfinite(fit + square)
    info = info.with_problems(diverged=diverged, bad_curvature=~diverged & ~jnp.isfinite(evidence))
    if layer is not None:
        info = info.with_problems(not_linear=~diverged & ~layer.gives_the_outputs(row))
    own = evidence, curvature, layer and layer.places, linear
    tuned = replace(problem, prior_std=precision**-0.5)
    return Laplace._of(tuned, info.status, weights, state, *own), info
