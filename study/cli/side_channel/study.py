"""The side-channel study, as the command runs it."""

from collections.abc import Collection
from typing import Any

from rich.console import Console

from study.cli.side_channel.board import SideChannelBoard
from study.cli.side_channel.estimate import estimate_seconds
from study.cli.side_channel.plan_view import print_plan
from study.cli.side_channel.summary import print_next_steps, print_results
from study.engine.contract import Cargo
from study.engine.resources import Limits
from study.protocol.campaign import Campaign, Guide
from study.protocol.plan import make_plan
from study.protocol.request import StudyRequest
from study.protocol.settings import Search
from study.protocol.trainer import Labels, trace_arrays
from study.protocol.training import Training
from study.records.outlook import Outlook
from study.records.rows import Row, RowKey
from study.records.table import rows_frame
from study.records.writer import RunWriter
from study.report.build import build_report
from study.sca.scores import Score, better_score, selection_merit, selection_sets
from study.sca.verdict import describe_training


class SideChannelStudy:
    def __init__(self, request: StudyRequest) -> None:
        self.plan = plan = make_plan(request)
        self.run, self.previous = plan.run, plan.previous
        self.spaces: Collection[str] = [subject.space.name for subject in plan.subjects]
        self._labels = Labels.of(plan)

    def queue(self) -> Campaign:
        plan = self.plan
        guides: dict[str, Guide] = {}
        if plan.settings.search is Search.OPTUNA:
            from study.engine.guided import OptunaGuide

            seed = plan.settings.seed
            guides = {each.space.name: OptunaGuide(each.space, seed) for each in plan.subjects}
        return Campaign(plan.subjects, plan.settings, self.run.rows().values(), guides)

    def cargo(self) -> Cargo[Training]:
        measurements = self.plan.data.measurements
        arrays = trace_arrays(measurements)
        return Cargo(arrays, measurements.nbytes, self._labels.trainer, self.plan.modules)

    def open_writer(self) -> RunWriter[RowKey]:
        return RunWriter(
            self.run,
            self.plan.manifest,
            selection_merit,
            lambda rows: {"trials": rows_frame(rows, RowKey._fields)},
        )

    def open_board(self, stored: Collection[Row]) -> SideChannelBoard:
        return SideChannelBoard(self.run.tensorboard_path, stored)

    def columns(self, job: Training) -> dict[str, Any]:
        plan, sets = self.plan, self._labels.sets
        target = next(each.target for each in plan.subjects if each.space.name == job.key.space)
        return {
            **job.columns,
            "search": plan.settings.search.value,
            "simulated": plan.data.simulated,
            "leakage": str(target.leakage),
            "classes": target.classes,
            "shared_key": self._labels.by_space[job.key.space].shares_key(job.key.profiling_size),
            "attack_traces": sets.attack_traces,
            "attack_sets": sets.sets,
            "selection_sets": sets.selection_sets,
        }

    def describe(self, row: Row) -> str:
        return describe_training(row)

    def outcome(self, row: Row) -> str:
        """On the selection sets, like everything that is shown before the verdict."""
        score = better_score(row)
        sets = selection_sets(row, score)
        figure = f"GE {sets.ge:.1f}" if sets.tn is None else f"TN {sets.tn_text()}"
        return figure if score is Score.LIKELIHOOD else f"{figure} ({score})"

    def merit(self, row: Row) -> Any:
        return selection_merit(row)

    def print_plan(self, console: Console, outlook: Outlook, last: list[tuple[str, str]]) -> None:
        print_plan(console, self.plan, outlook, last)

    def estimate(self, outlook: Outlook, limits: Limits) -> tuple[float, str]:
        caveat = "It depends on which models turn out good, and tweaks come on top."
        return estimate_seconds(self.plan, self._labels, outlook, limits), caveat

    def conclude(self, console: Console, writer: RunWriter[RowKey]) -> None:
        writer.mark_finished(self.spaces)
        print_results(console, self.plan, list(writer.rows.values()))
        print_next_steps(console, self.plan, build_report([self.run.folder]))
