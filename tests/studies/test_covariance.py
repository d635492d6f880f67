"""How spectra and tables become eigenvalues, and which sizes go with them."""

import numpy as np
import pandas as pd
import pytest

import reliability_jax as rj
from reliability_jax._inputs.spectra import checked_sources
from reliability_jax.studies._risk.covariance import Covariance
from reliability_jax.studies._risk.sizes import chosen_sizes

ROUNDING = 1e-12


def covariance(spectrum, ood_spectrum=None, signal_decay=0):
    return Covariance.of(*checked_sources(spectrum, ood_spectrum), signal_decay)


def table(seed, rows=30):
    random = np.random.default_rng(seed)
    values = random.standard_normal((rows, 4)) @ random.standard_normal((4, 4)) + seed
    return pd.DataFrame(values, columns=list("dbca"))


def test_eigenvalues_are_sorted_and_a_shifted_list_stays_paired_with_them():
    vectors = covariance([1, 9, 0, 4], [10, 90, 5, 40], signal_decay=2).vectors(3)
    np.testing.assert_allclose(vectors, [[9, 4, 1], [1, 1 / 4, 1 / 9], [90, 40, 10]])
    np.testing.assert_allclose(covariance([1, 9], 1).vectors(2)[2], [1, 1 / 2])
    assert covariance(1, [1, 9]).length == 2


def test_a_shifted_table_is_measured_along_the_first_ones_eigenvectors():
    first, second = table(1), table(2)
    found = covariance(first.assign(site="x"), second[list("abcd")].assign(more=1))
    eigenvalues, basis = (part[..., ::-1] for part in np.linalg.eigh(first.cov()))
    moved = (second.mean() - first.mean()).to_numpy()
    moment = basis.T @ (second.cov().to_numpy() + np.outer(moved, moved)) @ basis
    np.testing.assert_allclose(found[:2], [eigenvalues, np.diag(moment)], 1000 * ROUNDING)
    assert "'site'" in found.notes[0]
    np.testing.assert_allclose(covariance(first.cov()).spectrum, eigenvalues, 1000 * ROUNDING)


def test_directions_that_a_table_lacks_are_exactly_zero_unless_the_shift_reaches_them():
    first = table(1, rows=3).assign(e=0.1)
    same, other = covariance(first, first), covariance(first, table(2).assign(e=0.1))
    assert same.spectrum[2:].tolist() == same.ood_spectrum[2:].tolist() == [0, 0, 0]
    total = table(2).var().sum() + ((table(2).mean() - first.mean()) ** 2).sum()
    assert other.ood_spectrum.sum() == pytest.approx(total, ROUNDING)


def test_rows_with_gaps_are_left_out_aloud():
    gappy = table(1)
    gappy.loc[0, "b"] = np.nan
    found = covariance(gappy)
    np.testing.assert_allclose(found.spectrum, covariance(table(1)[1:]).spectrum, ROUNDING)
    assert "1 of 30 rows" in found.notes[0]


@pytest.mark.parametrize(
    ("spectrum", "message"),
    [
        (np.eye(2), "as a DataFrame"),
        ([], "from 1 to"),
        ([0, 0], "all are 0"),
        ("s.csv", "read_spectrum"),
        ([1e200], "change its units"),
        (pd.DataFrame({"a": [1, 1, 1], "b": [2, 2, 2]}), "is constant"),
        (pd.DataFrame({"a": [1, np.inf, 1], "b": [1, 2, 3]}), "row 2 of 'a'"),
        (pd.DataFrame({"a": [1, np.nan], "b": [1, 2]}), "needs 2 whole rows"),
        (pd.DataFrame({"a": [1, 2], "b": [2, 1]}), "negative eigenvalue -1"),
        (pd.DataFrame({"a": ["x"]}), "no column of numbers"),
    ],
)
def test_a_bad_spectrum_is_refused_by_name(spectrum, message):
    with pytest.raises(rj.InputError, match="spectrum") as refusal:
        covariance(spectrum)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("n", "length", "rows", "features"),
    [
        (None, None, [100], [50, 100, 400]),
        (None, 150, [100], [50, 100, 150]),
        (None, 6400, [100], [50, 100, 400, 800, 1600, 3200, 6400]),
        (None, 8, [4, 8, 32], [8]),
        (100, 8, [100], [1, 8]),
    ],
)
def test_default_sizes_pass_the_peak_and_end_at_the_whole_spectrum(n, length, rows, features):
    sizes = chosen_sizes(n, None, length, (0.5, 1, 4))
    assert (sizes.n.tolist(), sizes.d.tolist()) == (rows, features)


def test_a_matrix_that_rounding_has_left_asymmetric_is_no_table_of_data():
    matrix = np.eye(4) + 0.4 * np.eye(4, k=1) + 0.4 * np.eye(4, k=-1)
    rounded = pd.DataFrame(matrix + 1e-8 * np.eye(4, k=3), columns=list("abcd"))
    np.testing.assert_allclose(covariance(rounded).spectrum, np.linalg.eigvalsh(matrix)[::-1], 1e-7)
    assert "taken for rows of data" in covariance(table(0, rows=4)).notes[0]


@pytest.mark.parametrize("labels", [True, False])
def test_a_matrix_that_loses_a_column_loses_its_row(tmp_path, labels):
    matrix, shifted = table(0).cov(), table(1)[list("abcd")].cov()
    right = covariance(*(each.drop(index="b", columns="b") for each in (matrix, shifted)))
    matrix.to_csv(tmp_path / "id.csv", index=labels)
    shifted.to_csv(tmp_path / "ood.csv", index=labels)
    read = rj.io.read_spectrum(tmp_path / "id.csv", drop="b").frame
    like = rj.io.read_spectrum(tmp_path / "ood.csv", like=read.select_dtypes("number")).frame
    in_python = matrix.drop(columns="b"), shifted.reset_index(drop=True)
    for found in (covariance(read, like), covariance(*in_python)):
        np.testing.assert_allclose(found[:2], right[:2], 1e-10)
