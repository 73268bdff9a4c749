"""Carries a study out: the plan, the jobs, the report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study.commands import command
from study.engine.contract import Ending, Payload, Work
from study.engine.faults import FIRST_TRAININGS
from study.engine.resources import Limits, deadline_after
from study.engine.startup import in_job, is_connected, is_private, ray_session, usable_cores
from study.errors import InputError
from study.records.rows import BaseRow, Status
from study.records.writer import locked, migrate
from study.runner import machine
from study.runner.contract import AnyStudy, PlanLines
from study.runner.dry_run import DryRun
from study.runner.inline import run_inline
from study.runner.progress import Observer
from study.runner.recorder import Recorder
from study.runner.request import SNAPSHOT_MINUTES, Request
from study.training.precision import Precision
from study.words import counted

_TF32_NOTE = "TF32 in training steps, on cards that have it. All else is in float32."


@dataclass(frozen=True)
class Outcome:
    """How a study ended, for its caller to print or return."""

    study: AnyStudy
    ending: Ending | None
    """None after a dry run."""
    message: str = ""
    """The estimate of a dry run, or why the study stopped early."""
    report: object = None
    crashes: Sequence[str] = ()
    """What to tell of trainings that crashed: a sentence, and a few of their errors."""


def execute(request: Request, plan: Callable[[Request], AnyStudy], observer: Observer) -> Outcome:
    """Plans the study, does the work that its run lacks, and makes its report."""
    limits = _limits(request)
    if in_job() and not request.dry_run:
        _check_out_outlives_job(request.folder)
    study = plan(request)
    study.fix_precision(request.precision)
    if request.dry_run:
        return _dry_run(request, study, limits, observer)
    with locked(run := study.run):
        if run.manifest() != study.previous:
            raise InputError(f"Another study has just changed {run.folder}. Repeat the command.")
        queue = study.queue()
        observer.on_plan(study.describe_plan(queue.outlook()) + _last_lines(request, study, limits))
        migrate(run)
        recorder = Recorder(study, queue, observer)
        ending, rows = _work_off(request, recorder, limits), recorder.writer.rows
        if ending is Ending.FINISHED:
            failed = (key for key, row in rows.items() if row["status"] == Status.FAILED)
            study.snapshots.clear(study.spaces, failed)
            return Outcome(study, ending, "", study.conclude(rows), list(_crashes(study, rows)))
    if ending is Ending.FAILING:
        message = (
            f"Stopped, since the first {FIRST_TRAININGS} trainings all crashed in the same way."
        )
        return Outcome(study, ending, message, None, list(_crashes(study, rows)))
    cause = "Interrupted" if ending is Ending.INTERRUPTED else "Stopped for --max-hours"
    saved = counted(len(rows), "result")
    return Outcome(study, ending, f"{cause}, with {saved} saved. Repeat the command to go on.")


def _dry_run(request: Request, study: AnyStudy, limits: Limits, observer: Observer) -> Outcome:
    outlook = study.queue().outlook()
    observer.on_plan(study.describe_plan(outlook) + _last_lines(request, study, limits))
    work, is_local = (
        DryRun(study.timing(outlook), outlook.trainings, observer),
        is_private(request.address),
    )
    # This machine's cores are alike, so timing one of them saves starting Ray.
    inline = bool(request.inline) or (is_local and not machine.uses_gpu(limits))
    with ExitStack() as session:
        payload = work.payload(study.precision)
        ending = _run(work, payload, DryRun.limited(limits), inline, request.address, session)
    if ending is Ending.INTERRUPTED:
        return Outcome(study, ending, "Interrupted. Nothing was written.")
    workers = work.at_a_time
    if inline and not request.inline:
        workers = min(machine.sizing(limits).at_a_time(), usable_cores(), outlook.trainings or 1)
    text = work.estimate().text(
        workers, "this machine" if is_local or inline else "the whole cluster"
    )
    return Outcome(study, None, f"{text} Nothing was written.")


def _limits(request: Request) -> Limits:
    if request.address and is_connected():
        raise InputError("The study uses the Ray that this process has. Leave out --address.")
    shares = request.cpus_per_training, request.gpus_per_training
    limits = Limits(request.workers, *shares, deadline_after(request.max_hours))
    return limits if machine.uses_cluster(request) else machine.fitted(limits)


def _last_lines(request: Request, study: AnyStudy, limits: Limits) -> PlanLines:
    saved = study.snapshots.count(study.spaces)
    return [
        ("Snapshots", f"of {counted(saved, 'unfinished training')}" if saved else ""),
        ("Kept", request.kept_note),
        ("Mending", study.damage.summary()),
        ("Hardware", machine.describe(request, limits)),
        ("Precision", _TF32_NOTE if study.precision is Precision.TF32 else ""),
        ("Watch", command("tensorboard", "--logdir", study.run.tensorboard_path)),
    ]


def _work_off(request: Request, recorder: Recorder, limits: Limits) -> Ending:
    # The tables come before Ray shuts down: `ray job stop` allows three seconds.
    with ExitStack() as session, recorder.keeping_tables():
        if recorder.queue.finished:
            return Ending.FINISHED
        study, minutes = recorder.study, request.snapshot_minutes
        seconds = 60 * (SNAPSHOT_MINUTES if minutes is None else minutes)
        if request.max_hours:
            # Or a training would never get on, in slots that are shorter than the interval.
            seconds = min(seconds, 3600 * request.max_hours / 10)
        payload = replace(study.payload(), precision=study.precision, snapshot_seconds=seconds)
        session.enter_context(recorder.observer.training())
        return _run(recorder, payload, limits, bool(request.inline), request.address, session)


def _run(
    work: Work[Any],
    payload: Payload[Any],
    limits: Limits,
    inline: bool,
    address: str | None,
    session: ExitStack,
) -> Ending:
    """Ray stays up until `session` is closed."""
    if inline:
        return run_inline(work, payload, limits)
    from study.engine.tuner import run_work

    scratch = session.enter_context(ray_session(address, payload.nbytes, limits))
    return run_work(work, payload, limits, scratch)


def _crashes(study: AnyStudy, rows: Mapping[Any, BaseRow]) -> Iterator[str]:
    own = (row for row in rows.values() if row["space"] in study.spaces)
    if failed := [row for row in own if row["status"] == Status.FAILED]:
        yield (
            f"{counted(len(failed), 'training')} crashed. Crashes are no part of any verdict, and"
            " repeating the command retries them."
        )
    for row in list({row["error"]: row for row in failed}.values())[:3]:
        yield f"  {study.describe(row)}: {row['error']}"


def _check_out_outlives_job(out: Path) -> None:
    is_temporary = "runtime_resources" in out.resolve().parts
    if not out.is_absolute() or is_temporary:
        raise InputError(
            f"In a Ray job, --out {out} would land in the job's working directory ({Path.cwd()}), "
            "which Ray deletes. Give an absolute --out on a lasting disk of the driver's node."
        )
