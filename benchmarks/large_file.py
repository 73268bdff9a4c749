"""Peak memory of a whole study on a window of a 20 GB file. Needs Linux, and that much free disk.

python -m benchmarks.large_file [--gigabytes 20] [--folder DIR]
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks.peak_memory import watched_study
from study.sca.simulator import Device, Simulator

SAMPLES = 100_000
WINDOW = slice(50_000, 51_400)


def write_traces(path: Path, count: int) -> None:
    """Simulated inside the window, and one repeated block of noise around it."""
    group = (
        Simulator(Device.HARDWARE, 11, 3.0, WINDOW.stop - WINDOW.start).source(count, 1).profiling
    )
    padded = np.random.default_rng(0).integers(-50, 50, (1000, SAMPLES), np.int8)
    with h5py.File(path, "w") as file:
        file.update(group.fields)
        traces, start = file.create_dataset("traces", (count, SAMPLES), np.int8), 0
        for block in group.blocks():
            for part in np.array_split(block, -(-len(block) // len(padded))):
                padded[: len(part), WINDOW] = part
                traces[start : start + len(part)] = padded[: len(part)]
                start += len(part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=20)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = Path(folder, "large.h5")
        write_traces(path, int(arguments.gigabytes * 1e9 / SAMPLES))
        options = [
            "--space=examples/small_mlp_hd.toml",
            f"--data={path}",
            f"--out={folder}/run",
        ]
        options += [
            f"--window={WINDOW.start}:{WINDOW.stop}",
            "--models=4",
            "--epochs=1",
            "--first-look=off",
        ]
        peak, seconds = watched_study(*options)
        size = path.stat().st_size / 1e9
    print(f"A file of {size:.1f} GB: {peak:.2f} GB at the peak, {seconds:.0f} s")


if __name__ == "__main__":
    main()
