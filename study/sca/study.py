"""The side-channel study, as the command runs it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd
from rich.console import Console

from study.cli.side_channel_view import print_next_steps, print_results
from study.engine.contract import Payload
from study.engine.resources import Limits
from study.records.damage import Damage
from study.records.files import to_json, write_atomically
from study.records.outlook import Outlook
from study.records.rows import Method, Result, Row, RowKey, is_auxiliary
from study.records.table import rows_frame
from study.records.writer import RunWriter, drop_side_column, supersede
from study.runner.estimate import Estimate
from study.sca.board import SideChannelBoard
from study.sca.explanation import describe_attack
from study.sca.intake.leak_maps import leak_map
from study.sca.metrics.scores import (
    NOTABLE_RATIO,
    Score,
    better_score,
    selection_merit,
    selection_sets,
)
from study.sca.planning.description import print_plan
from study.sca.planning.estimate import seconds_per_cost
from study.sca.planning.manifest import without_key_bytes
from study.sca.planning.plan import make_plan
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.settings import Search
from study.sca.report.build import build_report
from study.sca.scheduling.auxiliary import AuxiliarySchedule
from study.sca.scheduling.executor import Labels, trace_arrays, trace_bytes
from study.sca.scheduling.jobs import Job
from study.sca.scheduling.queue import Guide, JobQueue
from study.sca.verdict import SMALLEST_LEAD, is_unchecked


class SideChannelStudy:
    def __init__(self, request: SideChannelRequest) -> None:
        self.plan = plan = make_plan(request)
        self.run, self.previous = plan.run, plan.previous
        self.spaces: Collection[str] = [experiment.space.name for experiment in plan.experiments]
        self._experiments = {each.name: each for each in (*plan.experiments, *plan.others)}
        self._cuda_graphs = request.cuda_graphs

    @cached_property
    def _labels(self) -> Labels:
        return Labels.of(self.plan, self._cuda_graphs)

    @cached_property
    def damage(self) -> Damage[RowKey]:
        return Damage.of(self.run, selection_merit)

    def queue(self) -> JobQueue:
        plan = self.plan
        guides: dict[str, Guide] = {}
        if plan.settings.search is Search.OPTUNA:
            from study.engine.guided import OptunaGuide

            seed = plan.settings.seed
            guides = {each.space.name: OptunaGuide(each.space, seed) for each in plan.experiments}
        sides = {
            experiment.space.name: AuxiliarySchedule(
                experiment,
                [other for other in plan.others if other.space is experiment.space],
                plan.settings,
                self.run.model,
            )
            for experiment in plan.experiments
        }
        rows = {} if plan.data.starts_again else self.run.all_rows()
        rows |= self._settled(rows)
        # A best epoch comes with its training, and only its curves show that there was one.
        redo = {*self.damage.redo} | {
            key
            for key in rows
            if (best := key.derived(Method.BEST_EPOCH)) not in rows
            and key == key.origin
            and self.run.curves_path(best).exists()
        }
        return JobQueue(plan.experiments, plan.settings, rows.values(), guides, sides, redo)

    def _settled(self, rows: Mapping[RowKey, Row]) -> dict[RowKey, Row]:
        """The rows whose claims wait for the control that they need to be named, with that done."""
        return {
            key: {**row, "needs_control": self._needs_control(key)}
            for key, row in rows.items()
            if (key.space, key.byte) in self._experiments
            and is_unchecked(row, rows.get(key.derived(Method.WRONG_KEY)))
        }

    def _needs_control(self, key: RowKey) -> str:
        labelled = self._labels.aims[key.space, key.byte].labelled
        return labelled.needs_control(key.profiling_size).value

    def payload(self) -> Payload[Job]:
        plan = self.plan
        return Payload(trace_arrays(plan), trace_bytes(plan), self._labels.executor, plan.modules)

    def open_writer(self) -> RunWriter[RowKey]:
        plan = self.plan
        # Release 0.1.0 stored the wrong key's offset, which hints at the key if the text leaks.
        controls = [row for row in self.run.auxiliary_rows().values() if "key_offset" in row]
        if any(row["lead"] >= SMALLEST_LEAD for row in controls):
            drop_side_column(self.run, "key_offset")
        if plan.data.starts_again:
            spaces = {name: without_key_bytes(e) for name, e in plan.previous["spaces"].items()}
            supersede(self.run, {**plan.previous, "spaces": spaces})
        writer = RunWriter(self.run, plan.manifest, selection_merit, _tables)
        for row in self._settled(writer.rows).values():
            writer.add(Result(row))
        for experiment in plan.experiments:
            if not self.run.snr(experiment.space.name):
                ratios = leak_map(plan.data.measurements.profiling, experiment.target)
                write_atomically(self.run.snr_path(experiment.space.name), to_json(ratios))
        return writer

    def open_board(self, stored: Collection[Row]) -> SideChannelBoard:
        return SideChannelBoard(self.run.tensorboard_path, stored)

    def complete(self, job: Job, result: Result) -> list[Result]:
        plan, sets, name = self.plan, self._labels.sets, (job.key.space, job.key.byte)
        experiment, labelled = self._experiments[name], self._labels.aims[name].labelled
        target = experiment.target
        shared = {
            "leakage": str(target.leakage),
            "classes": target.classes,
            "shared_key": labelled.shares_key(job.key.profiling_size),
        }
        columns = {
            **job.columns,
            "search": plan.settings.search.value,
            "simulated": plan.data.simulated,
            **shared,
            "needs_control": self._needs_control(job.key),
            "attack_traces": sets.attack_traces,
            "attack_sets": sets.sets,
            "selection_sets": sets.selection_sets,
            "error": None,
        }
        usage = {
            **shared,
            "byte": target.byte,
            "text": (target.text_field, target.text_position),
            "window": experiment.window,
            "average": plan.data.average,
            "stored_samples": plan.data.uncut.attack.samples,
            "second_device": plan.data.second_device,
            "simulated": plan.data.simulated,
        }
        best_epoch = job.key.derived(Method.BEST_EPOCH)._asdict()
        parts = [(extra, best_epoch) for extra in result.extras] + [(result, {})]
        return [
            replace(
                each, row={**columns, **key, **each.row}, description={**usage, **each.description}
            )
            for each, key in parts
        ]

    def describe(self, row: Row) -> str:
        is_other = (row["space"], row["byte"]) not in (each.name for each in self.plan.experiments)
        return f"byte {row['byte']}, {describe_attack(row)}" if is_other else describe_attack(row)

    def outcome(self, row: Row) -> str:
        """On the selection sets, like everything that is shown before the verdict."""
        score = better_score(row)
        sets = selection_sets(row, score)
        figure = sets.text() if sets.tn is None else f"TN {sets.text()}"
        return figure if score is Score.LIKELIHOOD else f"{figure} ({score})"

    def merit(self, row: Row) -> Any:
        is_studied = any(row["byte"] == each.target.byte for each in self.plan.experiments)
        return not is_studied, selection_merit(row)

    def print_plan(self, console: Console, outlook: Outlook, last: list[tuple[str, str]]) -> None:
        print_plan(console, self.plan, outlook, last)

    def estimate(self, outlook: Outlook, limits: Limits) -> Estimate:
        scale, most = seconds_per_cost(self.plan, limits), self.queue().largest_cost()
        caveat = "A rough estimate."
        if most > NOTABLE_RATIO * outlook.cost:
            caveat = "That is if few models are good. If all are, it takes about {most}."
        return Estimate(outlook.cost * scale, caveat, most * scale)

    def conclude(self, console: Console, writer: RunWriter[RowKey]) -> None:
        writer.mark_finished(self.spaces)
        rows = list(writer.rows.values())
        print_results(console, self.plan, rows)
        print_next_steps(console, self.plan, build_report([self.run.folder]))


def _tables(rows: Collection[Row]) -> dict[str, pd.DataFrame]:
    return {
        name: rows_frame([row for row in rows if is_auxiliary(row) == is_side], RowKey._fields)
        for name, is_side in (("trials", False), ("attacks", True))
    }
