import numpy as np
import pandas as pd
import pytest

import reliability_jax as rj


def read(tmp_path, text, **options):
    (tmp_path / "s.csv").write_text(text, "utf-8")
    return rj.io.read_spectrum(tmp_path / "s.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "3.5\n2\n0.25\n",
        "3.5e+00\r\n2.0e+00\r\n2.5e-01",
        "3.5,\n2,\n0.25,\n",
        "3.5,2,0.25\n",
        "3,5;2;0,25\n",
        "# from a run\n3.5\n2\n0.25\n",
        "first,second,third\n3.5,2,0.25\n",
        "i,variance\n1,3.5\n2,2\n3,0.25\n",
        "name,variance\nPC1,3.5\nPC2,2\nPC3,0.25\n",
        "explained_variance,ratio\n3.5,0.61\n2,0.35\n0.25,0.04\n",
        "share,Eigenvalue\n0.61,3.5\n0.35,2\n0.04,0.25\n",
    ],
)
def test_every_layout_of_eigenvalues_gives_one_column(tmp_path, text):
    assert read(tmp_path, text).frame.to_numpy().tolist() == [[3.5], [2], [0.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,5\n0,25\n0,125\n", "decimal commas"),
        ("0\n3.5\n2\n0.25\n", "header_line=1"),
        (",0\n0,3.5\n1,2.5\n2,0.25\n", "header_line=1"),
        ("about 3.5\n2\n0.25\n", "no number itself"),
        ("\uff13\uff0e\uff15\n2\n0.25\n", "no number itself"),
        ("#DIV/0!\n2\n0.25\n", "no number itself"),
    ],
)
def test_a_layout_that_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(rj.InputError, match=message):
        read(tmp_path, text)


def test_a_missing_eigenvalue_at_the_end_of_a_line_is_kept_to_be_refused(tmp_path):
    assert np.isnan(read(tmp_path, "3.5,2,nan\n").frame.iloc[2, 0])


def test_a_table_loses_its_row_numbers_and_a_second_takes_its_names(tmp_path):
    first = read(tmp_path, "id,a b,c,none\n1,4,2,\n2,6,9,\n3,5,1,\n")
    assert list(first.frame) == ["a b", "c"]
    assert "'id', 'none'" in first.notes[0]
    second = read(tmp_path, "C,other,A_B\n2,0,4\n9,0,6\n1,0,5\n", like=first.frame)
    pd.testing.assert_frame_equal(second.frame, first.frame, check_like=True)


@pytest.mark.parametrize(
    ("text", "remedy"), [("0\n0.25\n2\n3.5\n", "header_line"), ("2 1e-1\n1e-1 3\n", "delimiter")]
)
def test_what_could_be_misread_is_refused(tmp_path, text, remedy):
    with pytest.raises(rj.InputError, match=remedy):
        read(tmp_path, text)
