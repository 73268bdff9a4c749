"""Labels with other than 256 guesses: DES, and a cipher that adds its key modulo some number."""

import numpy as np
import pytest

from examples import des
from study.analysis.whole_key import whole_keys
from study.attack.saved import run_verdicts
from study.errors import InputError
from study.sca.aes import SBOX
from study.sca.custom_target import CustomTarget
from study.sca.explanation import explain
from study.sca.intake.inputs import are_few
from study.sca.leakage import offsets_between, shifted
from study.sca.metrics.lead import key_lead
from study.sca.metrics.ranking import guess_scores, run_attacks
from study.sca.rows import Control
from tests.attack.devices import save
from tests.studies import tiny_study

TRACES, PROFILING = 3000, 2000


def blocks(rng, count):
    return rng.integers(256, size=(count, 8), dtype=np.uint8)


def des_capture(keys, leak, seed=0):
    """Every plaintext bit leaks. `leak` scales the weight of each S-box's output."""
    rng = np.random.default_rng(seed)
    fields = {"plaintext": blocks(rng, TRACES), "key": blocks(rng, 1).repeat(TRACES, axis=0)}
    if keys == "random":
        fields["key"][:PROFILING] = blocks(rng, PROFILING)
    if keys == "two":
        fields["key"][:PROFILING] = blocks(rng, 1)
    weights = [des.sbox_weight(fields, box, des.subkey(fields, box)) for box in range(8)]
    leaked = np.column_stack(
        [leak * np.transpose(weights), 3 * np.unpackbits(fields["plaintext"], 1)]
    )
    return {"traces": (leaked + rng.normal(size=leaked.shape)).astype(np.float32), **fields}


def des_study(folder, arrays, labels="sbox_weight", **options):
    data, labels = save(folder / "des.npz", arrays), f"{des.__file__}:{labels}"
    options |= {"data": data, "labels": labels, "sizes": (PROFILING,), "models": 1, "epochs": 1}
    run, _ = tiny_study(folder, "hw", **options)
    return run, run_verdicts(run)


def adding(guesses, **attributes):
    """Labels of a cipher that adds its key to two text bytes, modulo `guesses`."""
    table = np.random.default_rng(0).integers(16, size=guesses)

    def labels(fields, byte, guess):
        return table[(fields["plaintext"][:, :2] @ [256, 1] + guess) % guesses]

    labels.key_byte = lambda fields, byte: fields["key"][:, :2] @ [256, 1] % guesses
    vars(labels).update({"guesses": guesses} | attributes)
    return labels


def random_fields(count=2000):
    rng = np.random.default_rng(1)
    return {"plaintext": blocks(rng, count), "key": blocks(rng, count)}


def test_des_labels_follow_the_worked_example():
    """That of J. Orlin Grabbe, "The DES Algorithm Illustrated"."""
    texts = {"plaintext": "0123456789abcdef", "key": "133457799bbcdff1"}
    fields = {name: np.frombuffer(bytes.fromhex(x), np.uint8)[None] for name, x in texts.items()}
    subkeys = [des.subkey(fields, box) for box in range(8)]
    outputs = [des.sbox_output(fields, box, subkeys[box]) for box in range(8)]
    assert "".join(f"{each[0]:06b}" for each in subkeys) == f"{0x1B02EFFC7072:048b}"
    assert "".join(f"{each[0]:x}" for each in outputs) == "5c82b597"
    assert (np.sort(des.SBOXES) == np.arange(16)).all()


@pytest.mark.parametrize("box", [0, 3, 7])
def test_the_groups_of_des_are_its_sbox_inputs(box):
    fields = random_fields()
    target = CustomTarget.probed(des.sbox_weight, box, [fields])
    right = np.unpackbits(fields["plaintext"], axis=1)[:, des.IP[32:] - 1]
    expanded = right[:, (4 * box + np.arange(-1, 5)) % 32] @ [32, 16, 8, 4, 2, 1]
    assert (target.keyed_bytes(fields) == expanded ^ des.subkey(fields, box)).all()
    assert (target.hypotheses(fields).shape, target.classes) == ((2000, 64), 5)


def test_a_text_byte_that_does_not_meet_the_key_splits_no_group():
    def labels(fields, byte, guess):
        return SBOX[fields["plaintext"][:, 5] ^ guess] ^ fields["plaintext"][:, byte]

    fields = random_fields()
    target = CustomTarget.probed(labels, 2, [fields])
    assert (target.text_bytes(fields) == fields["plaintext"][:, 5]).all()


@pytest.mark.parametrize("guesses", [8, 26, 1000])
def test_a_key_that_is_added_gets_every_guess_once_and_keeps_its_groups(guesses):
    fields = random_fields()
    target = CustomTarget.probed(adding(guesses), 0, [fields])
    keys, offsets = target.key_bytes(fields), np.arange(guesses)
    guessed = shifted(keys[:, None], offsets, guesses)
    assert (guessed[:, 0] == keys).all() and (np.sort(guessed) == offsets).all()
    assert (offsets_between(keys[:, None], guessed, guesses) == offsets).all()
    assert (target.hypotheses(fields)[:, 7] == target.labels(fields, guessed[:, 7])).all()
    met, groups = fields["plaintext"][:, :2] @ [256, 1] % guesses, target.text_bytes(fields)
    assert len(set(zip(met, groups, strict=True))) == len(set(met))
    assert len(set(groups)) == min(guesses, 256)


@pytest.mark.parametrize(
    ("attributes", "byte", "message"),
    [
        ({"guesses": 1}, 0, "from 2 to 4,096"),
        ({"guesses": 2**32}, 0, "from 2 to 4,096"),
        ({"guesses": 26.0}, 0, "whole number"),
        ({"guesses": 13}, 0, "key_byte of --labels must return whole numbers from 0 to 12"),
        ({"key_parts": 8}, 8, "from 0 to 7"),
    ],
)
def test_wrong_counts_are_refused(attributes, byte, message):
    labels = adding(26)
    vars(labels).update(attributes)
    with pytest.raises(InputError, match=message):
        CustomTarget.probed(labels, byte, [random_fields()])


@pytest.mark.parametrize("guesses", [2, 26, 300])
def test_ranks_agree_with_sorting(guesses):
    rng = np.random.default_rng(guesses)
    outputs = rng.normal(size=(40, 256)).astype(np.float32)
    hypotheses = rng.integers(256, size=(40, guesses), dtype=np.uint8)
    totals = np.take_along_axis(outputs, hypotheses, axis=1).cumsum(axis=0, dtype=float)
    ranks = 1 + (totals > totals[:, :1]).sum(1) + (totals[:, 1:] == totals[:, :1]).sum(1) / 2
    curve, _ = run_attacks(guess_scores(outputs, hypotheses), np.arange(40, dtype=np.int32)[None])
    assert (curve == ranks).all()


@pytest.mark.parametrize("guesses", [16, 26, 64, 3329])
def test_few_keys_are_told_from_fresh_ones(guesses):
    drawn = np.random.default_rng(0).integers(guesses, size=(100, 2000))
    assert sum(are_few(keys, guesses) for keys in drawn) <= 3
    assert are_few(drawn[0] // 2, guesses) and are_few(drawn[0, :10].repeat(200), guesses)


def test_outputs_that_follow_the_text_alone_give_no_lead_beyond_its_bound():
    fields, rng = random_fields(), np.random.default_rng(0)
    fields["key"][:] = fields["key"][0]
    target = CustomTarget.probed(des.sbox_output, 4, [fields])
    hypotheses, groups = target.hypotheses(fields), target.keyed_bytes(fields)
    tables = rng.normal(size=(100, 64, 16)).astype(np.float32)
    assert max(key_lead(table[groups], hypotheses, groups) for table in tables) < 3.5


@pytest.mark.parametrize("keys", ["fixed", "two"])
def test_des_is_recovered(tmp_path, keys):
    _, (verdict,) = des_study(tmp_path, des_capture(keys, leak=1))
    assert verdict.label == "recovered" and verdict.confirmation.tn < 30
    assert Control.of(verdict.attack) is {"fixed": Control.WRONG_KEY, "two": Control.HELD_OUT}[keys]


def test_a_whole_round_key_of_des_is_recovered_after_random_keys(tmp_path):
    run, verdicts = des_study(tmp_path, des_capture("random", leak=1), byte="all")
    (whole,) = whole_keys(run, verdicts)
    assert [each.label for each in verdicts] == ["recovered"] * 8
    assert whole.bits == 48 and whole.ranks["high"].iloc[-1] == 0 < whole.ranks["low"].iloc[0] < 48


@pytest.mark.parametrize("keys", ["fixed", "two", "random"])
def test_des_that_leaks_only_its_text_claims_nothing(tmp_path, keys):
    _, (verdict,) = des_study(tmp_path, des_capture(keys, leak=0), "sbox_output")
    assert verdict.label in ("no evidence", "unconfirmed") and verdict.guesses == 64
    assert "256" not in " ".join(explain(verdict))
