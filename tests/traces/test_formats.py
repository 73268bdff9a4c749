import h5py
import numpy as np
import pytest

from study.errors import InputError
from study.protocol.plan import make_plan
from study.protocol.request import StudyRequest
from study.sca.leakage import AesTarget, Leakage
from study.sca.simulator import Device, Simulator
from study.traces import hdf5, source
from study.traces.formats import open_traces

SOURCE = Simulator(Device.MASKED, 2, 0.3).source(30, 400)
TRACES, FIELDS = next(SOURCE.attack.blocks()), dict(SOURCE.attack.fields)
TARGET = AesTarget(Leakage.ID, 2)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)


def checked(path):
    request = StudyRequest(("mlp_id",), out=path.parent / "run", data=path, sizes=(200,))
    return make_plan(request).data.fingerprint


def write_flat_hdf5(path, dtype="u1"):
    metadata = np.empty(400, [(name, dtype, 16) for name in reversed(FIELDS)])
    for name, values in FIELDS.items():
        metadata[name] = values
    with h5py.File(path, "w") as file:
        file["traces"], file["metadata"] = TRACES, metadata


WRITERS = {
    "plain": lambda path: np.savez(path, traces=TRACES, **FIELDS),
    "compressed": lambda path: np.savez_compressed(path, traces=TRACES, **FIELDS),
    "by column": lambda path: np.savez(path, traces=np.asfortranarray(TRACES), **FIELDS),
    "big-endian floats": lambda path: np.savez(path, traces=TRACES.astype(">f8"), **FIELDS),
    "one key, other names": lambda path: np.savez(
        path,
        Traces=TRACES,
        textin=FIELDS["plaintext"],
        CT=FIELDS["ciphertext"].view("i1"),
        key=FIELDS["key"][0],
    ),
    "side by side": lambda path: np.savez(
        path, traces=TRACES, data=np.hstack(list(FIELDS.values()))
    ),
    "renamed hdf5": write_flat_hdf5,
    "hdf5 with float bytes": lambda path: write_flat_hdf5(path, "f8"),
}


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_gives_the_same_traces(tmp_path, layout):
    WRITERS[layout](tmp_path / "a.npz")
    WRITERS["plain"](tmp_path / "b.npz")
    part = open_traces(tmp_path / "a.npz").profiling.part(70, 333)
    assert (np.concatenate(list(part.blocks())) == TRACES[70:333]).all()
    assert all((part.fields[name] == values[70:333]).all() for name, values in FIELDS.items())
    assert checked(tmp_path / "a.npz") == checked(tmp_path / "b.npz")


def test_simulated_traces_round_trip_through_ascad_hdf5(tmp_path):
    hdf5.write(tmp_path / "a.h5", SOURCE, lambda group: TARGET.true_labels(group.fields))
    opened = open_traces(tmp_path / "a.h5")
    assert opened.profiling.count == 30 and opened.attack.dtype == np.int8
    assert (np.concatenate(list(opened.attack.blocks())) == TRACES).all()
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["Attack_traces/labels"][:] == TARGET.true_labels(FIELDS)).all()


def with_nan():
    traces = TRACES.astype(float)
    traces[77, 3] = np.nan
    return {"traces": traces}


def with_repeats(start):
    arrays = {"traces": TRACES, **FIELDS}
    return {
        name: np.concatenate([values[:395], values[start : start + 5]])
        for name, values in arrays.items()
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"traces": None}, "no array named 'traces'. It holds: plaintext"),
        ({"key": None}, "need the key"),
        ({"traces": TRACES[:399]}, r"shaped \(400, 16\)"),
        ({"traces": TRACES[:, 0]}, "numbers shaped"),
        ({"traces": np.array([[{}]])}, "numbers shaped"),
        ({"key": np.array([{}] * 16)}, "cannot be read"),
        ({"plaintext": FIELDS["plaintext"] + 0.5}, "must hold bytes"),
        ({"pt": FIELDS["plaintext"]}, "could each be the plaintext"),
        ({"plaintext": 0 * FIELDS["plaintext"]}, "only 1 value"),
        ({"key": FIELDS["key"] ^ 1}, "not AES-128 of its plaintexts"),
        ({"key": np.zeros(32, "u1")}, "has 32 bytes"),
        ({"traces": 0 * TRACES}, "traces are identical"),
        ({"plaintext": FIELDS["plaintext"] & 7, "ciphertext": None}, "only 8 value"),
        ({"key": np.zeros(16, "u1"), "ciphertext": None}, "all zero, like a placeholder"),
        ({"traces": TRACES * (np.arange(400) < 350)[:, None]}, "attack set 2: 50 of 100 .* flat"),
        (with_repeats(200), "5 confirmation traces repeat selection traces"),
        (with_nan(), "trace 77 .* NaN"),
        (with_repeats(0), "5 attack traces repeat profiling traces"),
    ],
)
def test_files_that_would_mislead_are_refused(tmp_path, changes, message):
    arrays = {"traces": TRACES, **FIELDS} | changes
    np.savez(
        tmp_path / "a.npz", **{name: each for name, each in arrays.items() if each is not None}
    )
    with pytest.raises(InputError, match=message):
        checked(tmp_path / "a.npz")


@pytest.mark.parametrize("layout", ["plain", "compressed", "renamed hdf5"])
def test_a_file_cut_short_gets_a_message(tmp_path, layout):
    path = tmp_path / "a.npz"
    WRITERS[layout](path)
    content = path.read_bytes()
    for length in (0, 10, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"a\.npz"):
            checked(path)


def test_a_misnamed_attack_group_is_not_ignored(tmp_path):
    hdf5.write(tmp_path / "a.h5", SOURCE, lambda group: TARGET.true_labels(group.fields))
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file.move("Attack_traces", "Attack_trace")
    with pytest.raises(InputError, match="Attack_trace would go unused"):
        open_traces(tmp_path / "a.h5")
