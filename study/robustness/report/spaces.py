"""The spaces of some robustness runs, as the report takes them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.errors import InputError
from study.records.damage import Damage
from study.records.rows import Status
from study.robustness.capacity import Capacity
from study.robustness.records import RobustnessRun
from study.robustness.rows import lacks_attack
from study.words import counted, listed


@dataclass(frozen=True)
class Space:
    name: str
    """With its run's, if several runs are reported."""
    run: RobustnessRun
    manifest: Mapping[str, Any]
    capacity: Capacity


def load_spaces(runs: Sequence[RobustnessRun]) -> tuple[list[Space], list[str]]:
    """The spaces that have an attacked model, and what a reader must know before trusting them."""
    spaces, notices = [], []
    stems = Counter(run.folder.resolve().name for run in runs)
    for run in runs:
        manifest, stored = run.manifest(), run.rows()
        if not stored:
            raise InputError(f"{run.folder} has no finished training yet. Try again when it has.")
        settings, stem = manifest["settings"], run.folder.resolve().name
        prefix = "" if len(runs) == 1 else f"{stem if stems[stem] == 1 else run.folder}/"
        notices += [prefix + note for note in Damage.of(run).notes()]
        for own, entry in manifest["spaces"].items():
            rows = [stored[key] for key in sorted(stored) if key.space == own]
            notes = list(manifest["data"][own]["notes"])
            done = sum(not lacks_attack(row, settings["attacks"]) for row in rows)
            if done < (planned := len(entry["widths"]) * settings["repeats"]):
                notes.append(f"The study is unfinished: {done} of {planned} trainings are done.")
            for status in (Status.FAILED, Status.DIVERGED, Status.COLLAPSED):
                if widths := [row["width"] for row in rows if row["status"] == status]:
                    notes.append(
                        f"Left out {counted(len(widths), 'training')} that {status}, at width"
                        f" {listed(map(str, sorted(set(widths))))}."
                    )
            notices += [f"{prefix}{own}: {note}" for note in notes]
            if attacked := [row for row in rows if row["status"] == Status.OK]:
                spaces.append(Space(prefix + own, run, manifest, Capacity(attacked)))
    return spaces, notices
