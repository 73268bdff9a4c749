"""When a fault is the whole study's and not one job's, and what to tell the user."""

import time

from study.engine.messages import Ready, Unusable
from study.engine.resources import Reservation
from study.errors import InputError
from study.words import counted

MOST_DEATHS = 5
"""A job whose worker dies this often is recorded as failed."""
FIRST_TRAININGS = 10

_CARD_ADVICE = (
    "Install a driver and a CUDA build of torch that suit the card (docs/gpu.md names them)"
)
STRANDED = (
    "Ray has lost every node that can train. The results so far are saved, and the study goes on"
    " when one joins. Mend the link and, unless a loop does so, repeat `ray start` on the workers."
)


class FirstTrainings:
    """Finds that the first trainings to start have all failed alike, as the rest then would.

    The first to end would mislead: a training that fails at once ends before any that works.
    """

    def __init__(self) -> None:
        self._failures: dict[int, str | None] = {}
        self._is_cleared = False

    def on_start(self, job: int) -> None:
        if len(self._failures) < FIRST_TRAININGS:
            self._failures[job] = None

    def on_success(self) -> None:
        self._is_cleared = True

    def on_failure(self, job: int, kind: str) -> None:
        if job in self._failures:
            self._failures[job] = kind

    @property
    def fail_alike(self) -> bool:
        kinds = set(self._failures.values())
        is_full = len(self._failures) == FIRST_TRAININGS
        return is_full and len(kinds) == 1 and None not in kinds and not self._is_cleared


class FailedStarts:
    """Counts rounds of workers that die before they are ready. One dead node is one round."""

    def __init__(self) -> None:
        self.rounds, self._last = 0, 0.0

    def on_death(self, asked_for_at: float, error: str) -> None:
        if asked_for_at > self._last:
            self.rounds, self._last = self.rounds + 1, time.monotonic()
        if self.rounds >= MOST_DEATHS:
            raise InputError(f"Workers die as they start, {MOST_DEATHS} times in a row: {error}")


def waiting_for(reserved: Reservation) -> str:
    return (
        f"Nothing has trained for a minute: Ray has yet to start a worker with {reserved.text()}."
        " `ray status` shows what is free."
    )


def died(jobs: int, error: str) -> str:
    return f"A worker died with {counted(jobs, 'job')}, which will be retried: {error}"


def left_out(card: Unusable) -> str:
    return f"{card.place} is left out, since torch cannot train on it ({card.error})."


def no_usable_card(card: Unusable) -> InputError:
    return InputError(
        f"torch cannot train on any GPU of this study. {card.place}: {card.error.rstrip('.')}."
        f" {_CARD_ADVICE}, or train on CPUs with --gpus-per-training 0."
    )


def slow_paths(ready: Ready) -> list[str]:
    """They name the kind of card, so that equal cards are told of once."""
    notices = []
    if ready.card and ready.card.replay_fault:
        notices.append(
            f"The {ready.card.name} takes plain steps, which are slower, since CUDA graphs failed"
            f" their test on it ({ready.card.replay_fault.strip().splitlines()[0]})."
        )
    if ready.card and ready.streamed_bytes:
        notices.append(
            f"{ready.streamed_bytes / 1e9:.2f} GB of the data do not fit into half of the"
            f" {ready.card.name}, and are streamed to it, which is slower."
        )
    return notices
