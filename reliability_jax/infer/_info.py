"""What a method says about its own result, and the advice that follows from it."""

import re
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# For each problem: the field that measures it, which end of that field is bad, and the advice.
_ADVICE = {
    "not_finite": (
        None,
        max,
        "The result is not finite. Check the data and hyperparameters for NaN and for values "
        "outside their support; built outside jit, rj.log_joint names the site. If you chose a "
        "step size, lower it.",
    ),
    "not_converged": (
        "distance",
        max,
        "The optimiser had not converged ({:.2g} standard deviations to go). Take more steps, or "
        "start nearer with init=. If that does not help, the optimum may be at infinity, as with "
        "separable classes or a scale that shrinks to 0.",
    ),
    "hessian": (
        None,
        max,
        "The Hessian is not positive definite: this is a saddle, or the data and prior leave a "
        "direction free. Start elsewhere, tighten the prior, centre and scale the inputs, or use "
        "float64.",
    ),
    "out_of_steps": (None, max, "The evidence was still rising when the steps ran out. Take more."),
    "singular": (
        None,
        max,
        "The covariance matrix is singular to within rounding. Use float64, raise noise_std, or "
        "add a jitter of about 1e-5 times the kernel's variance; for classes, lower its amplitude.",
    ),
    "diverged": (
        None,
        max,
        "Training diverged. Lower the learning rate or step size, and standardise the inputs and "
        "targets.",
    ),
    "not_linear": (
        None,
        max,
        "The outputs are not linear in the layer that was taken for the last. Name it with "
        "last_layer=, remove a final activation or whatever mixes or rescales single outputs, or "
        "use subset='all'.",
    ),
    "rhat": (
        "rhat",
        max,
        "The chains disagree or are stuck (R-hat {:.3f}, where at most 1.01 is wanted). Run them "
        "longer; if they sit in different modes, use smc.",
    ),
    "ess": (
        "ess",
        min,
        "The effective sample size is too small ({:.0f}). Take more draws.",
    ),
    "divergences": (
        "divergences",
        max,
        "{:.0f} steps diverged, so part of the posterior may be missed. Write hierarchical terms "
        "in non-centred form, or make the steps smaller, as a higher target_acceptance does.",
    ),
    "pareto_k": (
        "pareto_k",
        max,
        "The importance ratios have a heavy tail (Pareto k {:.2f}), so the approximation misses "
        "part of the posterior. Use a richer family, or nuts or smc.",
    ),
    "influential_rows": (
        None,
        max,
        "Leaving some rows out changes the posterior too much for importance sampling: see "
        "pareto_k. Refit without those rows, or use k-fold cross-validation.",
    ),
    "energy": (
        "energy_variance",
        max,
        "The energy error is far above its target (variance {:.2g} for each dimension), so the "
        "draws are biased. Warm up longer, or use nuts.",
    ),
    "unfinished": (
        None,
        max,
        "Tempering did not reach the posterior. Raise max_stages, or give a nearer proposal.",
    ),
    "stuck": (
        "moved",
        min,
        "At one stage only {:.0%} of the particles moved. Raise max_moves, or reparameterise.",
    ),
}


@dataclass(frozen=True, eq=False)
class Info:
    """The base of every method's second result. It is a pytree, and keeps axes from `vmap`.

    Attributes:
        ok: True if no check failed. Checks can show that a result is wrong, not that it is right.
        problems: {check: whether it failed}.
    """

    ok: jax.Array
    problems: dict[str, jax.Array]


def verdict(**problems: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The first two fields of an `Info`."""
    flags = {name: jnp.asarray(flag) for name, flag in problems.items()}
    return ~jnp.array(list(flags.values())).any(), flags


def failed_checks(problems: dict[str, jax.Array]) -> str:
    """What failed, without the figures and remedies, for those who cannot change the fit."""
    failed = [_ADVICE[name][2] for name, flags in problems.items() if np.any(flags)]
    return "; ".join(re.split(r"[.:,(]", advice)[0].strip() for advice in failed)


def summary(info: Info) -> str:
    """Advice in words: a line for each check that failed, with its worst figure.

    It runs on the host, so call it outside `jit`. For a batch of fits it counts the failures.

    Example:
        >>> print(rj.infer.summary(rj.infer.diagnose(jnp.full((4, 100), 0.3))).splitlines()[0])
        The effective sample size is too small (0). Take more draws.
    """
    total, lines = np.size(info.ok), []
    broken = np.asarray(info.problems.get("not_finite", False))
    for name, flags in info.problems.items():
        # Every other check fails on NaN, and would only bury the cause.
        failed = np.asarray(flags) & (name == "not_finite" or ~broken)
        if failed.any():
            field, worst, advice = _ADVICE[name]
            figures = [worst(np.asarray(getattr(info, field))[failed])] if field else []
            count = f"{failed.sum()} of {total} fits: " if np.ndim(info.ok) else ""
            lines.append(count + advice.format(*figures))
    return "\n".join(lines) or "No check failed."
