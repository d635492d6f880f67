"""The log-joint: a model and its data as one pytree. Users reach it as `rj.log_joint`."""

from reliability_jax.joint._arguments import FREE_PARAMS, Arguments
from reliability_jax.joint._batches import (
    checked_apart,
    checked_batch_size,
    guided_batch,
    has_row_latents,
    is_amortised,
    with_weight,
)
from reliability_jax.joint._build import log_joint
from reliability_jax.joint._coordinates import Coordinates, marks_agree
from reliability_jax.joint._data import (
    counted_rows,
    needs_record,
    observed_data,
    replicated,
    row_log_likelihoods,
    scored_arguments,
    shown_data,
    shown_rows,
    site_data,
    without_hidden,
)
from reliability_jax.joint._guide import draw_from_guide, guide_mark, guide_parameters
from reliability_jax.joint._joint import RECORD_ADVICE, LogJoint, Record
from reliability_jax.joint._params import (
    constrained_params,
    free_params,
    params_as_latents,
    ready_to_fit,
    with_params,
)
from reliability_jax.joint._parts import (
    check_joint,
    draw_prior,
    has_drawable_prior,
    input_and_target,
    require_fitted_params,
    roles,
    terms_at,
)
from reliability_jax.joint._site_predictive import SitePredictive, fault_error
from reliability_jax.joint._start import gradient_faults

__all__ = [
    "FREE_PARAMS",
    "RECORD_ADVICE",
    "Arguments",
    "Coordinates",
    "LogJoint",
    "Record",
    "SitePredictive",
    "check_joint",
    "checked_apart",
    "checked_batch_size",
    "constrained_params",
    "counted_rows",
    "draw_from_guide",
    "draw_prior",
    "fault_error",
    "free_params",
    "gradient_faults",
    "guide_mark",
    "guide_parameters",
    "guided_batch",
    "has_drawable_prior",
    "has_row_latents",
    "input_and_target",
    "is_amortised",
    "log_joint",
    "marks_agree",
    "needs_record",
    "observed_data",
    "params_as_latents",
    "ready_to_fit",
    "replicated",
    "require_fitted_params",
    "roles",
    "row_log_likelihoods",
    "scored_arguments",
    "shown_data",
    "shown_rows",
    "site_data",
    "terms_at",
    "with_params",
    "with_weight",
    "without_hidden",
]
