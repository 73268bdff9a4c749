"""Loads runs and plain tables into one trial dataframe."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from study.analysis.csv_table import column_name, read_cells
from study.analysis.schema import KEYS, normalised, typed
from study.errors import InputError
from study.records.damage import Damage
from study.records.manifest import run_folder
from study.records.rows import TRIALS
from study.sca.metrics.scores import Score
from study.sca.records import SideChannelRun
from study.sca.rows import ATTACKS, Row, RowKey

LARGEST_TABLE = 200 << 20


@dataclass(frozen=True)
class Source:
    """A run or a plain table."""

    name: str
    path: Path
    trials: pd.DataFrame
    run: SideChannelRun | None
    manifest: Mapping[str, Any]
    """Empty for a plain table."""
    auxiliary_rows: Sequence[Row] = ()

    @cached_property
    def damage(self) -> Damage[RowKey]:
        return Damage.of(self.run) if self.run else Damage((), (), ())

    @property
    def is_unfinished(self) -> bool:
        rows, spaces = self.trials["space"].value_counts(), self.manifest.get("spaces", {})
        is_done = (rows.get(name, 0) == each["finished_rows"] for name, each in spaces.items())
        return not all(is_done) or bool(self.damage.cut_short)

    @property
    def is_simulated(self) -> bool:
        in_rows = "simulated" in self.trials and self.trials["simulated"].eq(True).any()
        return bool(in_rows or self.manifest.get("data", {}).get("simulated"))


def load_trials(*paths: str | Path, score: str | None = None) -> pd.DataFrame:
    """One table from run folders, CSV files and Parquet files.

    It adds `run`, the source's name, and `score`, the one by which the row is analysed: `score` if
    the source has it, else the one it has. A space that several sources share becomes `run/space`.
    """
    return combine(load_sources([Path(path) for path in paths]), score)


def load_sources(paths: Sequence[Path]) -> list[Source]:
    """Reads each run or table once. A source is named by its file, or its path if names clash."""
    if not paths:
        raise InputError("Name at least one run or table.")
    unique = list({path.resolve(): path for path in (run_folder(p) or p for p in paths)}.values())
    stems = Counter(path.resolve().stem for path in unique)
    return [
        _load(path, str(path) if stems[path.resolve().stem] > 1 else path.resolve().name)
        for path in unique
    ]


def combine(sources: Sequence[Source], score: str | None = None) -> pd.DataFrame:
    """The sources' trials in one table, as `load_trials` describes it."""
    spaces = Counter(space for source in sources for space in source.trials["space"].unique())
    frames = []
    for source in sources:
        is_paper = source.manifest.get("settings", {}).get("protocol") == "paper"
        preferred = Score(score or (Score.POSTERIOR if is_paper else Score.LIKELIHOOD))
        # Under it the posterior decides which models were hurt, in an exported table too.
        trials = source.trials.assign(protocol="paper") if is_paper else source.trials
        for space, own in trials.groupby("space"):
            label = str(space) if spaces[space] == 1 else f"{source.name}/{space}"
            # Attacks on different bytes are no repeats of each other.
            several = own["byte"].nunique() > 1
            labels = label + " byte " + own["byte"].astype(str) if several else label
            frames.append(own.assign(space=labels, run=source.name, score=_score(own, preferred)))
    if len({frame["model"].dtype for frame in frames}) > 1:
        frames = [frame.astype({"model": str}) for frame in frames]
    return pd.concat(frames).sort_values(KEYS, ignore_index=True)


def _score(rows: pd.DataFrame, preferred: Score) -> str | None:
    """The score to analyse these rows by: one that has results, and the preferred if both do."""
    candidates = [
        (rows[columns].notna().any(axis=None), score == preferred, score.value)
        for score in Score
        if (columns := [name for name in map(score.column, ("tn", "ge")) if name in rows])
    ]
    return max(candidates)[-1] if candidates else None


def _load(path: Path, name: str) -> Source:
    if path.is_dir():
        run = SideChannelRun(path)
        if not run.exists():
            advice = "Name a run's folder or a table."
            raise InputError(f"{path} is no run: it has no study.json. {advice}")
        manifest, rows = run.manifest(), run.rows()
        if not rows:
            raise InputError(f"{path} has no finished training yet. Try again when it has.")
        trials = normalised(run.tables(rows.values())[TRIALS])
        return Source(name, path, trials, run, manifest, list(run.rows(ATTACKS).values()))
    try:
        return Source(name, path, normalised(_read_table(path)), None, {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read_table(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise InputError("no such file or folder.")
    if path.stat().st_size > LARGEST_TABLE:
        raise InputError(f"it is over {LARGEST_TABLE >> 20} MiB, the limit for a table.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError('workbooks are not read. Save the sheet as "CSV UTF-8".')
    if path.suffix.lower() not in (".parquet", ".pq"):
        return typed(*read_cells(path))
    try:
        table = pd.read_parquet(path)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from error
    table = table.reset_index(drop=table.index.names == [None])
    table.index += 1
    return typed(table.rename(columns=lambda name: column_name(str(name))), ",")
