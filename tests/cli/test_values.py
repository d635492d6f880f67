import pytest

from reliability_jax.cli._values import parse_values


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("3", [3]),
        ("1, 2,5", [1, 2, 5]),
        ("1:4", [1, 2, 3, 4]),
        ("5:22:5", [5, 10, 15, 20]),
        ("0:0.3:0.1", [0, 0.1, 0.2, 0.3]),
        ("0,1e-3:1e3:log7", [0, 0.001, 0.01, 0.1, 1, 10, 100, 1000]),
    ],
)
def test_lists_and_ranges(text, values):
    assert parse_values("--ridge", text) == values


def test_logarithmic_sizes_are_rounded():
    assert parse_values("--d", "1:100:log5", whole=True) == [1, 3, 10, 32, 100]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,",
        "x",
        "nan",
        "inf",
        "1e999",
        "5:1",
        "1:5:0",
        "1:2:3:4",
        "0:1:log3",
        "1:9:log1",
        "1:1e12",
    ],
)
def test_refusals_name_the_flag(text):
    with pytest.raises(ValueError, match=r"^--d "):
        parse_values("--d", text)
