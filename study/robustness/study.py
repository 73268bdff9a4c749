"""The robustness study, as the command runs it."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from rich.console import Console

from study.cli.messages import print_fields
from study.cli.robustness_view import print_findings
from study.engine.contract import Payload
from study.engine.resources import Limits
from study.records.damage import Damage
from study.records.outlook import Outlook
from study.records.rows import Result, Row, WidthKey
from study.records.writer import RunWriter
from study.robustness.board import RobustnessBoard
from study.robustness.curves import WORST, area, broken, run_tables
from study.robustness.planning.estimate import estimate_seconds
from study.robustness.planning.plan import Experiment, make_plan
from study.robustness.planning.request import RobustnessRequest
from study.robustness.report.build import build_report
from study.robustness.scheduling import Labels, WidthQueue, WidthTraining, image_arrays
from study.runner.estimate import Estimate
from study.words import counted, listed


class RobustnessStudy:
    def __init__(self, request: RobustnessRequest) -> None:
        self.plan = plan = make_plan(request)
        self.run, self.previous = plan.run, plan.previous
        self.spaces: Collection[str] = [experiment.name for experiment in plan.experiments]

    @cached_property
    def damage(self) -> Damage[WidthKey]:
        return Damage.of(self.run, self.merit)

    def queue(self) -> WidthQueue:
        rows = self.run.rows()
        return WidthQueue(self.plan, [rows[key] for key in rows if key not in self.damage.redo])

    def payload(self) -> Payload[WidthTraining]:
        arrays = image_arrays(self.plan)
        nbytes = sum(block.nbytes for read in arrays.values() for block in read())
        return Payload(arrays, nbytes, Labels.of(self.plan).executor)

    def open_writer(self) -> RunWriter[WidthKey]:
        return RunWriter(self.run, self.plan.manifest, self.merit, run_tables)

    def open_board(self, stored: Collection[Row]) -> RobustnessBoard:
        return RobustnessBoard(self.run.tensorboard_path, stored)

    def complete(self, job: WidthTraining, result: Result) -> list[Result]:
        return [replace(result, row={**job.columns, "error": None, **result.row})]

    def describe(self, row: Row) -> str:
        repeat = f" (repeat {row['repeat']})" if row["repeat"] else ""
        return f"{row['space']} width {row['width']}{repeat}"

    def outcome(self, row: Row) -> str:
        return f"error {row['test_error']:.1%} clean, {self.merit(row):.1%} over the budgets"

    def merit(self, row: Row) -> float:
        return float(area(row, broken(row, WORST)).mean())

    def print_plan(self, console: Console, outlook: Outlook, last: list[tuple[str, str]]) -> None:
        settings = self.plan.settings
        place = f"continuing {self.run.folder}" if self.previous else f"into {self.run.folder}"
        work = f"{outlook.trainings:,} to go" if outlook.trainings else "none left to do"
        seeds = f"{counted(settings.repeats, 'seed')} per width, from seed {settings.seed}"
        lines = [line for experiment in self.plan.experiments for line in _describe(experiment)]
        lines += [("Attacks", listed(settings.attacks)), ("Trainings", f"{work}, {seeds}; {place}")]
        print_fields(console, [*lines, *last])
        console.print()

    def estimate(self, outlook: Outlook, limits: Limits) -> Estimate:
        seconds = estimate_seconds(self.plan, self.queue().ready, limits)
        caveat = "It depends on how many images withstand each budget."
        return Estimate(sum(seconds), caveat, longest=max(seconds, default=0.0))

    def conclude(self, console: Console, writer: RunWriter[WidthKey]) -> None:
        print_findings(console, build_report([self.run.folder]))


def _describe(experiment: Experiment) -> list[tuple[str, str]]:
    design = experiment.design
    images = (
        f"{experiment.data_name}: {design.train_images:,} training and {design.test_images:,} test"
        f" images in {len(experiment.images.class_names)} classes, as"
        f" {' × '.join(map(str, experiment.input_shape))}"
    )
    widths = ", ".join(map(str, experiment.widths))
    return [
        ("Space", f"{experiment.name}: widths {widths}; {counted(design.epochs, 'epoch')}"),
        ("Data", images),
        *(("", note) for note in experiment.notes),
        ("Budgets", f"{design.norm}: {', '.join(f'{each:g}' for each in design.budgets)}"),
    ]
