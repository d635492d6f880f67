import numpy as np
import pytest
from scipy import stats

from reliability_jax._numerics.jackknife import BLOCKS, Estimate


def test_one_row_in_each_block_gives_students_interval():
    values = np.random.default_rng(0).standard_normal(25)
    reference = stats.ttest_1samp(values, 0).confidence_interval()
    assert Estimate.of_mean(values, np.arange(25)).interval() == pytest.approx(reference)


def test_copies_in_one_block_do_not_narrow_the_interval():
    values, blocks = np.random.default_rng(0).standard_normal(BLOCKS), np.arange(BLOCKS)
    copies = Estimate.of_mean(np.repeat(values, 7), np.repeat(blocks, 7))
    assert copies.interval() == pytest.approx(Estimate.of_mean(values, blocks).interval())


def test_differences_are_paired():
    first, noise = np.random.default_rng(0).standard_normal((2, BLOCKS))
    second = first + 0.1 + 0.01 * noise
    a, b = (Estimate.of_mean(values, np.arange(BLOCKS)) for values in (first, second))
    assert (b - a).interval() == pytest.approx(stats.ttest_rel(second, first).confidence_interval())
    assert ((b - a).side(0, 0.01), b.against(a, 0.01)) == (1, 0)


def test_a_share_of_one_keeps_wilsons_interval():
    certain = Estimate(1.0, np.ones(BLOCKS), trials=50)
    t = stats.t.ppf(0.975, BLOCKS - 1)
    assert certain.interval() == pytest.approx((50 / (50 + t**2), 1))
