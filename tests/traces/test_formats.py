import dataclasses
import random
import re

import h5py
import numpy as np
import pytest

from study.errors import InputError
from study.records.writer import RunWriter
from study.sca.intake import loading
from study.sca.intake.notes import Note, Topic
from study.sca.leakage import AesTarget, Leakage
from study.sca.planning.plan import make_plan
from study.sca.scheduling.executor import WorkerSetup, trace_arrays
from study.sca.scheduling.queue import JobQueue
from study.sca.simulator import Device, Simulator
from study.studies import make_request
from study.traces import arrays, source
from study.traces.formats import hdf5, open_traces
from study.traces.formats.hdf5 import read_hdf5
from study.training.examples import BlockArray
from study.training.host import Host
from tests.scripts import ROOT
from tests.traces import writers
from tests.traces.writers import ARRAYS, BLOB, FIELDS, NO_FIELDS, TRACES, WRITERS, npz

KEY = FIELDS["key"][0].tobytes()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(arrays, "_SEEK_FROM", 20)


def plan(path, byte=2, sizes=(200,), **options):
    options |= {"byte": byte, "sizes": sizes, "models": 1, "epochs": 1, "out": path.parent / "run"}
    return make_plan(make_request(space=ROOT / "examples/small_mlp_hd.toml", data=path, **options))


def first_row(made):
    arrays = {name: BlockArray(list(group.blocks())) for name, group in trace_arrays(made).items()}
    job = JobQueue(made.experiments, made.settings, []).take(1)
    row = WorkerSetup.of(made).executor(arrays)(job, Host())[-1].row
    return row | {"seconds": 0, "fingerprint": made.data.fingerprint}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    row = first_row(plan(npz(tmp_path_factory.mktemp("plain"))))
    # A row that ignored its traces would be the same for any reader.
    assert row["status"] == "ok"
    return row


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_gives_the_same_row_and_the_same_window(tmp_path, layout, expected):
    (tmp_path / "data").mkdir()
    path = WRITERS[layout](tmp_path / "data")
    assert first_row(plan(path)) == expected
    attack = plan(path, window=(3, 14), average=2).data.measurements.attack
    means = TRACES[200:, 3:13].reshape(200, 5, 2).mean(axis=2)
    assert (np.concatenate(list(attack.blocks())) == means).all()


@pytest.mark.parametrize(
    "layout",
    [
        "npz",
        "npz, compressed",
        "hdf5, renamed",
        "ets",
        "mat",
        "npy folder",
        "trs 1",
        "trs 2",
        "chipwhisperer",
    ],
)
def test_a_damaged_file_gets_a_message(tmp_path, layout):
    (tmp_path / "data").mkdir()
    path = WRITERS[layout](tmp_path / "data")
    victim = max(
        (each for each in (tmp_path / "data").rglob("*") if each.is_file()),
        key=lambda each: each.stat().st_size,
    )
    content, rng = victim.read_bytes(), random.Random(0)
    for length in (0, 10, 130, len(content) // 2, len(content) - 200):
        victim.write_bytes(content[:length])
        with pytest.raises(InputError, match=rf"{re.escape(path.name)}|{re.escape(victim.name)}"):
            plan(path)
    refused = 0
    for place in range(0, 130, 6):
        victim.write_bytes(content[:place] + rng.randbytes(4) + content[place + 4 :])
        try:
            plan(path)
        except InputError:
            refused += 1
    assert refused


def repeating(start):
    return {
        name: np.concatenate([values[:395], values[start : start + 5]])
        for name, values in ARRAYS.items()
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"traces": None, "scope": TRACES},
            r"--field traces=NAME. It holds: .*scope \(400 × 16 int8\)",
        ),
        ({"traces": np.array([[{}]])}, "--field traces=NAME"),
        ({"ct": FIELDS["ciphertext"]}, "could each be the ciphertext. Choose one with --field"),
        ({"key": None, "round_key": FIELDS["key"]}, "need its key.*--key HEX"),
        ({**NO_FIELDS, "data": BLOB[:, :32]}, "--field ciphertext=NAME .NAME:0:16"),
        ({"traces": TRACES[:399, :12]}, "lengths disagree"),
        ({"traces": TRACES[:, 0]}, "must be shaped"),
        ({"plaintext": FIELDS["plaintext"] + 0.5}, "must hold bytes"),
        ({"key": FIELDS["key"] ^ 1}, "not AES of the plaintexts"),
        ({"key": np.ones(20, "u1")}, "has 20 bytes"),
        ({"key": np.zeros(16, "u1"), "plaintext": None}, "all zero, like a placeholder"),
        ({"ciphertext": 0 * FIELDS["ciphertext"], "plaintext": None}, "only 1 value"),
        ({"ciphertext": FIELDS["ciphertext"] & 7, "plaintext": None}, "only 8 value"),
        ({"traces": 0 * TRACES}, "every trace is a flat line"),
        ({"traces": TRACES[[0] * 400]}, "are identical"),
        ({"traces": np.where(np.arange(400)[:, None] == 77, np.nan, TRACES)}, "trace 77 .* NaN"),
        (
            {"key": FIELDS["key"] ^ (np.arange(400) >= 300)[:, None]},
            "in 100 traces, from number 300 on",
        ),
        ({"key": None, "key10": FIELDS["key"]}, "need its key"),
        ({name: each[:16] for name, each in ARRAYS.items()}, "square"),
        ({"attack_traces": TRACES[::-1] // 2}, "need the attack traces' ciphertext"),
        (
            {"attack_traces": TRACES[::-1] // 2, "attack_ct": FIELDS["plaintext"]},
            "--attack-key HEX",
        ),
        ({"plaintext": None, "labels": FIELDS["plaintext"]}, "labels match ours for no key byte"),
        (repeating(0), r"\b5 attack traces repeat profiling traces"),
        (repeating(200), r"\b5 confirmation traces repeat selection traces"),
        (
            {"plaintext": None, "labels": TRACES[:, 0].view("u1")},
            "labels match ours for no key byte",
        ),
    ],
)
def test_files_that_would_mislead_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        plan(npz(tmp_path, **changes))


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"key": None}, {"key": KEY}),
        ({"key": np.zeros(16, "u1")}, {"key": KEY}),
        ({**NO_FIELDS, "data": BLOB[:, :32]}, {"key": KEY}),
        ({"traces": TRACES.T}, {"field": {"traces": "traces:columns"}}),
        ({"traces": None, "Scope": TRACES}, {"field": {"traces": "scope"}}),
        (
            {**NO_FIELDS, "blob": BLOB},
            {
                "field": {
                    "plaintext": "blob:0:16",
                    "ciphertext": "blob:16:32",
                    "key": "blob:32:48",
                }
            },
        ),
    ],
)
def test_options_settle_what_the_file_leaves_open(tmp_path, changes, options, expected):
    assert plan(npz(tmp_path, **changes), **options).data.fingerprint == expected["fingerprint"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": bytes(range(16))}, "stores a key, and --key differs"),
        ({"window": (5, 17)}, "beyond its 16 samples"),
        ({"window": (5, 7), "average": 3}, "more than the window"),
        ({"field": {"plain": "x"}}, "Did you mean 'plaintext'"),
        ({"field": {"key": "x"}}, "names nothing"),
        ({"field": {"key": "key:8:24"}}, "not within its 16 bytes"),
        ({"attack_key": KEY}, "needs --attack-data"),
    ],
)
def test_mistakes_in_reading_options_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        plan(npz(tmp_path), **options)


def test_padding_and_constant_samples_are_handled_and_said(tmp_path):
    assert [note.text.partition(";")[0] for note in plan(writers.padded(tmp_path)).data.notes] == [
        "Left out 2 traces, flat",
        "Left out 1 trace, with all-zero metadata",
    ]
    assert plan(npz(tmp_path, traces=TRACES * (np.arange(16) > 1))).data.notes == (
        Note(Topic.SAMPLES, "2 constant samples will count as 0."),
    )


@pytest.mark.parametrize("options", [{}, {"key": KEY}])
def test_rows_without_a_key_or_with_a_stray_text_are_left_out(tmp_path, options):
    key, plaintext = FIELDS["key"].copy(), FIELDS["plaintext"].copy()
    key[350:], plaintext[7] = 0, 1
    made = plan(npz(tmp_path, key=key, plaintext=plaintext), **options)
    assert [note.text.partition(",")[0] for note in made.data.notes] == [
        "Left out 50 traces",
        "Left out 1 trace",
    ]
    assert made.data.measurements.attack.fields["key"].any(axis=1).all()


def test_overwritten_samples_fail_the_archives_checksum(tmp_path):
    path = npz(tmp_path)
    path.write_bytes(path.read_bytes().replace(TRACES[100].tobytes(), bytes(range(16))))
    with pytest.raises(InputError, match="Bad CRC"):
        plan(path)


def test_a_second_device_gives_the_attack_traces(tmp_path):
    other = Simulator(Device.HARDWARE, 2, 1.0, seed=1).source(1, 300).attack
    np.savez(
        tmp_path / "b.npz",
        traces=np.concatenate(list(other.blocks())),
        ciphertext=other.fields["ciphertext"],
    )
    made = plan(
        npz(tmp_path),
        sizes=None,
        attack_data=tmp_path / "b.npz",
        attack_key=other.fields["key"][0].tobytes(),
    )
    assert (made.settings.sizes[-1], made.data.measurements.attack.count) == (400, 300)
    assert not made.data.measurements.labelled(made.experiments[0].target).shares_key(400)
    with pytest.raises(InputError, match="400 attack traces repeat"):
        plan(npz(tmp_path), attack_data=writers.hdf5(tmp_path, ARRAYS))


def test_a_run_keeps_its_window(tmp_path):
    first = plan(npz(tmp_path), window=(2, 12), average=2)
    RunWriter(first.run, first.manifest)
    assert plan(tmp_path / "a.npz").data.fingerprint == first.data.fingerprint
    with pytest.raises(InputError, match="--window is 2:12 in this run, and is now 2:16"):
        plan(tmp_path / "a.npz", window=(2, None))


def test_ascad_files_round_trip_and_their_labels_give_the_byte(tmp_path):
    simulated, target = (
        Simulator(Device.HARDWARE, 7, 1.0).source(300, 200),
        AesTarget(Leakage.HD, 7),
    )
    hdf5.write(tmp_path / "a.h5", simulated, lambda group: target.true_labels(group.fields))
    opened = open_traces(tmp_path / "a.h5")
    assert (
        np.concatenate(list(opened.attack.blocks()))
        == np.concatenate(list(simulated.attack.blocks()))
    ).all()
    assert plan(tmp_path / "a.h5", byte=None).experiments[0].target.byte == 7
    assert "prepared for byte 7" in plan(tmp_path / "a.h5", byte=3).data.notes[0].text


def test_a_second_group_of_traces_is_never_ignored(tmp_path):
    groups = {
        f"{group}/{name}": values
        for group in ("Profiling_traces", "Other")
        for name, values in ARRAYS.items()
    }
    with pytest.raises(InputError, match="could each be the traces"):
        open_traces(writers.hdf5(tmp_path, groups))


def test_traces_larger_than_memory_are_refused_before_they_are_read(tmp_path):
    opened = open_traces(npz(tmp_path))
    huge = opened.with_groups([dataclasses.replace(opened.profiling, samples=10**12, read=None)])
    with pytest.raises(InputError, match="Give --window"):
        loading.check_fits_in_memory(huge)


def test_hdf5_links_within_the_file_are_followed(tmp_path):
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["Profiling_traces/key"], file["raw"] = np.arange(16), np.ones((3, 5))
        file["Attack_traces/key"] = file["Profiling_traces/key"]
        file["Attack_traces/traces"] = h5py.SoftLink("/raw")
        file["dangling"], file["far"] = h5py.SoftLink("/gone"), h5py.ExternalLink("other.h5", "/")
    arrays = read_hdf5(tmp_path / "linked.h5")
    assert set(arrays) == {
        "Profiling_traces/key",
        "Attack_traces/key",
        "Attack_traces/traces",
        "raw",
    }
    assert arrays["Attack_traces/traces"].load().shape == (3, 5)
