"""What inference and criticism read from a log-joint, beyond its density."""

import jax

from reliability_jax._errors import InputError
from reliability_jax.joint._arguments import RESERVED
from reliability_jax.joint._coordinates import Coordinates
from reliability_jax.joint._joint import LogJoint
from reliability_jax.joint._model import Terms
from reliability_jax.joint._numpyro import NumPyroModel, numpyro_model


def check_joint(joint: LogJoint) -> None:
    """Refuse anything but one joint, whose params have been given values."""
    if not isinstance(joint, LogJoint):
        raise TypeError(f"joint must come from rj.log_joint, not be a {type(joint).__name__}")
    if joint.prior_power.ndim:
        raise InputError(f"the joint has the leading axes {joint.prior_power.shape}: use jax.vmap")
    require_fitted_params(joint._coordinates)


def require_fitted_params(coordinates: Coordinates) -> None:
    """Refuse a `numpyro.param` that still has its first value."""
    if unfitted := coordinates.model.unfitted:
        raise InputError(
            f"the site {unfitted[0]!r} is a numpyro.param, which only map_estimate and vi fit. "
            "Give it a prior, or hold it fixed with rj.log_joint(..., "
            "params=posterior.model_params)"
        )


def roles(joint: LogJoint, purpose: str) -> NumPyroModel:
    """The roles of its sites. A joint that was made from functions is refused."""
    return numpyro_model(joint._model, purpose)


def terms_at(joint: LogJoint, vector: jax.Array) -> Terms:
    """The parts of the log density, masked and tempered."""
    return joint._terms(joint.unflatten(vector))


def has_drawable_prior(joint: LogJoint) -> bool:
    """False for an improper prior, or one that is only a function."""
    return isinstance(joint._model, NumPyroModel) and not joint._model.undrawable


def draw_prior(key: jax.Array, joint: LogJoint) -> jax.Array:
    """One vector from the latent sites' own distribution, untempered."""
    params = roles(joint, "the prior").draw_prior(key, joint._arguments)
    return joint.flatten(joint.unconstrain(params))


def input_and_target(joint: LogJoint) -> tuple[str | None, str]:
    """The arguments that play the parts of x, if the model reads any, and of y."""
    model, shapes = roles(joint, "x or (x, y)"), joint._arguments.shapes(joint.prior_power.ndim)
    target = dict(model.observed).get(model.observed_site(None))
    if target not in shapes:
        raise InputError("the observed site's data must be one of the model's arguments")
    count = shapes[target][0][0][:1]
    as_long = [name for name, own in shapes.items() if all(s[:1] == count for s, _ in own)]
    inputs = [name for name in model.rows or as_long if name not in (target, *RESERVED)]
    if len(inputs) > 1:
        raise InputError(
            f"any of the arguments {inputs} may be x: give a dict of them by name, or say which "
            "hold the rows with rj.log_joint(..., rows=)"
        )
    return next(iter(inputs), None), target
