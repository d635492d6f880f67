"""Signatures spell out their settings, so these hold them to the records."""

import inspect

import jax
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax._numerics.risk_settings import (
    CLASSIFICATION_AXES,
    GAUSSIAN_AXES,
    SETTINGS,
    TABLE_AXES,
)
from reliability_jax.cli._values import parse_values

ROUTES = ["expected", "sample", "asymptotic", "conditional", "optimal_ridge"]
# With records, figures would take a user's own axis of such a name for a setting.
LIMIT_ONLY = ["features", "members", "subsample"]


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name: None if p.default is p.empty else p.default for p in parameters}


@pytest.mark.parametrize("route", ROUTES)
def test_each_setting_of_a_route_has_a_record_with_its_default_and_is_checked(route):
    function = getattr(rj.risk, route)
    taken = defaults(function)
    good = {"key": jax.random.key(0), "X": [[1]], "theta": [1], "n": 1, "d": 1, "ridge": 1}
    good |= {"noise_std": 1, "id_cov": 1, "trials": 1}
    good = {name: value for name, value in good.items() if name in taken}
    for name in taken.keys() - {"key", "X", "trials", "max_size", *LIMIT_ONLY}:
        assert taken[name] == SETTINGS[name].default
        with pytest.raises(rj.InputError, match=f"^{name} must be"):
            function(**good | {name: [np.nan]})


@pytest.mark.parametrize(
    ("study", "axes"),
    [
        ("gaussian_risk", GAUSSIAN_AXES),
        ("spectrum_risk", GAUSSIAN_AXES),
        ("classification_risk", CLASSIFICATION_AXES),
        ("table_risk", TABLE_AXES),
    ],
)
def test_a_study_takes_its_axes_with_the_defaults_that_the_help_shows(study, axes):
    taken = defaults(getattr(rj.studies, study))
    taken.pop("spectrum", None)  # an array over the features, and no axis
    assert [name for name in taken if name in SETTINGS] == list(axes)
    for name in axes:
        if taken[name] is not None:
            assert parse_values(name, SETTINGS[name].study_default) == list(np.ravel(taken[name]))
