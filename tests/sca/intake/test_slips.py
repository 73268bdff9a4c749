import numpy as np
import pytest

from study.errors import InputError
from study.sca.intake.looking import look_at
from study.sca.intake.slip_search import find_slips
from study.sca.intake.stretches import describe_slips, repaired
from study.sca.planning.capture import AS_THEY_ARE
from study.sca.unmasked_device import UnmaskedDevice
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.source import TraceSource
from tests.captures import DRIFTING, capture, group_of

ROWS = np.arange(3000)


def slips_in(arrays, attack_from=None):
    group = group_of(arrays.pop("traces"), arrays)
    groups = (
        [group.part(0, attack_from), group.part(attack_from, group.count)]
        if attack_from
        else [group]
    )
    source = TraceSource("test", *groups)
    look = look_at(source, Preprocessing.cutting((0, group.samples)), AS_THEY_ARE)
    return group, *find_slips(look, source, [np.ones(each.count, bool) for each in groups])


def device(**options):
    return UnmaskedDevice("hw", **{"samples": 24, "noise": 1.5} | options).capture(2000, 1000)


@pytest.mark.parametrize(
    "belongs_to",
    [
        ROWS - 1,
        ROWS + 10,
        ROWS - (ROWS >= 2700),
        ROWS + 20 * (ROWS >= 900),
        ROWS + (ROWS >= 60),
        ROWS + ROWS // 200,
    ],
    ids=["late", "early", "false trigger", "lost block", "at the start", "again and again"],
)
@pytest.mark.parametrize("keys", ["one", "fresh"])
def test_slipped_rows_get_their_own_texts_back(belongs_to, keys):
    arrays, belongs_to = device(keys=keys), belongs_to % len(ROWS)
    traces, texts = arrays["traces"], arrays["plaintext"]
    group, (stretches,), _ = slips_in(arrays | {"traces": traces[belongs_to]})
    mended = repaired(group, stretches)
    row_of = {text.tobytes(): row for row, text in enumerate(texts)}
    rows = [row_of[text.tobytes()] for text in mended.fields["plaintext"]]
    is_right = (np.concatenate(list(mended.blocks())) == traces[rows]).all(axis=1)
    assert is_right.mean() > 0.995 and len(set(rows)) == len(rows) > 2700


def test_the_row_of_a_slip_is_named():
    arrays = device()
    _, (stretches,), _ = slips_in(arrays | {"traces": arrays["traces"][ROWS - (ROWS >= 1200)]})
    row, rest = describe_slips(stretches).removeprefix("from about row ").split(" ", 1)
    assert abs(int(row.replace(",", "")) - 1200) < 25 and rest.endswith("the text 1 row earlier")


def test_rows_that_match_no_text_are_refused_by_number():
    arrays = device()
    arrays["traces"][2000:] = arrays["traces"][2000:][::-1]
    with pytest.raises(InputError, match=r"rows (1,9[89]\d|2,0[01]\d) to 2,999.*--slips keep"):
        slips_in(arrays)


def test_a_leak_that_changes_sign_halfway_is_refused_by_number():
    arrays = device()
    arrays["traces"][1700:] = 2 * arrays["traces"].mean(axis=0) - arrays["traces"][1700:]
    with pytest.raises(InputError, match=r"rows 1,[67]\d\d to 2,999"):
        slips_in(arrays)


def test_an_attack_group_without_the_leak_is_noted_and_left_as_it_is():
    arrays = device()
    arrays["traces"][2000:] = arrays["traces"][:1000]
    _, slips, (note,) = slips_in(arrays, attack_from=2000)
    assert slips == [] and "attack traces do not show" in note.text


def test_a_text_that_leaks_a_row_late_moves_nothing_but_is_noted():
    arrays = UnmaskedDevice(None, samples=80, leaking_texts=("plaintext",)).capture(2000, 1000)
    _, slips, (note,) = slips_in(arrays | {"traces": arrays["traces"][ROWS - 1]})
    assert slips == [] and "texts of 1 row earlier" in note.text


@pytest.mark.parametrize("leak", [0, 0.2, 3])
@pytest.mark.parametrize("kind", [*DRIFTING, "sessions", "fixed_against_random", "short_replay"])
def test_rows_that_are_in_step_stay_so(kind, leak):
    assert slips_in(capture(kind, leak=leak))[1:] == ([], [])
