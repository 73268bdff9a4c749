"""What a worker does, under Ray or in the driver's own process. Nothing here needs Ray."""

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Generic

import torch

from study.engine.contract import J, Payload
from study.engine.messages import (
    Assignment,
    Broken,
    Crashed,
    Epochs,
    Finished,
    Message,
    Ready,
    Returned,
    Saved,
    Unusable,
)
from study.records.rows import EpochMetrics, Result
from study.training.devices import CPU, is_broken, is_out_of_memory, release_memory
from study.training.examples import BlockArray
from study.training.host import Host
from study.training.proof import Card, Proof
from study.training.snapshots import Snapshot, Snapshots, UnfitSnapshotError

_EPOCH_BATCH_SECONDS = 3.0
_DATA_SHARE = 0.5
"""Of a card's memory. The rest is for the trainings, and data beyond it are streamed."""


class _Recalled(BaseException):
    """No job's own code can catch it by mistake."""


class Worker(Generic[J]):
    """Holds the data once, for all the jobs that it carries out, however many at a time."""

    def __init__(self, payload: Payload[J], send: Callable[[Message], None]) -> None:
        self._payload, self._send = payload, send
        self._card: Card | None = None
        self.recalled: set[int] = set()
        """Jobs that are to stop after their next snapshot."""

    @property
    def device(self) -> torch.device:
        return self._card.device if self._card else CPU

    def start(self, proof: Proof | None = None, place: str = "", share: float = 1.0) -> None:
        """Tells the driver whether it takes jobs. With a `proof`, it has that share of a card."""
        try:
            card = proof() if proof else None
        except Exception as error:
            self._send(Unusable(place, _first_line(error)))
            return
        if card and is_broken(card.device):
            self._send(Broken(card.replay_fault))
            return
        arrays = {name: BlockArray(list(read())) for name, read in self._payload.arrays.items()}
        self._execute, streamed = self._payload.make_executor(arrays), 0
        if card:
            memory = int(card.memory * share)
            uploaded = _upload(list(arrays.values()), card.device, memory * _DATA_SHARE)
            self._card = replace(card, memory=memory - uploaded)
            streamed = sum(array.nbytes for array in arrays.values()) - uploaded
        self._send(Ready(self._card, streamed))

    def carry_out(self, assignment: Assignment) -> None:
        """Sends the job's epochs and snapshots as it goes, and then how it ended."""
        id_, unsent, last_sent = assignment.id, list[EpochMetrics](), time.monotonic()

        def on_epoch(metrics: EpochMetrics) -> None:
            nonlocal unsent, last_sent
            unsent.append(metrics)
            if time.monotonic() - last_sent > _EPOCH_BATCH_SECONDS:
                self._send(Epochs(id_, unsent))
                unsent, last_sent = [], time.monotonic()

        def on_snapshot(snapshot: Snapshot) -> None:
            self._send(Saved(id_, snapshot))
            if id_ in self.recalled:
                self.recalled.remove(id_)
                raise _Recalled

        card, payload = self._card, self._payload
        replays = assignment.may_replay and card is not None and not card.replay_fault

        def execute(earlier: Snapshot | None) -> Sequence[Result]:
            snapshots = Snapshots(self.device, earlier, on_snapshot, payload.snapshot_seconds)
            host = Host(self.device, replays, payload.precision, on_epoch, snapshots)
            with suppress(UnfitSnapshotError):
                return self._execute(assignment.job, host)
            return execute(None)

        ending: Message
        try:
            results = execute(assignment.snapshot)
            ending = Finished(id_, unsent, results)
        except _Recalled:
            ending = Returned(id_)
        except (Exception, SystemExit) as error:
            ending = _crashed(id_, error)
            # Then every training on the card raises, and nothing tells which one was to blame.
            if is_broken(self.device):
                ending = Broken(ending.error)
        with suppress(RuntimeError):  # on a broken card
            torch.cuda.empty_cache()
        release_memory()
        self._send(ending)


def _first_line(error: BaseException) -> str:
    """CUDA's errors go on with advice on debugging."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _upload(arrays: list[BlockArray], device: torch.device, room: float) -> int:
    """As many as fit, in their order. Returns their bytes."""
    uploaded = 0
    for array in arrays:
        if uploaded + array.nbytes <= room:
            try:
                array.upload(device)
                uploaded += array.nbytes
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
    return uploaded


def _crashed(id_: int, error: BaseException) -> Crashed:
    frame, name = traceback.extract_tb(error.__traceback__)[-1], type(error).__name__
    where = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
    return Crashed(id_, f"{name}: {error} ({where})", is_out_of_memory(error), f"{name} {where}")
