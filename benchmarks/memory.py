"""Peak memory of a study with two workers on 1,400 int8 samples, at two numbers of traces.

python -m benchmarks.memory [--traces 30000 300000]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.panel import SAMPLES
from benchmarks.peak_memory import watched_study
from study.sca.leakage import AesTarget, Leakage
from study.sca.simulator import Device, Simulator
from study.traces.formats import hdf5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, nargs="+", default=[30_000, 300_000])
    target = AesTarget(Leakage.ID, 2)
    for count in parser.parse_args().traces:
        with tempfile.TemporaryDirectory() as folder:
            # ASCAD's split, with no more than its 100,000 attack traces.
            attack, path = min(count // 3, 100_000), Path(folder, "traces.h5")
            source = Simulator(Device.MASKED, 2, 0.3, SAMPLES).source(count - attack, attack)
            hdf5.write(path, source, lambda group: target.true_labels(group.fields))
            options = [
                "--space=mlp_id,cnn_id",
                f"--data={path}",
                f"--out={folder}/run",
                "--first-look=off",
            ]
            options += ["--models=2", "--epochs=1", "--remedies=none", f"--sizes={count - attack}"]
            peak, seconds = watched_study(*options)
        data = count * SAMPLES / 1e9
        print(f"{count:,} traces ({data:.2f} GB): {peak:.2f} GB at the peak, {seconds:.0f} s")


if __name__ == "__main__":
    main()
