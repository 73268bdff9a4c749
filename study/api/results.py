"""`study.open`, and the results of a run. Each is read from its folder when it is asked for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from study import analysis
from study.analysis.sources import load_sources
from study.api.wording import errors_in_python, in_python
from study.errors import InputError
from study.options import parse_choice
from study.records.manifest import read_manifest, run_folder
from study.records.rows import TRIALS
from study.robustness.records import RobustnessRun
from study.robustness.report import build as robustness_report
from study.robustness.report.spaces import Space, load_spaces
from study.robustness.rows import WidthKey
from study.sca.metrics.scores import Score
from study.sca.records import SideChannelRun
from study.sca.report import build as side_channel_report
from study.sca.report.wording import notices
from study.sca.rows import ATTACKS
from study.traces.preprocessing.pipeline import Preprocessing
from study.words import listed

if TYPE_CHECKING:
    from torch import nn

    from study.attack import SavedModel


@errors_in_python()
def open(path: str | os.PathLike[str]) -> "Results":
    """The results of a stored run of either study, finished or not. It changes nothing on disk."""
    if not (folder := run_folder(Path(path).expanduser())):
        raise InputError(f"{path} is no run: it has no study.json. Name a run's folder.")
    is_robustness = read_manifest(folder)["kind"] == RobustnessRun.kind
    return (RobustnessResults if is_robustness else SideChannelResults)(folder.resolve())


@dataclass(frozen=True, repr=False)
class Results(ABC):
    folder: Path

    @property
    @abstractmethod
    def trials(self) -> pd.DataFrame:
        """A row per training."""

    @property
    @abstractmethod
    def verdicts(self) -> pd.DataFrame:
        """The report's verdicts.csv: a row per key byte, or per robustness space."""

    @property
    @abstractmethod
    def regimes(self) -> pd.DataFrame:
        """The report's regimes.csv: which models are under-, critically or over-parameterized."""

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """What to know before trusting the rest, such as that the study is unfinished."""

    @abstractmethod
    def report(self, out: str | os.PathLike[str] | None = None, **view: Any) -> Path:
        """Writes the report anew, by default into the run, and returns the path of its page."""

    @abstractmethod
    def best_network(self, *choice: Any, **choices: Any) -> Any: ...

    @property
    def _scope(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [f"Run in {self.folder}{self._scope}"]
        try:
            lines += [f"Note: {note}" for note in self.notes]
            for row in self.verdicts.to_dict("records"):
                name = row.get("target", row["space"])
                lines.append(f"{name}: {row['verdict']}. {in_python(row['explanation'])}")
        except InputError as error:
            lines.append(str(error))
        return "\n".join(lines)


class SideChannelResults(Results):
    @property
    def _scope(self) -> str:
        data = SideChannelRun(self.folder).manifest()["data"]
        return f", on {data['name']}, {Preprocessing.from_plain(data['preprocessing']).describe()}"

    @property
    @errors_in_python()
    def trials(self) -> pd.DataFrame:
        """A row per training, as the functions of `study.analysis` take it."""
        return analysis.load_trials(self.folder)

    @property
    def attacks(self) -> pd.DataFrame:
        """A row per auxiliary attack: the classical ones, ensembles, best epochs and controls."""
        stored = SideChannelRun(self.folder)
        return stored.tables(stored.rows(ATTACKS).values())[ATTACKS]

    @property
    @errors_in_python()
    def verdicts(self) -> pd.DataFrame:
        table = analysis.verdict_table(self.folder)
        # If every attack has crashed, it has no rows.
        return table if len(table) else pd.DataFrame(columns=["target", "verdict", "tn"])

    @property
    def regimes(self) -> pd.DataFrame:
        return analysis.classify_regimes(self.trials)

    @property
    @errors_in_python()
    def notes(self) -> list[str]:
        return list(map(in_python, notices(load_sources([self.folder]))))

    @errors_in_python()
    def report(self, out: str | os.PathLike[str] | None = None, **view: Any) -> Path:
        """`view` takes `score`, and the regime thresholds of `analysis.RegimeRule`."""
        score, thresholds = view.pop("score", None), vars(analysis.RegimeRule())
        for name, value in view.items():
            if name not in thresholds or not isinstance(value, int | float):
                raise InputError(
                    f"`{name}` is none of `score` and the numbers {listed(thresholds)}."
                )
        score = score and parse_choice("--score", score, Score)
        rule = analysis.RegimeRule(**view)
        return side_channel_report.build_report([self.folder], _path(out), rule, score).page

    @errors_in_python()
    def best_network(
        self, byte: int | None = None, network: Callable[..., "nn.Module"] | str | None = None
    ) -> "SavedModel":
        """The strongest network on the selection sets, which may have found nothing.

        `byte` defaults to the one that was studied, and `network` is the function of a custom
        space. `study.attack.load_model` gives the strongest attack of any kind.
        """
        from study.api.functions import as_plugin
        from study.api.process import plain_process
        from study.attack.new_traces import own_function
        from study.attack.saved import strongest_model

        stored = SideChannelRun(self.folder)
        with plain_process():
            build = own_function(stored, "network", as_plugin("network", network))
            return strongest_model(stored, byte, build, only_networks=True)


class RobustnessResults(Results):
    @property
    def trials(self) -> pd.DataFrame:
        stored = RobustnessRun(self.folder)
        return stored.tables(stored.rows().values())[TRIALS]

    @property
    def verdicts(self) -> pd.DataFrame:
        return self._table("verdicts")

    @property
    def regimes(self) -> pd.DataFrame:
        return self._table("regimes")

    @property
    def notes(self) -> list[str]:
        return list(map(in_python, self._spaces()[1]))

    @errors_in_python()
    def report(self, out: str | os.PathLike[str] | None = None, **view: Any) -> Path:
        if view:
            raise InputError(f"`{min(view)}` does not apply to a robustness run.")
        return robustness_report.build_report([self.folder], _path(out)).page

    @errors_in_python()
    def network(self, width: int, repeat: int = 0, space: str | None = None) -> "nn.Module":
        """The saved network of a row of `trials`, on the CPU and in evaluation mode.

        It goes from float32 images in [0, 1], shaped (count, channels, height, width), to logits.
        `repeat` counts a width's seeds from 0, and `space` is needed if the run has several.
        """
        from study.api.process import plain_process
        from study.robustness.saved import load_network

        with plain_process():
            key = WidthKey(self._chosen(space), width, repeat)
            return load_network(RobustnessRun(self.folder), key)

    @errors_in_python()
    def best_network(self, space: str | None = None) -> "nn.Module":
        """The `network` with the lowest error under attack, of any width and seed."""
        space = self._chosen(space)
        for each in self._spaces()[0]:
            if each.name == space:
                row = min(each.capacity.rows, key=each.capacity.mean_error)
                return self.network(row["width"], row["repeat"], space)
        raise InputError(f"No training of {space} has left a network.")

    def _chosen(self, space: str | None) -> str:
        names: list[str] = list(RobustnessRun(self.folder).manifest()["spaces"])
        if len(chosen := [name for name in names if space in (None, name)]) != 1:
            raise InputError(f"Give `space`: this run has {listed(names)}.")
        return chosen[0]

    @errors_in_python()
    def _spaces(self) -> tuple[list[Space], list[str]]:
        return load_spaces([RobustnessRun(self.folder)])

    def _table(self, name: str) -> pd.DataFrame:
        tables = robustness_report.report_tables(self._spaces()[0])
        return tables.get(name, pd.DataFrame()).reset_index(drop=True)


def _path(out: str | os.PathLike[str] | None) -> Path | None:
    return None if out is None else Path(out).expanduser()
