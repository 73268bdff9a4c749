"""Carries a study out: the plan, the trainings, the conclusions."""

from contextlib import suppress
from pathlib import Path

from rich.console import Console

from study.cli.estimate import estimate_seconds
from study.cli.machine import fitted_to_this_machine, local_workers
from study.cli.messages import EXIT_FAILED, EXIT_INTERRUPTED, make_console
from study.cli.plan_view import print_estimate, print_plan
from study.cli.progress import StudyProgress
from study.cli.summary import print_failures, print_next_steps, print_results
from study.cli.work import SideChannelWork
from study.engine.contract import Cargo, Ending
from study.engine.resources import Limits
from study.engine.startup import in_job, prepare_environment, ray_session
from study.errors import InputError
from study.protocol.campaign import Campaign, Guide
from study.protocol.plan import Plan, make_plan
from study.protocol.request import StudyRequest
from study.protocol.settings import Search
from study.protocol.trainer import Labels, trace_arrays
from study.records.rows import Status
from study.records.writer import RunWriter, locked
from study.report.build import build_report
from study.sca.scores import selection_merit
from study.words import counted


def execute(request: StudyRequest, limits: Limits, address: str | None, dry_run: bool) -> int:
    """Returns the exit status."""
    console = make_console()
    prepare_environment(address)
    if in_job() and not dry_run:
        _check_out_outlives_job(request.folder)
    if address is None and not in_job():
        limits = fitted_to_this_machine(limits)
    plan = make_plan(request)
    labels = Labels.of(plan)
    if dry_run:
        outlook = _campaign(plan).outlook()
        print_plan(console, plan, outlook, limits, address)
        workers = local_workers(limits)
        print_estimate(console, estimate_seconds(plan, labels, outlook, limits), workers)
        return 0
    with locked(plan.run):
        if (plan.run.manifest() if plan.run.exists() else {}) != plan.previous:
            raise InputError(
                f"Another study has just changed {plan.run.folder}. Repeat the command."
            )
        campaign = _campaign(plan)
        print_plan(console, plan, campaign.outlook(), limits, address)
        writer = RunWriter(plan.run, plan.manifest, selection_merit)
        ending = _train(console, plan, labels, campaign, writer, limits, address)
        spaces = [subject.space.name for subject in plan.subjects]
        rows = list(writer.rows.values())
        if ending is not Ending.FINISHED:
            cause = "Interrupted" if ending is Ending.INTERRUPTED else "Stopped for --max-hours"
            console.print(
                f"{cause}, with {counted(len(rows), 'training')} saved. Repeat the command to"
                " go on."
            )
            return EXIT_INTERRUPTED if ending is Ending.INTERRUPTED else 0
        writer.mark_finished(spaces)
        failed = [row for row in rows if row["space"] in spaces and row["status"] == Status.FAILED]
        print_results(console, plan, rows)
        print_next_steps(console, plan, build_report([plan.run.folder]))
        print_failures(console, failed)
    return EXIT_FAILED if failed else 0


def _campaign(plan: Plan) -> Campaign:
    guides: dict[str, Guide] = {}
    if plan.settings.search is Search.OPTUNA:
        from study.engine.guided import OptunaGuide

        guides = {
            each.space.name: OptunaGuide(each.space, plan.settings.seed) for each in plan.subjects
        }
    return Campaign(plan.subjects, plan.settings, plan.run.rows().values(), guides)


def _train(
    console: Console,
    plan: Plan,
    labels: Labels,
    campaign: Campaign,
    writer: RunWriter,
    limits: Limits,
    address: str | None,
) -> Ending:
    if campaign.finished:
        writer.write_table()
        return Ending.FINISHED
    from study.engine.tuner import run_work

    measurements = plan.data.measurements
    cargo = Cargo(trace_arrays(measurements), measurements.nbytes, labels.trainer, plan.modules)
    with (
        StudyProgress(console, plan, campaign, writer.rows.values()) as progress,
        ray_session(address, cargo.nbytes, limits) as scratch,
    ):
        work = SideChannelWork(plan, labels, campaign, writer, progress)
        try:
            ending = run_work(work, cargo, limits, scratch)
        except BaseException:
            with suppress(OSError):
                writer.write_table()
            raise
        # Before Ray shuts down: `ray job stop` allows three seconds.
        writer.write_table()
    return ending


def _check_out_outlives_job(out: Path) -> None:
    working = Path.cwd()
    is_temporary = "runtime_resources" in out.resolve().parts
    if not out.is_absolute() or is_temporary:
        raise InputError(
            f"In a Ray job, --out {out} would land in the job's working directory ({working}), "
            "which Ray deletes. Give an absolute --out on a lasting disk of the driver's node."
        )
