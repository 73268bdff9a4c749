"""A small study from start to report, beside its --dry-run and the same trainings in Keras.

python -m benchmarks.whole_study [--keras PYTHON]
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.panel import SAMPLES
from benchmarks.rival import ask_keras, parser_with_keras
from study.sca.leakage import AesTarget, Leakage
from study.sca.simulator import Device, Simulator
from study.traces.formats import hdf5
from tests.scripts import run

TARGET = AesTarget(Leakage.HW, 2)
SOURCE = Simulator(Device.MASKED, 2, 0.3, SAMPLES).source(10_000, 100_000)
STUDY = ("--space=mlp_hw,cnn_hw", "--models=4", "--epochs=10", "--sizes=5000,10000")
"""With the paper's evaluation: 10 sets, each attacked 100 times with 5,000 traces."""


def keras_seconds(python, folder, trials):
    """One process per core, the slowest trainings first, as ours."""
    data, claims = folder / "arrays.npz", folder / "claims"
    np.savez(
        data,
        profiling=np.concatenate(list(SOURCE.profiling.blocks())),
        attack=np.concatenate(list(SOURCE.attack.blocks())),
        labels=TARGET.true_labels(SOURCE.profiling.fields),
        hypotheses=TARGET.hypotheses(SOURCE.attack.fields),
    )
    claims.mkdir()
    ordered = trials.sort_values("seconds", ascending=False).convert_dtypes()
    task = {"data": str(data), "claims": str(claims)}
    task["rows"] = json.loads(ordered.to_json(orient="records"))
    cores, started = len(os.sched_getaffinity(0)), time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(lambda _: ask_keras(python, task="study", **task), range(cores)))
    return time.perf_counter() - started


def main():
    python = parser_with_keras(__doc__).parse_args().keras
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        hdf5.write(folder / "traces.h5", SOURCE, lambda group: TARGET.true_labels(group.fields))
        command = [sys.executable, "run_study.py", *STUDY, "--remedies=dropout"]
        command += [f"--data={folder}/traces.h5", f"--out={folder}/run", "--first-look=off"]
        print("Dry run:", run([*command, "--dry-run"]).stdout.splitlines()[-1])
        started = time.perf_counter()
        run(command, timeout=None)
        ours, trials = time.perf_counter() - started, pd.read_parquet(folder / "run/trials.parquet")
        side = pd.read_parquet(folder / "run/attacks.parquet").query("method != 'best_epoch'")
        print(
            f"Ours: {ours:.0f} s for {len(trials)} trainings ({trials['seconds'].sum():.0f} s of"
            f" work) and {len(side)} auxiliary attacks ({side['seconds'].sum():.0f} s)",
            flush=True,
        )
        if python:
            theirs = keras_seconds(python, folder, trials)
            print(f"Keras and aisy-sca, the trainings alone: {theirs:.0f} s, {theirs / ours:.1f}×")


if __name__ == "__main__":
    main()
