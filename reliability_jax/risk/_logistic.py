"""The large-size limit of penalised logistic regression: its error, calibration and robustness."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logit

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import quotient
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.memory import for_device
from reliability_jax._numerics.pytree import all_finite, pytree
from reliability_jax._numerics.typed import jit, map_leaves, vmap
from reliability_jax.fit import Info
from reliability_jax.risk._cells import over_cells
from reliability_jax.risk._fixed_point import Problem, solve
from reliability_jax.risk._logits import Logits
from reliability_jax.risk._population import Population, checked_population
from reliability_jax.risk._result import checked_setting
from reliability_jax.risk._separable import separable_ratio

_WORKING_NUMBERS = 2**17
_NUMBERS_IN_A_CELL = 1000
_TOLERANCE = 1e-3


@pytree
class LogisticRisk(Info):
    """How a logistic fit scores on new rows: familiar ones (`id_`), and with input noise (`ood_`).

    All fields have one shape. Where `ok` is false every figure is NaN, and `status` says why.

    Attributes:
        ok: True if no check failed.
        problems: {check: whether it failed}, for "separable", "not_converged", "imprecise" and
            "not_finite".
        id_error, ood_error: The chance that the likelier class is the wrong one.
        id_nll, ood_nll: The mean log loss.
        id_ece, ood_ece: The mean distance of a probability from the true frequency, with no bins.
        id_overconfidence, ood_overconfidence: Mean confidence less accuracy.
        temperature: The divisor of the logits that gives the least `id_nll`. It is +inf if there
            is no signal.
        ood_temperature: The one that would give the least `ood_nll`.
        id_scaled_nll, ood_scaled_nll: The NLL once the logits are divided by `temperature`.
        id_scaled_ece, ood_scaled_ece: The ECE once the logits are divided by `temperature`.
        inflation: The slope of the fitted logit on the true one.
        weight_norm: The length of the fitted coefficients.
    """

    id_error: jax.Array
    id_nll: jax.Array
    id_ece: jax.Array
    id_overconfidence: jax.Array
    id_scaled_nll: jax.Array
    id_scaled_ece: jax.Array
    ood_error: jax.Array
    ood_nll: jax.Array
    ood_ece: jax.Array
    ood_overconfidence: jax.Array
    ood_scaled_nll: jax.Array
    ood_scaled_ece: jax.Array
    temperature: jax.Array
    ood_temperature: jax.Array
    inflation: jax.Array
    weight_norm: jax.Array
    _id: Logits
    _ood: Logits

    remedies: ClassVar = {
        "separable": (
            "The classes are separable, so with no penalty there is no fit. Give a finite "
            "prior_std, more rows or fewer features."
        ),
        "not_converged": (
            "The equations of the limit were not solved. Use float64, or a less extreme prior_std."
        ),
        "imprecise": (
            "The classes are too nearly separable for three digits to be sure. Use float64, or a "
            "smaller prior_std."
        ),
        "not_finite": (
            "The result is not finite. An argument is outside its domain, the spectrum is all 0, "
            "or a scale is too extreme for the dtype."
        ),
    }

    def id_reliability(self, probability: Numbers) -> jax.Array:
        """The reliability curve: how often y = 1 among rows that the fit gives this probability.

        `probability` broadcasts against the fields.
        """
        return self._at(_reliability, self._id, "probability", probability, checks.PROBABILITY)

    def ood_reliability(self, probability: Numbers) -> jax.Array:
        """As `id_reliability`, under input noise."""
        return self._at(_reliability, self._ood, "probability", probability, checks.PROBABILITY)

    def adversarial_accuracy(self, radius: Numbers) -> jax.Array:
        """The accuracy when each familiar row is moved by up to `radius`, in the worst direction.

        The attack is in the L2 norm, and lowers each margin by `radius * weight_norm`. `radius`
        broadcasts against the fields.
        """
        fit = self._id, self.weight_norm
        return self._at(_attacked, fit, "radius", radius, checks.NON_NEGATIVE)

    def _at(
        self,
        fn: Callable[..., jax.Array],
        fit: object,
        name: str,
        value: Numbers,
        domain: checks.Domain,
    ) -> jax.Array:
        place = checks.checked(name, value, domain, self.id_error.dtype)
        checks.broadcast_shape(**{"the result": self.id_error.shape, name: place.shape})
        return _map_cells(fn, (fit, place))


def logistic(
    n: Numbers,
    d: Numbers,
    *,
    prior_std: Numbers,
    signal_norm: Numbers = 1.0,
    spectrum: Numbers | None = None,
    theta: Numbers | None = None,
    input_noise_std: Numbers = 0.0,
) -> LogisticRisk:
    """The error and calibration of penalised logistic regression, as n and d grow together.

    Rows are x ~ N(0, diag(spectrum)), and y = 1 with probability sigmoid(x.theta). The fit w has no
    intercept, and minimises the summed log loss + |w|^2 / (2 prior_std^2). In the limit x.theta and
    x.w are jointly normal on a new row, with moments that solve three equations. Every argument may
    be traced, and the solution differentiates implicitly. A failed cell's gradient is NaN, and so
    is that of any argument that it shares. See Sur and Candes (2019), arXiv:1803.06964.

    Args:
        n, d: Positive numbers, which need not be whole. With a vector argument, d is its length.
        prior_std: Of each coefficient; its square is scikit-learn's C. `inf` is no penalty, and
            then there is no fit where the classes are separable.
        signal_norm: |theta|, or a factor on `theta` if that is given.
        spectrum: The eigenvalues, `(d,)`; all 1 by default. Zeros are allowed.
        theta: The true coefficients in the eigenbasis, `(d,)`; all equal by default.
        input_noise_std: Out of distribution the fit sees x + N(0, this^2 I), and y stays that of x.

    Returns:
        A `LogisticRisk`. Its fields have the shape that all but the vectors broadcast to.

    Example:
        >>> risk = rj.risk.logistic(400, [20, 100, 200], prior_std=jnp.inf, signal_norm=2.0)
        >>> print(risk.ok, risk.temperature)
        [ True  True False] [1.2329 3.6428    nan]
    """
    given = {
        "n": n,
        "d": d,
        "prior_std": prior_std,
        "signal_norm": signal_norm,
        "input_noise_std": input_noise_std,
    }
    dtype = checks.float_dtype(prior_std, signal_norm, input_noise_std, spectrum, theta)
    cells = {name: checked_setting(name, value, dtype) for name, value in given.items()}
    checks.broadcast_shape(**{name: value.shape for name, value in cells.items()})
    cells["d"], population = checked_population(cells["d"], spectrum, theta)
    return _logistic(population, **cells)


@jit
def _logistic(
    population: Population,
    n: jax.Array,
    d: jax.Array,
    prior_std: jax.Array,
    signal_norm: jax.Array,
    input_noise_std: jax.Array,
) -> LogisticRisk:
    s, energy, signal = population.spectrum, population.energy, signal_norm**2
    boundary = vmap(separable_ratio)(signal.ravel() * sum_of(s * energy)).reshape(signal.shape)

    def cell(*settings: jax.Array) -> LogisticRisk:
        n, d, prior_std, signal, input_noise_std, boundary = settings
        problem = Problem(n, d / len(s), prior_std**-2, signal, s, energy, boundary * n)
        return _cell(problem, input_noise_std)

    size = for_device(_WORKING_NUMBERS) // (_NUMBERS_IN_A_CELL + len(s))
    return over_cells(cell, n, d, prior_std, signal, input_noise_std, boundary, size=size)


def _cell(problem: Problem, input_noise_std: jax.Array) -> LogisticRisk:
    law, converged, error = solve(problem)
    separable, dtype = problem.has_no_fit, error.dtype

    familiar = law.logits
    shifted = familiar.with_noise(input_noise_std**2 * law.squared_norm)
    both = map_leaves(lambda *pair: jnp.stack(pair), familiar, shifted)
    best = vmap(Logits.best_scale)(both)
    scaled = both._replace(scale=both.scale / familiar.scale * best[0])
    four = map_leaves(jnp.append, both, scaled)
    nll, ece = vmap(Logits.nll)(four), lax.map(Logits.ece, four)
    scores = {
        "error": vmap(Logits.error)(both),
        "overconfidence": vmap(Logits.overconfidence)(both),
        "nll": nll[:2],
        "ece": ece[:2],
        "scaled_nll": nll[2:],
        "scaled_ece": ece[2:],
    }
    temperatures = quotient(both.scale, best)
    figures = {
        **{f"id_{name}": pair[0] for name, pair in scores.items()},
        **{f"ood_{name}": pair[1] for name, pair in scores.items()},
        "temperature": temperatures[0],
        "ood_temperature": temperatures[1],
        "inflation": law.inflation,
        "weight_norm": jnp.sqrt(law.squared_norm),
        "_id": familiar,
        "_ood": shifted,
    }

    solved = ~separable & all_finite((law, scores))
    problems = {
        "separable": separable,
        "not_finite": ~separable & ~solved,
        "not_converged": solved & ~converged,
        "imprecise": solved & converged & ~(error < _TOLERANCE),
    }
    # A product, not a selection, so that the gradient is NaN too.
    mark = jnp.where(Info.judged(problems).ok, 1, jnp.nan).astype(dtype)
    return LogisticRisk.judged(problems, **map_leaves(lambda figure: figure * mark, figures))


def _reliability(logits: Logits, probability: jax.Array) -> jax.Array:
    end = (probability == 0) | (probability == 1)
    inside = logits.frequency(logit(jnp.where(end, 0.5, probability)) / logits.scale)
    return jnp.where(end & (logits.slope > 0), probability, inside)


def _attacked(fit: tuple[Logits, jax.Array], radius: jax.Array) -> jax.Array:
    logits, weight_norm = fit
    return logits.accuracy_beyond(radius * weight_norm)


@jit(static_argnums=0)
def _map_cells(fn: Callable[..., jax.Array], arguments: tuple[object, ...]) -> jax.Array:
    return over_cells(fn, *arguments, size=for_device(_WORKING_NUMBERS) // _NUMBERS_IN_A_CELL)
