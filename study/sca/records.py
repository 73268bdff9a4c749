"""A side-channel run's folder."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from study.records.rows import TRIALS
from study.records.run import Run, read_figures
from study.records.writer import write_manifest
from study.sca.metrics.scores import selection_merit
from study.sca.migration import MIGRATIONS
from study.sca.rows import ATTACKS, Kind, Row, RowKey, columns_of_type, is_auxiliary, is_profiled


class SideChannelRun(Run[RowKey, Row]):
    kind = "side-channel"
    key = RowKey
    table_names = (TRIALS, ATTACKS)
    file_pattern = "*/byte*-size*"
    journals: ClassVar = {**Run.journals, ATTACKS: "attacks.jsonl"}
    migrations = MIGRATIONS

    def merit(self, row: Row) -> tuple[float, float]:
        return selection_merit(row)

    def tables(self, rows: Collection[Row]) -> dict[str, pd.DataFrame]:
        numbers = columns_of_type(float | None)
        return {
            n: self.frame((r for r in rows if r["journal"] == n), numbers) for n in self.journals
        }

    def leaves_files(self, row: Row) -> bool:
        return super().leaves_files(row) and not Kind.of(row).is_control

    def leaves_weights(self, row: Row) -> bool:
        return super().leaves_weights(row) and is_profiled(row)

    def expects_tables(self, rows: Collection[Row]) -> bool:
        return bool(self._finished_rows())

    def own_losses(self, rows: Mapping[RowKey, Row]) -> list[Path]:
        lost, counts = [], _trial_counts(rows)
        for space, finished in self._finished_rows().items():
            lost += [] if self.snr(space) else [self.snr_path(space)]
            if counts[space] < finished:
                lost.append(self.journal_path())
            elif self._curves_without_row(space, rows):
                lost.append(self.journal_path(ATTACKS))
        return lost

    def snr_path(self, space: str) -> Path:
        return self.folder / "snr" / f"{space}.json"

    def snr(self, space: str) -> dict[str, Any]:
        """A value per sample, for the labels and for any shares."""
        return read_figures(self.snr_path(space))

    def mark_finished(self, spaces: Collection[str], rows: Mapping[RowKey, Row]) -> None:
        manifest, counts = self.manifest(), _trial_counts(rows)
        for space in spaces:
            manifest["spaces"][space]["finished_rows"] = counts[space]
            for path in self._curves_without_row(space, rows):
                path.unlink()
        write_manifest(self, manifest)

    def _finished_rows(self) -> dict[str, int]:
        spaces = self.manifest().get("spaces", {})
        return {name: own["finished_rows"] for name, own in spaces.items() if own["finished_rows"]}

    def _curves_without_row(self, space: str, rows: Iterable[RowKey]) -> set[Path]:
        """Curves are written before their row. In a finished space, these show lost rows."""
        found = set((self.folder / "curves" / space).glob("byte*.json"))
        return found - set(map(self.curves_path, rows))


def _trial_counts(rows: Mapping[RowKey, Row]) -> Counter[str]:
    return Counter(key.space for key, row in rows.items() if not is_auxiliary(row))
