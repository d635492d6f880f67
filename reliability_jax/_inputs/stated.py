"""A model's outputs, as other frameworks give them, made into a predictive."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.pytree import set_fields
from reliability_jax.predictive import Categorical, Normal, Quantiles

CONFIDENCE_CLASSES = ("wrong", "right")


def stated_predictive(**arrays: Numbers) -> Categorical | Normal | Quantiles:
    """From `logits`, `probs`, `confidence`, `mean` and `std`, or `quantiles` and `levels`.

    A vector of logits or probabilities is for class 1 of two.
    """
    match sorted(arrays):
        case ["levels", "quantiles"]:
            return Quantiles(arrays["quantiles"], arrays["levels"])
        case ["mean", "std"]:
            checks.require("std", checks.as_array(arrays["std"]), checks.POSITIVE)
            return Normal(arrays["mean"], arrays["std"])
        case ["logits" | "probs" | "confidence" as name]:
            values = _for_each_class(name, arrays[name])
            kind = "logits" if name == "logits" else "probs"
            if isinstance(values, np.ndarray) and checks.float_dtype(values) < values.dtype:
                return _narrowed(kind, values)
            return Categorical(**{kind: values})
    raise InputError(
        "give logits=, probs=, confidence=, mean= and std=, or quantiles= and levels=, "
        f"not {sorted(arrays)}"
    )


def _for_each_class(name: str, given: Numbers) -> Numbers:
    """Float64 on the host stays there, so that no digit is lost before 1 - p is taken."""
    on_host = not (isinstance(given, jax.Array) or checks.is_traced(given))
    on_host = on_host and np.asarray(given).dtype == float
    values = np.asarray(given) if on_host else checks.as_array(given)
    if values.ndim > 1 and name != "confidence":
        return values
    domain = checks.FINITE if name == "logits" else checks.PROBABILITY
    one = checks.checked(name, values, domain, checks.float_dtype(values))
    xp = jnp if checks.is_traced(one) else np  # which compiles nothing
    one = xp.atleast_1d(values if on_host else one)
    both: Numbers = xp.stack([xp.zeros_like(one) if name == "logits" else 1 - one, one], axis=-1)
    return both


def _narrowed(kind: str, values: NDArray[Any]) -> Categorical:
    """From float64 to float32, which would lose tiny probabilities and the gaps of large logits."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if kind == "logits":
            top = values.max(axis=-1, keepdims=True, initial=-np.inf)
            return Categorical(logits=values - np.where(np.isfinite(top), top, 0))
        logs = np.log(values.clip(0, 1))
    return set_fields(Categorical(probs=values), log_probs=jnp.asarray(logs, np.float32))
