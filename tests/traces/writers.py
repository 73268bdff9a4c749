"""The same traces in every format and layout. Each writer returns the path to give to --data."""

import h5py
import numpy as np
import scipy.io
import trsfile
from trsfile.parametermap import TraceParameterDefinitionMap, TraceParameterMap
from trsfile.traceparameter import ByteArrayParameter

from study.sca.simulator import Device, Simulator
from study.traces.source import FIELD_NAMES

_GROUP = Simulator(Device.HARDWARE, 2, 1.0).source(1, 400).attack
TRACES = next(_GROUP.blocks())
FIELDS = {name: np.array(_GROUP.fields[name]) for name in FIELD_NAMES}
ARRAYS = {"traces": TRACES, **FIELDS}
BLOB = np.hstack(list(FIELDS.values()))


def npz(folder, save=np.savez, **changes):
    save(
        folder / "a.npz",
        **{name: each for name, each in (ARRAYS | changes).items() if each is not None},
    )
    return folder / "a.npz"


def hdf5(folder, arrays, name="a.h5", **options):
    with h5py.File(folder / name, "w", **options) as file:
        for key, values in arrays.items():
            file[key] = values
    return folder / name


def compound(dtype):
    metadata = np.empty(400, [(name, dtype, 16) for name in reversed(FIELDS)])
    for name, values in FIELDS.items():
        metadata[name] = values
    return metadata


def mat(folder, variables, name="a.mat", **options):
    scipy.io.savemat(folder / name, variables, **options)
    return folder / name


def npy_folder(folder):
    for name, values in zip(
        ("traces_50features", "plain", "CT", "key"), ARRAYS.values(), strict=True
    ):
        np.save(folder / f"{name}.npy", values)
    np.save(folder / "notes.npy", np.array([{}]))
    return folder


def mat_folder(folder):
    for name, values in zip(
        ("TestTraces", "TestPlaintexts", "TestCiphertexts", "TestKeys"),
        ARRAYS.values(),
        strict=True,
    ):
        mat(folder, {"x": values.astype(float)}, f"{name}.mat")
    return folder


def trs(folder, parameters):
    maps = [
        TraceParameterMap(
            {name: ByteArrayParameter(values[row].tobytes()) for name, values in parameters.items()}
        )
        for row in range(400)
    ]
    headers = {trsfile.Header.TRS_VERSION: 1}
    if "LEGACY_DATA" not in parameters:
        definitions = TraceParameterDefinitionMap.from_trace_parameter_map(maps[0])
        headers = {
            trsfile.Header.TRS_VERSION: 2,
            trsfile.Header.TRACE_PARAMETER_DEFINITIONS: definitions,
        }
    with trsfile.open(str(folder / "a.trs"), "w", engine="TrsEngine", headers=headers) as file:
        file.extend(
            [
                trsfile.Trace(trsfile.SampleCoding.SHORT, *pair, title="t")
                for pair in zip(TRACES.astype("i2"), maps, strict=True)
            ]
        )
    return folder / "a.trs"


def chipwhisperer(folder):
    segments = folder / "a_data/traces"
    segments.mkdir(parents=True)
    lines = ["[Trace Management]"]
    for index, (rows, enabled) in enumerate(
        [(slice(0, 150), True), (slice(0, 9), False), (slice(150, 400), True)]
    ):
        lines += [
            rf"tracefile{index} = a_data\traces\config_{index}.cfg",
            f"enabled{index} = {enabled}",
        ]
        (segments / f"config_{index}.cfg").write_text(
            f"[Trace Config]\nnumTraces = {len(TRACES[rows])}\nprefix = s{index}_"
        )
        np.save(segments / f"s{index}_traces.npy", np.vstack([TRACES[rows], np.zeros(16)]))
        (segments / f"s{index}_knownkey.npy").write_bytes(b"never read")
        for name, values in zip(("textin", "textout", "keylist"), FIELDS.values(), strict=True):
            np.save(segments / f"s{index}_{name}.npy", values[rows])
    (folder / "a.cwp").write_text("\r\n".join([*lines, "[ChipWhisperer]", "[[General Settings]]"]))
    return folder / "a.cwp"


def padded(folder):
    """With flat traces at the start, and a trace with blank metadata in the middle."""
    arrays = {name: np.insert(values, [0, 0, 200], 0, axis=0) for name, values in ARRAYS.items()}
    arrays["traces"][202] = TRACES[0] + 1
    return npz(folder, **arrays)


TRANSPOSED = {name: np.ascontiguousarray(values.T) for name, values in ARRAYS.items()}
NO_FIELDS = dict.fromkeys(FIELDS)

WRITERS = {
    "npz": npz,
    "npz, compressed": lambda folder: npz(folder, np.savez_compressed),
    "npz, by column": lambda folder: npz(folder, traces=np.asfortranarray(TRACES)),
    "npz, transposed": lambda folder: npz(folder, **TRANSPOSED),
    "npz, compressed and transposed": lambda folder: npz(folder, np.savez_compressed, **TRANSPOSED),
    "npz, big-endian floats": lambda folder: npz(
        folder, **{name: each.astype(">f8") for name, each in ARRAYS.items()}
    ),
    "npz, one key, signed bytes": lambda folder: npz(
        folder, key=FIELDS["key"][0], plaintext=FIELDS["plaintext"].view("i1")
    ),
    "npz, side by side": lambda folder: npz(folder, **NO_FIELDS, data=BLOB),
    "npz, compound": lambda folder: npz(folder, **NO_FIELDS, metadata=compound("u1")),
    "npz, padded": padded,
    "hdf5, renamed": lambda folder: hdf5(
        folder, {"traces": TRACES, "metadata": compound("u1")}, "a.dat"
    ),
    "hdf5, float bytes": lambda folder: hdf5(
        folder, {"Traces": TRACES, "metadata": compound("f8")}
    ),
    "ets": lambda folder: hdf5(
        folder,
        {"traces": TRACES}
        | {f"metadata/{name}": each.astype("i8") for name, each in FIELDS.items()},
        "a.ets",
    ),
    "mat 7.3": lambda folder: hdf5(folder, TRANSPOSED, "a.mat", userblock_size=512),
    "mat": lambda folder: mat(
        folder, ARRAYS | {"key": FIELDS["key"][0], "scope": "text"}, do_compression=True
    ),
    "mat, a struct": lambda folder: mat(folder, {"capture": TRANSPOSED}),
    "npy folder": npy_folder,
    "mat folder": mat_folder,
    "trs 1": lambda folder: trs(folder, {"LEGACY_DATA": np.roll(BLOB, 16, axis=1)}),
    "trs 2": lambda folder: trs(
        folder, dict(zip(("INPUT", "OUTPUT", "KEY"), FIELDS.values(), strict=True))
    ),
    "chipwhisperer": chipwhisperer,
}
