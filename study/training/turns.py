"""Many trainings in one process: each has a thread, and they take turns with torch.

torch's generators and settings are the whole process's, and a CUDA graph must be captured
undisturbed. So one thread at a time has the turn. It steps `aside` to wait for the card or to
compute without torch, and that is where the trainings overlap.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

MOST_THREADS = 32
"""torch has no more streams of one priority."""

_Value = TypeVar("_Value")


class _Turn:
    """A lock that goes to whoever has waited longest."""

    def __init__(self) -> None:
        self._guard, self._line = threading.Lock(), deque[threading.Event]()

    def take(self) -> None:
        called = threading.Event()
        with self._guard:
            self._line.append(called)
            self._line[0].set()
        called.wait()
        _own.has_turn = True

    def give_up(self) -> None:
        _own.has_turn = False
        with self._guard:
            self._line.popleft()
            if self._line:
                self._line[0].set()


class _OwnState(threading.local):
    def __init__(self) -> None:
        self.has_turn = False
        self.generators: list[OwnGenerator] = []
        """Those that this thread is inside, the outermost first."""


_TURN, _own = _Turn(), _OwnState()


@contextmanager
def aside() -> Iterator[None]:
    """Lets the other trainings go on. The work inside leaves the card and torch's generator alone.

    A thread that is alone in its process has no turn to give up.
    """
    if not _own.has_turn:
        yield
        return
    for generator in reversed(_own.generators):
        generator.swap()
    _TURN.give_up()
    try:
        yield
    finally:
        _TURN.take()
        for generator in _own.generators:
            generator.swap()


class TrainingThreads:
    """Runs up to `count` functions at once, each in its turns and on a stream of its own.

    The threads last until `close`, since cuBLAS keeps a workspace per thread and stream.
    """

    def __init__(self, device: torch.device, count: int) -> None:
        self._device, self._count = device, count
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        for number in range(count):
            # As daemons, they do not keep a dismissed worker alive.
            threading.Thread(target=self._serve, args=(number,), daemon=True).start()

    def submit(self, task: Callable[[], _Value]) -> Future[_Value]:
        future: Future[_Value] = Future()
        self._tasks.put((task, future))
        return future

    def close(self) -> None:
        for _ in range(self._count):
            self._tasks.put(None)

    def _serve(self, number: int) -> None:
        for task, future in iter(self._tasks.get, None):
            if self._count > 1:
                _TURN.take()
            try:
                with on_stream(self._device, number):
                    future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
            # An idle thread would keep them, and their memory, until its next task.
            del task, future
            if self._count > 1:
                _TURN.give_up()


def on_stream(device: torch.device, number: int = 0) -> AbstractContextManager[object]:
    """A graph cannot be captured on the default stream, and two graphs must not share another."""
    return torch.cuda.stream(_streams(device)[number]) if device.type == "cuda" else nullcontext()


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    # torch borrows streams of the default priority for work of its own.
    return [torch.cuda.Stream(device, priority=-1) for _ in range(MOST_THREADS)]


class OwnGenerator:
    """One training's random numbers: inside `with`, torch's global generators are its own.

    Users' networks draw from the global ones, so they are swapped and not passed around.
    """

    def __init__(self, device: torch.device, seed: int) -> None:
        self._host_state = torch.Generator().manual_seed(seed).get_state()
        self._card_state = None
        if device.type == "cuda":
            torch.cuda.init()
            self._card_state = torch.Generator(device).manual_seed(seed)

    def __enter__(self) -> None:
        _own.generators.append(self)
        self.swap()
        # Dying units fill the optimiser with denormals, which are many times slower.
        torch.set_flush_denormal(True)

    def __exit__(self, *_: object) -> None:
        _own.generators.pop().swap()
        torch.set_flush_denormal(bool(_own.generators))

    def entered(self) -> AbstractContextManager[None]:
        """As `with`, for code that may be inside already."""
        return nullcontext() if self in _own.generators else self

    def swap(self) -> None:
        """Exchanges the global generators' states for those that this object holds."""
        state, self._host_state = self._host_state, torch.get_rng_state()
        torch.set_rng_state(state)
        if own := self._card_state:
            # The state object itself, not a copy: a graph goes on drawing from the one it captured.
            shared = torch.cuda.default_generators[torch.cuda.current_device()]
            self._card_state = shared.graphsafe_get_state()
            shared.graphsafe_set_state(own)

    def state_dict(self) -> dict[str, Any]:
        with self.entered():
            card = torch.cuda.get_rng_state() if self._card_state else None
            return {"host": torch.get_rng_state(), "card": card}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self.entered():
            torch.set_rng_state(state["host"])
            if self._card_state:
                torch.cuda.set_rng_state(state["card"])
