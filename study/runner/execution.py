"""Carries a study out: the plan, the jobs, the report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.commands import command
from study.engine.contract import Ending
from study.engine.resources import Limits
from study.engine.startup import in_job, is_connected, is_private, ray_session
from study.errors import InputError
from study.records.rows import TRIALS, BaseRow, Status
from study.records.writer import RunWriter, locked, migrate
from study.runner.contract import PlanLines, Queue, Study
from study.runner.estimate import Outlook
from study.runner.inline import run_inline
from study.runner.machine import (
    describe_hardware,
    fitted_to_this_machine,
    local_device,
    local_workers,
)
from study.runner.progress import Observer
from study.runner.recorder import Recorder
from study.runner.request import Request
from study.training.devices import reproducible
from study.words import counted


@dataclass(frozen=True)
class Outcome:
    study: Study[Any, Any]
    ending: Ending | None
    """None after a dry run."""
    message: str = ""
    """The estimate of a dry run, or why the study stopped early."""
    report: object = None
    crashes: Sequence[str] = ()
    """What to tell of trainings that crashed: a sentence, and a few of their errors."""


def execute(
    request: Request, plan: Callable[[Request], Study[Any, Any]], observer: Observer
) -> Outcome:
    limits = Limits.starting_now(
        request.workers, request.cpus_per_training, request.gpus_per_training, request.max_hours
    )
    if request.address and is_connected():
        raise InputError(
            "This process already has a Ray, which the study uses. Leave out --address."
        )
    if in_job() and not request.dry_run:
        _check_out_outlives_job(request.folder)
    if request.inline or is_private(request.address):
        limits = fitted_to_this_machine(limits)
    study = plan(request)
    if request.dry_run:
        outlook = study.queue().outlook()
        observer.on_plan(_plan_lines(request, study, outlook, limits))
        workers = 1 if request.inline else min(local_workers(limits), outlook.trainings or 1)
        with reproducible():
            estimate = study.estimate(outlook, local_device(limits))
        return Outcome(study, None, f"{estimate.text(workers)} Nothing was written.")
    with locked(study.run):
        if study.run.manifest() != study.previous:
            raise InputError(
                f"Another study has just changed {request.folder}. Repeat the command."
            )
        queue = study.queue()
        observer.on_plan(_plan_lines(request, study, queue.outlook(), limits))
        migrate(study.run)
        writer = study.open_writer()
        if not study.run.has_events():
            _restore_board(study, writer.rows)
        ending = _work_off(request, study, queue, writer, limits, observer)
        if ending is not Ending.FINISHED:
            cause = "Interrupted" if ending is Ending.INTERRUPTED else "Stopped for --max-hours"
            saved = counted(len(writer.rows), "result")
            return Outcome(
                study, ending, f"{cause}, with {saved} saved. Repeat the command to go on."
            )
        return Outcome(study, ending, "", study.conclude(writer.rows), _crashes(study, writer.rows))


def _plan_lines(
    request: Request, study: Study[Any, Any], outlook: Outlook, limits: Limits
) -> PlanLines:
    kept = (
        f"The options that you left out are as in {request.folder}."
        " For a new run, give another --out."
    )
    return [
        *study.describe_plan(outlook),
        ("Kept", kept if request.folder != request.own_folder else ""),
        ("Mending", study.damage.summary()),
        ("Hardware", describe_hardware(request, limits)),
        ("Watch", command("tensorboard", "--logdir", study.run.tensorboard_path)),
    ]


def _restore_board(study: Study[Any, Any], rows: Mapping[Any, BaseRow]) -> None:
    board = study.open_board([])
    for key, row in rows.items():
        if row["journal"] == TRIALS and (lists := study.run.curves(key).get("epochs")):
            epochs = zip(*lists.values(), strict=True)
            board.add_epochs(key, [dict(zip(lists, each, strict=True)) for each in epochs])
        board.add_row(row)


def _work_off(
    request: Request,
    study: Study[Any, Any],
    queue: Queue,
    writer: RunWriter[Any, Any],
    limits: Limits,
    observer: Observer,
) -> Ending:
    with ExitStack() as stack:
        ending, recorder = Ending.FINISHED, Recorder(study, queue, writer, observer)
        try:
            if not queue.finished:
                payload = study.payload()
                stack.enter_context(observer.training())
                if request.inline:
                    ending = run_inline(recorder, payload, limits)
                else:
                    from study.engine.tuner import run_work

                    session = ray_session(request.address, payload.nbytes, limits)
                    ending = run_work(recorder, payload, limits, stack.enter_context(session))
        except BaseException:
            with suppress(OSError):
                writer.write_tables()
            raise
        # Before Ray shuts down: `ray job stop` allows three seconds.
        writer.write_tables()
    return ending


def _crashes(study: Study[Any, Any], rows: Mapping[Any, BaseRow]) -> list[str]:
    failed = [
        r for r in rows.values() if r["space"] in study.spaces and r["status"] == Status.FAILED
    ]
    examples = list({row["error"]: row for row in failed}.values())[:3]
    summary = (
        f"{counted(len(failed), 'training')} crashed. Crashes are no part of any verdict, and"
        " repeating the command retries them."
    )
    return (
        [summary, *(f"  {study.describe(row)}: {row['error']}" for row in examples)]
        if failed
        else []
    )


def _check_out_outlives_job(out: Path) -> None:
    working = Path.cwd()
    is_temporary = "runtime_resources" in out.resolve().parts
    if not out.is_absolute() or is_temporary:
        raise InputError(
            f"In a Ray job, --out {out} would land in the job's working directory ({working}), "
            "which Ray deletes. Give an absolute --out on a lasting disk of the driver's node."
        )
