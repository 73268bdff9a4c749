"""Kills workers, a node and the driver at random moments, and cuts the journal mid-line.

python -m tests.faults --faults 30
"""

import argparse
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from study.records.damage import Damage
from study.sca.records import SideChannelRun
from study.sca.rows import RowKey
from tests.cluster import loopback_cluster
from tests.scripts import (
    assert_same_rows,
    descendants,
    journal_lines,
    run,
    small_study,
    start,
    wait_until,
)

KINDS = ("worker", "node", "driver", "journal", "worker")
"""A "journal" fault kills the driver too."""
SNAPSHOTS = ("--snapshot-minutes", 0)
"""After every epoch."""


def torment(folder, unbroken, kinds, options=(), seed=0, new_cpus=2):
    """Runs the small study through the faults, and compares it with the unbroken run.

    The first node has two CPUs, and one that replaces it has `new_cpus`.
    """
    rng, out, done = random.Random(seed), folder / "broken", Counter()
    with loopback_cluster() as cluster, (folder / "driver.log").open("w") as log:
        node = cluster.add_node(cpus=2)
        study = small_study(folder, out, "--address", cluster.address, *SNAPSHOTS, *options)
        driver = start(study, env=cluster.environment, stdout=log)
        saved, evicted = [], set()
        try:
            for kind in kinds:
                # Most faults hit a study that is at work; the others hit its start or recovery.
                if rng.random() < 0.75 or not saved:
                    pause(driver, out, seconds=180, rows=len(saved) + 1)
                    time.sleep(rng.uniform(0, 0.3))
                    wait_until(lambda: snapshots(out))
                else:
                    pause(driver, out, seconds=rng.uniform(0, 6), rows=len(saved) + 3)
                assert driver.poll() is None, f"the study ended early: {Path(log.name).read_text()}"
                if kind == "worker":
                    wait_until(lambda: workers(cluster))
                    with suppress(ProcessLookupError):
                        os.kill(rng.choice(workers(cluster)), signal.SIGKILL)
                elif kind == "node":
                    cluster.kill_node(node)
                    node = cluster.add_node(cpus=new_cpus)
                else:
                    driver.kill()
                    driver.wait()
                done["with a snapshot"] += bool(snapshots(out))
                assert journal_lines(out)[: len(saved)] == saved, "a finished row was lost"
                if kind == "journal":
                    # As if the power had failed while the last line was being written.
                    last, path = journal_lines(out)[-1], out / "journal.jsonl"
                    os.truncate(path, path.stat().st_size - rng.randrange(2, len(last)))
                    # A real cut comes before that row pushes another's weights out. After this one
                    # they are missing, and their training is rightly repeated.
                    evicted |= set(Damage.of(SideChannelRun(out)).redo)
                saved = journal_lines(out)
                if driver.poll() is not None:
                    driver = start(study, env=cluster.environment, stdout=log)
                done[kind] += 1
            assert driver.wait(timeout=600) == 0, Path(log.name).read_text()
        finally:
            driver.kill()
    lines = journal_lines(out)
    assert lines[: len(saved)] == saved, "a finished row was lost"
    counts = Counter(RowKey.of(json.loads(line)) for line in lines)
    assert {key for key, count in counts.items() if count > 1} <= evicted, "a row was doubled"
    assert not (out / "snapshots").exists()
    assert_same_rows(unbroken, out)
    return done


def pause(driver, out, seconds, rows):
    """For so long, or until the journal has so many rows: the study must outlast the faults."""
    end = time.monotonic() + seconds
    while time.monotonic() < end and len(journal_lines(out)) < rows and driver.poll() is None:
        time.sleep(0.02)


def snapshots(out):
    return list(out.glob("snapshots/*/*.safetensors"))


def workers(cluster):
    return [
        pid for pid, line in descendants(cluster.pid).items() if line.startswith("ray::StudyWorker")
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    options = ("--models", 3 * arguments.faults, "--repeats", 2)
    kinds = [KINDS[index % len(KINDS)] for index in range(arguments.faults)]
    random.Random(arguments.seed).shuffle(kinds)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(small_study(folder, folder / "unbroken", *options))
        done = torment(folder, folder / "unbroken", kinds, options, arguments.seed)
        print(
            f"{dict(done)}: all {len(journal_lines(folder / 'broken'))} rows equal the unbroken"
            " run's."
        )


if __name__ == "__main__":
    main()
