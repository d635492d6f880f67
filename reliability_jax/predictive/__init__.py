"""What predictions are: one distribution for each row. Users reach the classes as `rj.Normal`."""

from reliability_jax.predictive._base import (
    Predictive,
    checked_predictive,
    dtype_of,
    non_negative,
    require_numbers,
)
from reliability_jax.predictive._categorical import Categorical, as_categorical, log_odds, logits_of
from reliability_jax.predictive._collapse import Marked, joined, mix_members
from reliability_jax.predictive._draws import (
    DRAWS_FOR_A_COMPONENT,
    central,
    held_draws,
    map_draws,
    require_draws_for_box,
)
from reliability_jax.predictive._marks import Marks
from reliability_jax.predictive._mixture import Mixture, log_sum
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._quantiles import Quantiles
from reliability_jax.predictive._samples import Samples
from reliability_jax.predictive._site import SiteMixture, has_steps_of_draws, with_whole_rows
from reliability_jax.predictive._stretched import stretched
from reliability_jax.predictive._student_t import StudentT
from reliability_jax.predictive._targets import (
    Takes,
    as_real,
    checked_targets,
    may_hide_rows,
    take_rows,
    unmasked,
)
from reliability_jax.predictive._uncertainty import Uncertainty, uncertainty
from reliability_jax.predictive._unlabelled import checked_unlabelled
from reliability_jax.predictive._warped import Warped, normal_score

__all__ = [
    "DRAWS_FOR_A_COMPONENT",
    "Categorical",
    "Marked",
    "Marks",
    "Mixture",
    "Normal",
    "Predictive",
    "Quantiles",
    "Samples",
    "SiteMixture",
    "StudentT",
    "Takes",
    "Uncertainty",
    "Warped",
    "as_categorical",
    "as_real",
    "central",
    "checked_predictive",
    "checked_targets",
    "checked_unlabelled",
    "dtype_of",
    "has_steps_of_draws",
    "held_draws",
    "joined",
    "log_odds",
    "log_sum",
    "logits_of",
    "map_draws",
    "may_hide_rows",
    "mix_members",
    "non_negative",
    "normal_score",
    "require_draws_for_box",
    "require_numbers",
    "stretched",
    "take_rows",
    "uncertainty",
    "unmasked",
    "with_whole_rows",
]
