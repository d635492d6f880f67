from string import ascii_letters

import numpy as np
import pandas as pd
import pytest

import reliability_jax as rj
from reliability_jax._text import naming_flags
from reliability_jax.studies._risk.inputs import regression_inputs
from reliability_jax.studies._tables.slips import unify_spellings, wild_cells


@pytest.mark.parametrize("dtype", [object, "string"])
@pytest.mark.parametrize(
    ("usual", "slip"), [("stay", "Stay"), ("ros\xe9", "ROSE\u0301"), ("M", "m"), ("A1", "\uff211")]
)
def test_spellings_of_one_value_become_the_commonest(usual, slip, dtype):
    frame = pd.DataFrame({"y": [slip] * 3 + [usual, "leave"] * 9 + [None]}, [7] * 22, dtype=dtype)
    unified, (note,) = unify_spellings(frame)
    assert unified["y"].value_counts().to_dict() == {usual: 12, "leave": 9}
    assert (unified["y"].dtype, frame["y"].nunique()) == (frame["y"].dtype, 3)
    assert f"{slip!r} (3) as {usual!r}" in note


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (pd.Categorical(["stay", "Stay", "stay"]), "categorical"),
        (list(ascii_letters) * 3, "single letters"),
        (["AA", "Aa", "aa"] * 9, "genotypes"),
        (["Ab", "aB", *(f"k{i}" for i in range(30))], "codes"),
    ],
)
def test_case_that_has_a_meaning_is_kept_and_said_to_be(values, reason):
    frame = pd.DataFrame({"x": values})
    unified, (note,) = unify_spellings(frame)
    pd.testing.assert_frame_equal(unified, frame)
    assert reason in note


@pytest.mark.parametrize("cells", [[999999], [-999] * 40, [4321.5], [1e308, -250]])
def test_wild_cells_are_named_with_their_row_and_the_remedy(cells):
    values = np.random.default_rng(0).standard_normal(300)
    values[16 : 16 + len(cells)], values[0] = cells, np.nan
    with naming_flags({"missing": "--missing"}):
        (warning,) = wild_cells(pd.DataFrame({"x": values, "site": "a"}))
    assert f"'x' has {cells[0]} in row 17 " in warning
    assert all(f"--missing {cell}" in warning for cell in cells)


def test_honest_columns_are_rarely_named():
    random, shape = np.random.default_rng(0), (300, 100)
    draws = [
        random.lognormal(0, 2, shape),
        random.standard_cauchy(shape),
        random.poisson(0.02, shape),
        random.zipf(2, shape),
        random.lognormal(3, 1.5, shape) * (random.random(shape) < 0.05),
    ]
    # The rule's own rate is 0.3%, so more than 6 of 500 has a chance of 0.1%.
    assert sum(len(wild_cells(pd.DataFrame(values))) for values in draws) <= 6


def test_no_reference_table_is_named(data_folder):
    for path in [*data_folder.glob("uci/*.csv"), *data_folder.glob("shift/*.csv")]:
        assert not wild_cells(rj.io.read_table(path).frame)


def test_a_sweep_of_a_table_mends_spellings_and_warns_of_wild_cells():
    frame = pd.DataFrame({"x": np.sin(np.arange(60.0)), "site": ["north", "south"] * 30})
    frame["y"] = [np.nan, *range(59)]
    frame.loc[4] = [999999, "North", 3]
    inputs = regression_inputs(frame, "y")
    assert inputs.x.shape == (59, 1 + 2)
    assert all(words in str(inputs.notes) for words in ("(1) as 'north'", "999999 in row 5 "))
    assert "different values" not in str(inputs.notes)
