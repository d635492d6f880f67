import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import reliability_jax as rj


@pytest.fixture
def ax():
    return Figure().subplots()


def curve(ax, label):
    return next(line.get_xydata() for line in ax.lines if line.get_label().startswith(label))


def test_the_reliability_diagram_skips_empty_bins_and_counts_rows(ax):
    assert rj.report.reliability_diagram([0.1, 0.8, 0.9], [0, 0, 1], bins=4, ax=ax) is ax
    np.testing.assert_allclose(curve(ax, "observed"), [[0.1, 0], [0.85, 0.5]])
    assert [text.get_text() for text in ax.texts] == ["1", "2"]
    with pytest.raises(ValueError, match="one curve"):
        rj.report.reliability_diagram(np.zeros((2, 3)), np.zeros((2, 3)), ax=ax)


def test_the_pit_histogram(ax):
    rj.report.pit_histogram(rj.Normal(np.zeros(4), 1), [-1, 1, 1, 1], bins=2, ax=ax)
    np.testing.assert_allclose(ax.patches[-1].get_data().values, [0.5, 1.5])


def test_the_pit_band_is_the_spread_of_a_binomial_count(ax):
    rows, bins = 100, 4
    rj.report.pit_histogram(rj.Normal(np.zeros(rows), 1), np.zeros(rows), bins=bins, ax=ax)
    band = next(patch for patch in ax.patches if patch.get_label().startswith("95%"))
    reach = 1.96 * stats.binom.std(rows, 1 / bins) * bins / rows
    np.testing.assert_allclose(band.get_bbox().intervaly, [1 - reach, 1 + reach], 1e-12)


def test_the_risk_coverage_plot(ax):
    rj.report.risk_coverage_plot([0.1, 0.9], [1, 0], ax=ax)
    np.testing.assert_allclose(curve(ax, "by uncertainty")[1:], [[0.5, 1], [1, 0.5]])
    np.testing.assert_allclose(curve(ax, "at best"), [[0.5, 0], [1, 0.5]])


def test_bands_show_both_parts_in_the_order_of_x(ax):
    rj.report.predictive_bands([2, 1], rj.Normal([0, 0], 2, epistemic_variance=3), ax=ax)
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in ax.collections]
    np.testing.assert_allclose(tops, stats.norm.ppf(0.95) * np.array([2, 1]))
    np.testing.assert_array_equal(curve(ax, "mean")[:, 0], [1, 2])
