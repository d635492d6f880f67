"""How many cells to run at once, judged from one cell's traced program."""

import math
from typing import Any

from jax.extend.core import Literal, jaxprs_in_params

_BATCH_BYTES = 2**28
_LARGEST_BATCH = 2**16


def default_batch_size(jaxpr: Any) -> int:
    """As many cells as keep the arrays alive at one time within 256 MiB, and at least one."""
    return max(1, min(_BATCH_BYTES // max(peak_bytes(jaxpr), 1), _LARGEST_BATCH))


def peak_bytes(jaxpr: Any) -> int:
    """The most that is alive at once, inputs aside. Fusion only lowers it."""
    readers = [*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars]
    last_use = {v: i for i, read in enumerate(readers) for v in read if not isinstance(v, Literal)}
    freed = [0] * len(readers)
    alive = peak = 0
    for step, equation in enumerate(jaxpr.eqns):
        for variable in equation.outvars:
            size = _bytes(variable.aval)
            alive += size
            freed[last_use.get(variable, step)] += size
        inner = max(map(peak_bytes, jaxprs_in_params(equation.params)), default=0)
        peak = max(peak, alive + inner)
        alive -= freed[step]
    return peak


def _bytes(aval: Any) -> int:
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0
