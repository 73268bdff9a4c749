"""Carries a study out: the plan, the trainings, the conclusions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console

from study.cli.messages import EXIT_FAILED, EXIT_INTERRUPTED, make_console
from study.cli.progress import StudyProgress
from study.engine.contract import Ending
from study.engine.resources import Limits
from study.engine.startup import in_job, prepare_environment, ray_session
from study.errors import InputError
from study.records.rows import Row, Status, is_auxiliary
from study.records.writer import RunWriter, locked
from study.runner.contract import Queue, Study
from study.runner.machine import describe_hardware, fitted_to_this_machine, local_workers
from study.runner.recorder import StudyWork
from study.words import counted


def execute(
    plan: Callable[[], Study], out: Path, limits: Limits, address: str | None, dry_run: bool
) -> int:
    """Returns the exit status."""
    console = make_console()
    prepare_environment(address)
    if in_job() and not dry_run:
        _check_out_outlives_job(out)
    if address is None and not in_job():
        limits = fitted_to_this_machine(limits)
    study = plan()
    last_fields = [
        ("Mending", study.damage.summary()),
        ("Hardware", describe_hardware(limits, address)),
        ("Watch", f"tensorboard --logdir {study.run.tensorboard_path}"),
    ]
    if dry_run:
        outlook = study.queue().outlook()
        study.print_plan(console, outlook, last_fields)
        workers = min(local_workers(limits), outlook.trainings or 1)
        console.print(f"{study.estimate(outlook, limits).text(workers)} Nothing was written.")
        return 0
    with locked(study.run):
        if study.run.manifest() != study.previous:
            raise InputError(f"Another study has just changed {out}. Repeat the command.")
        queue = study.queue()
        study.print_plan(console, queue.outlook(), last_fields)
        writer = study.open_writer()
        if not study.run.has_events():
            _restore_board(study, writer.rows)
        ending = _train(console, study, queue, writer, limits, address)
        if ending is not Ending.FINISHED:
            cause = "Interrupted" if ending is Ending.INTERRUPTED else "Stopped for --max-hours"
            saved = counted(len(writer.rows), "result")
            console.print(f"{cause}, with {saved} saved. Repeat the command to go on.")
            return EXIT_INTERRUPTED if ending is Ending.INTERRUPTED else 0
        study.conclude(console, writer)
    own = [row for row in writer.rows.values() if row["space"] in study.spaces]
    if failed := [row for row in own if row["status"] == Status.FAILED]:
        _print_failures(console, study, failed)
    return EXIT_FAILED if failed else 0


def _restore_board(study: Study, rows: Mapping[Any, Row]) -> None:
    board = study.open_board([])
    for key, row in rows.items():
        if not is_auxiliary(row) and (lists := study.run.curves(key).get("epochs")):
            epochs = zip(*lists.values(), strict=True)
            board.add_epochs(key, [dict(zip(lists, each, strict=True)) for each in epochs])
        board.add_row(row)


def _train(
    console: Console,
    study: Study,
    queue: Queue,
    writer: RunWriter[Any],
    limits: Limits,
    address: str | None,
) -> Ending:
    if queue.finished:
        writer.write_tables()
        return Ending.FINISHED
    from study.engine.tuner import run_work

    payload = study.payload()
    with (
        StudyProgress(console, study, queue, writer.rows.values()) as progress,
        ray_session(address, payload.nbytes, limits) as scratch,
    ):
        try:
            ending = run_work(StudyWork(study, queue, writer, progress), payload, limits, scratch)
        except BaseException:
            with suppress(OSError):
                writer.write_tables()
            raise
        # Before Ray shuts down: `ray job stop` allows three seconds.
        writer.write_tables()
    return ending


def _print_failures(console: Console, study: Study, failed: Sequence[Row]) -> None:
    console.print(
        f"\n{counted(len(failed), 'training')} crashed. Crashes are no part of any verdict, "
        "and repeating the command retries them.",
        style="red",
    )
    for row in list({row["error"]: row for row in failed}.values())[:3]:
        console.print(f"  {study.describe(row)}: {row['error']}")


def _check_out_outlives_job(out: Path) -> None:
    working = Path.cwd()
    is_temporary = "runtime_resources" in out.resolve().parts
    if not out.is_absolute() or is_temporary:
        raise InputError(
            f"In a Ray job, --out {out} would land in the job's working directory ({working}), "
            "which Ray deletes. Give an absolute --out on a lasting disk of the driver's node."
        )
