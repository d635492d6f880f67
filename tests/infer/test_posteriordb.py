import jax
import numpy as np
import pytest
from benchmarks._posteriordb import MODELS, eight_schools_centered, load

import reliability_jax as rj

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
IN_CI = "eight_schools_noncentered", "blr"


@pytest.mark.optimised
@pytest.mark.parametrize(
    "name", [pytest.param(m, marks=() if m in IN_CI else pytest.mark.exhaustive) for m in MODELS]
)
def test_nuts_matches_the_reference(name, data_folder):
    joint, reference = load(data_folder, name)
    # At 10,000 draws, as in the reference, the bounds are about five standard errors wide.
    posterior, info = rj.infer.nuts(KEY, joint, draws=2500)
    found = rj.infer.compare(KEY, posterior, joint, reference)
    assert found.worst_mean_error < 0.1
    assert abs(found.worst_spread_ratio - 1) < 0.1
    assert info.ok, rj.infer.summary(info)


def test_the_centred_eight_schools_are_flagged(data_folder):
    joint, _ = load(data_folder, "eight_schools_noncentered", eight_schools_centered)
    assert "non-centred" in rj.infer.summary(rj.infer.nuts(KEY, joint)[1])


@pytest.mark.optimised
@pytest.mark.parametrize(
    "method",
    ["importance", *(pytest.param(m, marks=pytest.mark.exhaustive) for m in ("sghmc", "sgld"))],
)
def test_the_eight_schools_are_right_although_their_mode_is_far_away(method, data_folder):
    joint, reference = load(data_folder, "eight_schools_noncentered")
    keys = jax.random.split(KEY, 8)
    fits = [getattr(rj.infer, method)(key, joint) for key in keys]
    found = [rj.infer.compare(KEY, posterior, joint, reference) for posterior, _ in fits]
    # One run's worst error is about half of each bound, with a scatter of a fifth.
    assert np.mean([each.worst_mean_error for each in found]) < 0.1
    assert np.mean([abs(each.worst_spread_ratio - 1) for each in found]) < 0.1
    # At some 700 effective draws, R-hat passes 1.01 by chance in up to a third of the runs.
    assert np.mean([info.ok for _, info in fits]) >= 0.5
