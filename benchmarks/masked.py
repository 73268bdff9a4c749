"""The time and memory of the search for masked values and of the attacks on them. Needs Linux.

python -m benchmarks.masked [--traces 200000] [--samples 1400] [--bytes 1] [--noise 2] [--no-masks]
    [--inline]

It is a whole study on two of Ray's workers or inline, with one tiny network for one epoch.
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks.peak_memory import watched_study
from study.analysis import verdict_table
from study.sca.aes import SBOX

ATTACK_TRACES = 20_000
SPACE = 'extends = "mlp_id"\nneurons = 10\ndense_layers = 1\nbatch_size = 1000\n'


def write_traces(path: Path, arguments: argparse.Namespace) -> None:
    """Each share leaks in nine int8 samples, with bit weights of its own."""
    rng, count = np.random.default_rng(0), arguments.traces + ATTACK_TRACES
    plaintext, key, masks = rng.integers(256, size=(3, count, 16), dtype=np.uint8)
    key[arguments.traces :] = key[-1]
    shares = np.hstack(
        [each[:, : arguments.bytes] for each in (masks, masks ^ SBOX[plaintext ^ key])]
    )
    centres = (np.arange(shares.shape[1]) + 0.5) * arguments.samples / shares.shape[1]
    bumps = np.exp(-(((np.arange(arguments.samples) - centres[:, None]) / 2) ** 2) / 2)
    shapes = bumps.repeat(8, axis=0) * rng.uniform(0.5, 1.5, (8 * len(bumps), 1))
    with h5py.File(path, "w") as file:
        file.update({"plaintext": plaintext, "key": key})
        file.update({} if arguments.no_masks else {"masks": masks})
        traces = file.create_dataset("traces", (count, arguments.samples), np.int8)
        for start in range(0, count, 5000):
            signal = (np.unpackbits(shares[start : start + 5000], axis=1) - 0.5) @ shapes
            noisy = signal + rng.normal(0, arguments.noise, signal.shape)
            traces[start : start + 5000] = np.rint(noisy * 127 / (6 + 6 * arguments.noise))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=200_000)
    parser.add_argument("--samples", type=int, default=1400)
    parser.add_argument("--bytes", type=int, default=1, help="how many key bytes leak")
    parser.add_argument("--noise", type=float, default=2)
    parser.add_argument("--no-masks", action="store_true")
    parser.add_argument("--inline", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        data, space, out = (Path(name, each) for each in ("masked.h5", "tiny.toml", "run"))
        write_traces(data, arguments)
        space.write_text(SPACE)
        options = [f"--data={data}", f"--space={space}", f"--out={out}", "--remedies=none"]
        options += ["--models=1", "--epochs=1", f"--sizes={arguments.traces}"]
        peak, seconds = watched_study(*options, *(["--inline"] if arguments.inline else []))
        verdicts, size = verdict_table(out), data.stat().st_size / 1e9
    needed = verdicts.loc[verdicts["verdict"] == "recovered", "tn"]
    print(
        f"{seconds:.0f} s, and {peak - size:.2f} GB at the peak beyond {size:.2f} GB of traces."
        f" {len(needed)} of {arguments.bytes} bytes fell, to {needed.min():g} to {needed.max():g}"
        " traces."
    )


if __name__ == "__main__":
    main()
