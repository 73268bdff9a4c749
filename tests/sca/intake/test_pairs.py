"""The search for masked values, with stored masks and without."""

import numpy as np
import pytest

from study.sca.aes import SBOX
from study.sca.intake import pair_screen
from study.sca.intake.masking import find_masking
from study.sca.intake.pairs import search_pairs
from study.sca.intake.repeats import Labelling
from study.sca.intake.snr import Model
from study.sca.intake.survey import survey
from study.sca.leakage import BITS, Leakage
from tests.captures import capture, group_of
from tests.masked_devices import BYTE, EQUAL, MASK_AT, MASKED_AT, masked_device, without_masks


def group(arrays):
    return group_of(arrays["traces"], {k: v for k, v in arrays.items() if k != "traces"})


def masked_values(arrays):
    return find_masking(traces := group(arrays), survey(traces)).values


@pytest.mark.parametrize("seed", range(3))
def test_the_screen_names_the_pair_that_a_regression_of_every_product_names(seed, monkeypatch):
    monkeypatch.setattr(pair_screen, "_TILES", (7, 7))
    rng = np.random.default_rng(seed)
    traces, labels = rng.uniform(size=(3000, 23)), rng.integers(256, size=3000, dtype=np.uint8)
    weights = BITS.sum(axis=1, keepdims=True)
    labelling = Labelling(labels, labels, np.arange(3000), [Model(weights), Model(BITS)])
    with pair_screen.core_pool() as pool:
        found = pair_screen.PairScreen(group_of(traces, {})).best_pairs(labelling, pool)
    centred, (first, second) = traces - traces.mean(axis=0), np.triu_indices(23)
    products = centred[:, first] * centred[:, second]
    for pairs, terms in zip(found, (weights, BITS), strict=True):
        basis = np.linalg.qr(terms[labels] - terms[labels].mean(axis=0))[0]
        scores = ((basis.T @ products) ** 2).sum(axis=0) / products.var(axis=0)
        naive = dict(zip(zip(first, second, strict=True), scores, strict=True))
        assert len(pairs) == 10
        assert [each.score for each in pairs] == pytest.approx([naive[p[1:]] for p in pairs], 0.1)
        assert naive[pairs[0][1:]] > 0.95 * scores.max()


@pytest.mark.parametrize(
    "device",
    [
        {},
        {"places": (20, 20), "count": 8000},
        {"weights": (EQUAL, np.resize([1, -1], 8))},
        {"weights": (3 * np.eye(8)[2],) * 2, "count": 400},
        {"leakage": Leakage.LAST_ID, "one_key": True},
        {"leakage": Leakage.HD_ID},
        {"leakage": Leakage.INPUT_ID},
    ],
)
def test_the_shares_are_found_without_masks(device):
    arrays = without_masks(masked_device(**device))
    (value,) = masked_values({name: each[: len(each) * 3 // 4] for name, each in arrays.items()})
    places = device.get("places", (MASK_AT, MASKED_AT))
    assert (value.leakage, value.byte) == (device.get("leakage", "id"), BYTE)
    assert value.samples == list(places) and not value.masks
    assert sorted(test.sample for test in value.tests) == list(places)


def test_the_stated_sensitivity_holds():
    weakest = search_pairs(group(masked_device(3000, 32))).weakest

    def found(snr):
        devices = (masked_device(3000, 32, np.sqrt(2 / snr), seed=seed) for seed in range(8))
        return sum(bool(search_pairs(group(each)).leaks) for each in devices)

    assert found(weakest) >= 5 and found(weakest / 3) == 0


def test_shares_that_are_spread_thinly_show_in_means_of_samples():
    arrays = without_masks(masked_device(samples=2, noise=0, places=(0, 1)))
    traces = np.random.default_rng(0).normal(0, 5, (4000, 160))
    traces[:, np.r_[32:48, 96:112]] += arrays["traces"].repeat(16, axis=1)
    (value,) = masked_values(arrays | {"traces": traces})
    assert value.factors == [(32, 48), (96, 112)]


def test_of_a_long_trace_the_samples_that_vary_most_are_paired():
    arrays = masked_device(samples=3000, places=(700, 2900))
    arrays["traces"][:, 1000:1500] *= 10
    search = search_pairs(group(arrays), work=7000 * 60**2)
    assert (search.samples, search.complete_up_to) == (60, 60)
    assert [leak.starts for leak in search.leaks] == [(700, 2900)]


@pytest.mark.parametrize("kind", ["one_key", "replay", "drift_counter", "masked_text"])
def test_texts_and_drift_are_not_taken_for_shares(kind):
    assert not masked_values(capture(kind, seed=6))


def test_a_masked_text_is_no_share_however_many_traces_show_its_echo():
    arrays = masked_device(60_000, 32, 0.1, one_key=True)
    text = arrays["masks"][:, BYTE] ^ arrays["plaintext"][:, BYTE]
    arrays["traces"][:, MASKED_AT] = np.bitwise_count(text)
    assert survey(group(arrays)).shares, "the echo is significant"
    assert not masked_values(arrays)


def test_a_masked_text_is_no_share_where_inputs_repeat():
    arrays = masked_device(8000, noise=0.3)
    arrays |= {
        name: np.tile(arrays[name][:500], (16, 1)) for name in ("plaintext", "ciphertext", "key")
    }
    text = arrays["masks"][:, BYTE] ^ arrays["plaintext"][:, BYTE]
    arrays["traces"][:, MASKED_AT] = np.bitwise_count(text)
    assert not masked_values(arrays)


def test_weak_leaks_at_first_order_do_not_shorten_the_search():
    arrays = without_masks(masked_device(samples=500))
    arrays["traces"][:, :4] += (
        0.06 * np.bitwise_count(SBOX[arrays["plaintext"] ^ arrays["key"]])[:, :4]
    )
    first_order = survey(traces := group(arrays))
    assert len(first_order.sure_peaks) == 4
    assert find_masking(traces, first_order).search.samples == 500


def test_one_share_alone_is_no_masked_value():
    assert not masked_values(masked_device(weights=(0 * EQUAL, EQUAL)))


@pytest.mark.parametrize(
    ("columns", "own", "table"),
    [([*range(2, 16), 0, 1], 5, 15), ([0, 0, *range(2, 16), 0, 1], 7, 17), ([1, 9, 7], 2, 0)],
    ids=["ASCAD with a fixed key", "ASCAD with variable keys", "another order"],
)
def test_stored_masks_are_matched_to_their_values(columns, own, table):
    arrays = masked_device(1000, noise=3)
    outputs, shared = SBOX[(arrays["plaintext"] ^ arrays["key"])[:, BYTE]], arrays["masks"][:, 1]
    arrays["traces"][:, [3, 21]] += np.bitwise_count(np.stack([shared, shared ^ outputs], axis=1))
    (value,) = masked_values(arrays | {"masks": arrays["masks"][:, columns]})
    assert (value.byte, value.pair) == (BYTE, None)
    places = {mask.mask: (mask.sample, masked.sample) for masked, mask in value.shares}
    assert places == {own: (MASK_AT, MASKED_AT), table: (3, 21)}


def test_a_masked_byte_is_found_beside_an_unmasked_one():
    arrays = without_masks(masked_device(24_000))
    arrays["traces"][:, 5] += np.bitwise_count(SBOX[(arrays["plaintext"] ^ arrays["key"])[:, 0]])
    found = find_masking(traces := group(arrays), survey(traces))
    assert [value.byte for value in found.values] == [BYTE] and found.search.traces == 20_000


def test_the_square_of_a_first_order_leak_is_no_masked_value():
    arrays = without_masks(masked_device(weights=(0 * EQUAL,) * 2))
    outputs = SBOX[(arrays["plaintext"] ^ arrays["key"])[:, BYTE]]
    arrays["traces"][:, 5] += np.exp(np.bitwise_count(outputs) / 2)
    assert search_pairs(group(arrays)).leaks and not masked_values(arrays)
