import numpy as np
import pytest

from study.errors import InputError
from study.sca.intake.division import by_input
from study.sca.intake.inputs import input_numbers
from study.sca.metrics.attack_sets import AttackSets
from study.traces import source
from tests.builders import random_fields
from tests.captures import group_of


def fit(available):
    return AttackSets.fit(available, None, None)


def numbered(order):
    fields = random_fields(np.random.default_rng(0), order.max() + 1)
    return input_numbers([{name: values[order] for name, values in fields.items()}])


ORDERS = {
    "replayed": np.tile(np.arange(400), 10),
    "in runs": np.arange(4000) // 7,
    "shuffled": np.random.default_rng(0).integers(1000, size=4000),
    "fixed against random": np.arange(4000) * (np.arange(4000) % 2),
    "short list": np.tile(np.arange(80), 50),
}


@pytest.mark.parametrize("group_size", [None, 3000])
@pytest.mark.parametrize("name", ORDERS)
def test_no_input_both_profiles_and_is_attacked(name, group_size):
    order = ORDERS[name]
    division = by_input(numbered(order), group_size, None, fit)
    profiling, attack = division.profiling, division.attack
    assert not set(order[profiling]) & set(order[attack])
    selection, confirmation = np.split(attack, 2)
    assert len(set(order[selection]) & set(order[confirmation])) <= 1
    assert len(set(order[confirmation])) >= 19 and len(profiling) > 1400
    assert len({*profiling, *attack}) == len(profiling) + division.sets.total
    assert not group_size or profiling.max() < group_size <= attack.min()


def test_a_fixed_text_profiles_only_when_the_others_run_out():
    order = ORDERS["fixed against random"]
    for largest, fixed in ((None, 0), (1000, 0), (1500, 0), (3000, 1500)):
        division = by_input(numbered(order), None, largest, fit)
        is_fixed = order[division.profiling] == 0
        assert is_fixed.tolist() == [False] * (len(is_fixed) - fixed) + [True] * fixed
        assert len(is_fixed) == (largest or 1500) and order[division.attack].all()


def test_sizes_that_leave_no_input_to_attack_are_refused():
    with pytest.raises(InputError, match="inputs repeat: 4,000 traces have 400 pairs"):
        by_input(numbered(ORDERS["replayed"]), None, 3995, fit)


@pytest.mark.parametrize("seed", range(6))
def test_rows_are_read_in_any_order(seed, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 200)
    rng = np.random.default_rng(seed)
    traces, fields = rng.normal(size=(300, 5)), random_fields(rng, 300)
    order = rng.permutation(300)[: (20, 280)[seed % 2]]
    order = np.sort(order) if seed < 2 else order
    taken = group_of(traces, fields).taken(order).part(3, 18 if seed % 2 == 0 else 270)
    wanted = order[3:][: taken.count]
    assert (np.concatenate(list(taken.blocks(slice(1, 4)))) == traces[wanted, 1:4]).all()
    assert (taken.fields["plaintext"] == fields["plaintext"][wanted]).all()
