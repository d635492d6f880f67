import math

import pytest
from _shared.claims import at_least, at_most, conclude, does_not_hold, equals, undecided


def test_a_failed_claim_fails_the_script(capsys):
    with pytest.raises(SystemExit, match="1 of 2 claims failed"):
        conclude([at_most("right", 1, 2), at_most("not a number", math.nan, 2)])
    assert "FAILS" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("claim", "expected"),
    [(at_most, [1, 1, 0, 0]), (at_least, [0, 1, 1, 0]), (equals, [0, 1, 0, 0])],
)
def test_each_kind_of_claim_fails_on_its_own_side_and_on_nan(claim, expected):
    assert [claim("", measured, 2).holds for measured in (1, 2, 3, math.nan)] == expected


def test_a_claim_known_not_to_hold_is_listed_as_such(capsys):
    conclude([at_most("true", 1, 2), does_not_hold(at_most("false", 3, 2))])
    _, true, false = capsys.readouterr().out.splitlines()
    assert true.endswith("  holds")
    assert false.endswith("  does not hold")


def test_such_a_claim_fails_the_script_if_it_starts_to_hold(capsys):
    with pytest.raises(SystemExit, match="1 of 1 claims failed"):
        conclude([does_not_hold(at_most("true after all", 1, 2))])
    assert "FAILS: it holds" in capsys.readouterr().out


def test_an_undecided_claim_shows_its_outcome(capsys):
    conclude([undecided(at_most("lucky", 1, 2)), undecided(at_most("unlucky", 3, 2))])
    _, lucky, unlucky = capsys.readouterr().out.splitlines()
    assert lucky.endswith("undecided: it holds in this run")
    assert unlucky.endswith("undecided: it does not hold in this run")


@pytest.mark.parametrize("listed", [does_not_hold, undecided])
@pytest.mark.parametrize("measured", [math.nan, math.inf])
def test_a_broken_run_does_not_show_that_a_claim_is_false(measured, listed):
    with pytest.raises(SystemExit, match="1 of 1 claims failed"):
        conclude([listed(at_most("diverged", measured, 2))])
