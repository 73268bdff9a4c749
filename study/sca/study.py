"""The side-channel study, as the runner takes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from study.engine.contract import Payload
from study.memory import check_fits
from study.records.files import to_json, write_atomically
from study.records.rows import Result
from study.records.writer import RunWriter, supersede
from study.runner import machine
from study.runner.contract import PlanLines, Study
from study.runner.estimate import Estimate, Outlook, Timing
from study.sca.board import SideChannelBoard
from study.sca.explanation import describe_attack
from study.sca.intake.leak_maps import leak_map
from study.sca.intake.loading import shorter_traces
from study.sca.intake.measurements import Labelled
from study.sca.leakage import key_name
from study.sca.metrics.scores import (
    NOTABLE_RATIO,
    Score,
    better_score,
    selection_merit,
    selection_sets,
)
from study.sca.planning.description import describe_plan
from study.sca.planning.estimate import TimedModels
from study.sca.planning.optimum import optima
from study.sca.planning.plan import make_plan
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.settings import Search
from study.sca.planning.widths import WidthExperiment
from study.sca.records import SideChannelRun
from study.sca.report.build import Report, build_report
from study.sca.rows import ATTACKS, UNPROFILED, WIDTHS, Control, Kind, Row, RowKey
from study.sca.scheduling.auxiliary import AuxiliarySchedule
from study.sca.scheduling.classical import ClassicalSchedule
from study.sca.scheduling.executor import WorkerSetup, trace_arrays
from study.sca.scheduling.jobs import Job
from study.sca.scheduling.queue import JobQueue
from study.sca.verdict import Verdict, is_unchecked
from study.training.host import Host


class SideChannelStudy(Study[RowKey, Row]):
    run: SideChannelRun
    board = SideChannelBoard

    def __init__(self, request: SideChannelRequest) -> None:
        self.plan = plan = make_plan(request)
        self.run, self.manifest, self.previous = plan.run, plan.manifest, plan.previous
        self.spaces = list(dict.fromkeys(each.space.name for each in plan.all_experiments))
        self._experiments = {each.name: each for each in plan.all_experiments}
        self._request, self._cuda_graphs = request, bool(request.cuda_graphs)
        # Preparation may have made floats of the samples, and the first look a copy of its own.
        self._held = sum(group.nbytes for group in trace_arrays(plan).values())
        if not machine.uses_cluster(request):
            check_fits(self._held, "The prepared traces", shorter_traces())

    @cached_property
    def _setup(self) -> WorkerSetup:
        return WorkerSetup.of(self.plan, self._cuda_graphs)

    def queue(self) -> JobQueue:
        plan = self.plan
        guides = {}
        if plan.settings.search is Search.OPTUNA:
            from study.engine.guided import OptunaGuide

            seed = plan.settings.seed
            guides = {each.space.name: OptunaGuide(each.space, seed) for each in plan.screened}
        auxiliary = {each.space.name: AuxiliarySchedule(plan, each) for each in plan.experiments}
        rows = {} if plan.data.starts_again else self.run.all_rows()
        rows |= self._settled(rows)
        # A best epoch comes with its training, and only its curves show that there was one.
        best_epochs = {key.derived(Kind.BEST_EPOCH) for key in rows if key == key.origin}
        lost = (key for key in best_epochs - rows.keys() if self.run.curves_path(key).exists())
        redo = {*self.damage.redo, *(key.origin for key in lost)}
        begun = [cast(Row, each) for each in self.snapshots.unfinished()] if guides else []
        found = ClassicalSchedule.of_first_look(plan)
        return JobQueue(
            plan.experiments, plan.settings, rows.values(), guides, auxiliary, redo, begun, found
        )

    def _settled(self, rows: Mapping[RowKey, Row]) -> dict[RowKey, Row]:
        """The rows of format 1 that lack `needs_control`, with it. Only the traces can tell."""
        return {
            key: row | {"needs_control": self._needs_control(key)}
            for key, row in rows.items()
            if (key.space, key.byte) in self._experiments
            and is_unchecked(row, rows.get(key.derived(Kind.WRONG_KEY)))
        }

    def _needs_control(self, key: RowKey) -> str:
        if key.profiling_size == UNPROFILED:
            return Control.NO.value
        return self._labelled(key).needs_control(key.profiling_size).value

    def _labelled(self, key: RowKey) -> Labelled:
        return self._setup.labels[key.space, key.byte].labelled

    def payload(self) -> Payload[Job]:
        arrays = {name: group.blocks for name, group in trace_arrays(self.plan).items()}
        return Payload(arrays, self._held, self._setup.executor, self.plan.modules)

    def open_writer(self) -> RunWriter[RowKey, Row]:
        if self.plan.data.starts_again:
            supersede(self.run, ["snr"])
        if optimum := optima(self.plan, self._request):
            self.manifest["optimum"] = optimum
        writer = super().open_writer()
        for row in self._settled(writer.rows).values():
            writer.add(Result(row))
        for experiment in self.plan.experiments:
            if not self.run.snr(experiment.space.name):
                ratios = leak_map(self.plan.data.measurements.profiling, experiment.target)
                write_atomically(self.run.snr_path(experiment.space.name), to_json(ratios))
        return writer

    def complete(self, job: Job, results: Sequence[Result]) -> list[Result]:
        data, experiment = self.plan.data, self._experiments[job.key.space, job.key.byte]
        target, sets, largest = experiment.target, data.stored.sets, data.stored.profiling.count
        shared: Row = {
            "simulated": data.simulated,
            "leakage": str(target.leakage),
            "classes": target.classes,
            "guesses": target.guesses,
            "shared_key": self._labelled(job.key).shares_key(job.key.profiling_size or largest),
        }
        known: Row = {
            "search": WIDTHS
            if isinstance(experiment, WidthExperiment)
            else self.plan.settings.search.value,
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
            "key_parts": target.key_parts,
            "text": (target.text_field, target.text_position),
            "preprocessing": experiment.preprocessing.plain(),
            "window": experiment.preprocessing.window,
            "average": experiment.preprocessing.average,
            "stored_samples": data.stored.attack.samples,
            "second_device": data.second_device,
        }

        def completed(result: Result) -> Result:
            row = {**job.columns, **known, **result.row}
            if result is not results[-1]:
                row |= {**job.key.derived(Kind(row["method"]))._asdict(), "journal": ATTACKS}
            return replace(result, row=row, description={**usage, **result.description})

        return list(map(completed, results))

    def describe_plan(self, outlook: Outlook) -> PlanLines:
        return describe_plan(self.plan, outlook) + [("Memory", n) for n in self.plan.too_large]

    def describe(self, row: Row) -> str:
        is_other = (row["space"], row["byte"]) not in (each.name for each in self.plan.experiments)
        return (
            f"{key_name(row['leakage'], row['byte'])}, {describe_attack(row)}"
            if is_other
            else describe_attack(row)
        )

    def outcome(self, row: Row) -> str:
        """On the selection sets, like everything that is shown before the verdict."""
        score = better_score(row)
        sets = selection_sets(row, score)
        figure = sets.text() if sets.tn is None else f"TN {sets.text()}"
        return figure if score is Score.LIKELIHOOD else f"{figure} ({score})"

    def merit(self, row: Row) -> Any:
        is_studied = (row["space"], row["byte"]) in (each.name for each in self.plan.experiments)
        return not is_studied, selection_merit(row)

    def timing(self, outlook: Outlook) -> Timing:
        models, cost, most = TimedModels.of(self.plan), outlook.cost, self.queue().largest_cost()
        may_replay = self._cuda_graphs or not any(e.custom_network for e in self.plan.experiments)
        caveat = "A rough estimate."
        if most > NOTABLE_RATIO * cost:
            caveat = "That is if few models are good. If all are, it takes about {most}."

        def estimate(host: Host) -> Estimate:
            scale = models.seconds_per_cost(replace(host, replays=host.replays and may_replay))
            return Estimate(cost * scale, caveat, most * scale)

        return Timing(estimate, models.memory, models.traces.nbytes, self.plan.modules)

    def identity(self, job: Job) -> list[Any]:
        """Which traces a control holds out, or which key it takes, can change with the sizes."""
        return [*super().identity(job), job.control and self.plan.settings.sizes]

    def conclude(self, rows: Mapping[RowKey, Row]) -> Report:
        self.run.mark_finished([each.space.name for each in self.plan.experiments], rows)
        return build_report([self.run.folder])

    def key_byte(self, verdict: Verdict) -> int | None:
        """Its true value. None if it varies, or if no space of this command attacks it."""
        targets = (each.target for each in self.plan.all_experiments)
        own = (each for each in targets if key_name(each.leakage, each.byte) == verdict.target)
        return next(map(self.plan.data.stored.attack_key_byte, own), None)
