"""The robustness study, as the runner takes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from study.engine.contract import Payload
from study.records.rows import Result
from study.robustness.board import RobustnessBoard
from study.robustness.curves import mean_error
from study.robustness.planning.description import describe_plan
from study.robustness.planning.estimate import estimate_seconds
from study.robustness.planning.plan import make_plan
from study.robustness.planning.request import RobustnessRequest
from study.robustness.report.build import Report, build_report
from study.robustness.rows import Row, WidthKey, lacks_attack
from study.robustness.scheduling import WidthJob, WidthQueue, image_payload
from study.runner.contract import PlanLines, Study
from study.runner.estimate import Estimate, Outlook, Timing
from study.training.host import Host


class RobustnessStudy(Study[WidthKey, Row]):
    board = RobustnessBoard

    def __init__(self, request: RobustnessRequest) -> None:
        self.plan = plan = make_plan(request)
        self.run, self.manifest, self.previous = plan.run, plan.manifest, plan.previous
        self.spaces = [experiment.name for experiment in plan.experiments]

    def queue(self) -> WidthQueue:
        rows = self.run.rows()
        return WidthQueue(self.plan, [rows[key] for key in rows if key not in self.damage.redo])

    def is_done(self, row: Row) -> bool:
        is_left = (
            lacks_attack(row, self.plan.settings.attacks) or WidthKey.of(row) in self.damage.redo
        )
        return super().is_done(row) and not is_left

    def seconds_taken(self, job: WidthJob, row: Row) -> float:
        before: float = job.earlier.row["seconds"] if job.earlier else 0.0
        return max(row["seconds"] - before, 0.0)

    def payload(self) -> Payload[WidthJob]:
        return image_payload(self.plan)

    def complete(self, job: WidthJob, results: Sequence[Result]) -> list[Result]:
        return [replace(each, row={**job.columns, "error": None, **each.row}) for each in results]

    def describe_plan(self, outlook: Outlook) -> PlanLines:
        return describe_plan(self.plan, self.queue().ready)

    def describe(self, row: Row) -> str:
        repeat = f" (repeat {row['repeat']})" if row["repeat"] else ""
        return f"{row['space']} width {row['width']}{repeat}"

    def outcome(self, row: Row) -> str:
        return f"error {row['test_error']:.1%} clean, {mean_error(row):.1%} over the budgets"

    def timing(self, outlook: Outlook) -> Timing:
        trainings = self.queue().ready
        shapes = {experiment.name: experiment.input_shape for experiment in self.plan.experiments}

        def estimate(host: Host) -> Estimate:
            seconds = estimate_seconds(shapes, trainings, host.device)
            caveat = "It depends on how many images withstand each budget."
            return Estimate(sum(seconds), caveat, longest=max(seconds, default=0.0))

        return Timing(estimate, max((training.memory for training in trainings), default=0))

    def conclude(self, rows: Mapping[WidthKey, Row]) -> Report:
        return build_report([self.run.folder])
