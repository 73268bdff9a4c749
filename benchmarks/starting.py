"""One short study through the command and through Python, on Ray and inline, each in a new process.

python -m benchmarks.starting
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from study.options import flag
from study.sca.simulator import Device, Simulator

SPACE = Path("examples/small_mlp_hd.toml").resolve()
SHAPES = ((4_000, 50), (200_000, 700))
OPTIONS = {"models": 2, "epochs": 2, "remedies": "none"}


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    print("| Traces | Command, Ray | Python, Ray | Command, inline | Python, inline |")
    for count, samples in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            group = Simulator(Device.HARDWARE, 11, 4, samples).source(count, 1).profiling
            data, times = f"{folder}/traces.npz", []
            np.savez(data, traces=np.concatenate(list(group.blocks())), **group.fields)
            for inline in (False, True):
                options = OPTIONS | {"sizes": count // 2, "first_look": "off"}
                words = [f"{flag(name)}={value}" for name, value in options.items()]
                words += [f"--space={SPACE}", f"--data={data}", f"--out={folder}/command{inline}"]
                times.append(seconds("run_study.py", *words, *(["--inline"] if inline else [])))
                options |= {"inline": inline, "out": f"{folder}/python{inline}"}
                call = f"study.run({str(SPACE)!r}, dict(numpy.load({data!r})), **{options!r})"
                times.append(seconds("-c", f"import numpy, study; {call}"))
        print(f"| {count:,} × {samples} | {' | '.join(f'{each:.0f} s' for each in times)} |")


if __name__ == "__main__":
    main()
