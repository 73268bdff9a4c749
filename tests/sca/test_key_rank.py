import functools

import numpy as np
import pytest

from study.sca.metrics.key_rank import likeliest_keys, rank_bounds


def all_sums(totals):
    return functools.reduce(np.add.outer, totals)


@pytest.mark.parametrize("seed", range(20))
def test_the_bounds_hold_the_rank_that_enumeration_gives(seed):
    rng = np.random.default_rng(seed)
    totals = rng.normal(size=(4, 20)) * rng.choice([0.1, 1, 1000], size=(4, 1))
    totals[:, 0] += rng.choice([0, 2], size=4) * totals.std(axis=1)
    sums = all_sums(totals)
    rank = np.log2(1 + (sums > sums.flat[0]).sum())
    low, high = rank_bounds(totals)
    assert low <= rank <= high


def test_the_bounds_are_tight_and_a_byte_without_evidence_costs_up_to_eight_bits():
    totals = np.random.default_rng(0).normal(size=(16, 256))
    low, high = rank_bounds(totals)
    assert 100 < low <= high < low + 0.1
    totals[:, 0], totals[3] = 1000, 0
    assert rank_bounds(totals) == (0, 8)


@pytest.mark.parametrize("seed", range(5))
def test_the_likeliest_keys_come_in_the_order_of_enumeration(seed):
    totals = np.random.default_rng(seed).normal(size=(4, 12))
    sums = all_sums(totals)
    expected = np.unravel_index(np.argsort(-sums, axis=None)[:500], sums.shape)
    np.testing.assert_array_equal(likeliest_keys(totals, 500), np.stack(expected, axis=1))
