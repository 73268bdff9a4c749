"""The time of a first look at aligned traces, beside that of reading the file.

python -m benchmarks.first_look [--traces 100000] [--samples 1000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from study.sca.intake.cleaning import cleaned
from study.sca.intake.loading import open_data
from study.sca.intake.looking import look_at
from study.sca.intake.slip_search import find_slips
from study.sca.unmasked_device import UnmaskedDevice
from study.traces.formats import hdf5
from study.traces.options import PreparationOptions


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def timed(path):
    """CPU-seconds to read the file, to check it, and to look at it."""
    options = PreparationOptions()
    opened = open_data(path, options)
    kept = [np.ones(group.count, bool) for group in opened.uncut.groups]

    def look():
        seen = look_at(opened.uncut, opened.preprocessing, options)
        assert seen.preprocessing.is_plain and find_slips(seen, opened.uncut, kept) == ([], [])
        assert not seen.masking.values

    def read():
        return [block.max() for group in opened.uncut.groups for block in group.blocks()]

    return seconds(read), seconds(lambda: cleaned(opened.source)), seconds(look)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # The first file loads the kernels.
        for leakage, count in (("hw", 500), ("hw", arguments.traces), (None, arguments.traces)):
            path = Path(folder, f"{leakage}{count}.h5")
            source = UnmaskedDevice(leakage, samples=arguments.samples).source(count, 200)
            hdf5.write(path, source, lambda group: np.zeros(group.count, np.uint8))
            read, checks, look = timed(path)
            if count == arguments.traces:
                name = "A leak" if leakage else "No leak"
                print(f"{name}: reading {read:.2f} s, checks {checks:.2f} s, look {look:.2f} s")


if __name__ == "__main__":
    main()
