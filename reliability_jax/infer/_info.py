"""Advice in words, and the advice that several methods share."""

from reliability_jax.fit import Info as Info
from reliability_jax.fit import Judged, Status

NOT_CONVERGED = (
    "The optimiser had not converged ({distance:.2g} standard deviations to go). Take more steps, "
    "or start nearer with init=. If that does not help, the optimum may be at infinity, as with "
    "separable classes or a scale that shrinks to 0."
)
HEAVY_TAIL = (
    "The importance ratios have a heavy tail (Pareto k {pareto_k:.2f}), so the approximation "
    "misses part of the posterior. Use a richer family, or nuts or smc."
)
FEW_EFFECTIVE = "The effective sample size is too small ({ess.min:.0f}). Take more draws."
DIVERGENCES = (
    "{divergences:.0f} steps diverged, so part of the posterior may be missed. Write hierarchical "
    "terms in non-centred form, or make the steps smaller, as a higher target_acceptance does."
)


def summary(info: Judged | Status | tuple[object, Judged]) -> str:
    """Advice in words: a line for each check that failed, with its worst figure.

    It is `status.advice` of any info or fit, or of a method's two results. It runs on the host, so
    call it outside `jit`. For a batch of fits it counts the failures. If an approximation, as from
    `laplace`, `vi` or `pathfinder`, passes, it adds what that does not show.

    Example:
        >>> print(rj.infer.summary(rj.infer.diagnose(jnp.full((4, 100), 0.3))).splitlines()[0])
        The effective sample size is too small (0). Take more draws.
    """
    judged = info[-1] if isinstance(info, tuple) else info
    if not isinstance(judged, Judged | Status):
        raise TypeError(f"summary takes an info or a fit, not a {type(judged).__name__}")
    status = judged if isinstance(judged, Status) else judged.status
    caveat = getattr(getattr(judged, "info", judged), "_caveat", None)
    return f"{status.advice} {caveat}" if caveat and status.ok.all() else status.advice
