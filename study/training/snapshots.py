"""A job's state as JSON and arrays, from which it goes on in another process."""

import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

State = Mapping[str, Any]
"""Nested dicts and lists of tensors, arrays, numbers and strings. A tuple comes back as a list."""


class UnfitSnapshotError(Exception):
    """The job has to start from its beginning."""


@dataclass(frozen=True)
class Snapshot:
    outline: str
    """JSON, with the names of `arrays` in their places."""
    arrays: Mapping[str, NDArray[Any]]

    @classmethod
    def of(cls, state: State) -> "Snapshot":
        """A copy, which further work leaves alone."""
        arrays: dict[str, NDArray[Any]] = {}

        def outline(value: Any) -> Any:
            if isinstance(value, torch.Tensor | np.ndarray):
                array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
                arrays[name := str(len(arrays))] = np.array(array, order="C")
                return {"array" if array is value else "tensor": name}
            if isinstance(value, Mapping):
                return {"items": [[key, outline(each)] for key, each in value.items()]}
            return list(map(outline, value)) if isinstance(value, list | tuple) else value

        return cls(json.dumps(outline(state)), arrays)

    def state(self) -> State:
        """Its tensors are on the CPU.

        >>> Snapshot.of({"steps": {0: (torch.tensor(2), math.nan)}}).state()
        {'steps': {0: [tensor(2), nan]}}
        """

        def value(outline: dict[str, Any]) -> Any:
            ((kind, content),) = outline.items()
            if kind == "items":
                return dict(content)
            array = self.arrays[content].copy()
            return torch.from_numpy(array) if kind == "tensor" else array

        state: State = json.loads(self.outline, object_hook=value)
        return state


class Snapshots:
    """One job's: the state that it goes on from, and a new one every `interval` seconds."""

    def __init__(
        self,
        device: torch.device,
        earlier: Snapshot | None = None,
        send: Callable[[Snapshot], None] = lambda _: None,
        interval: float = math.inf,
    ) -> None:
        self._device, self._send, self._interval = device.type, send, interval
        self._started = self._sent_at = time.perf_counter()
        self._earlier: State | None = None
        # A CPU and a GPU have other generators and optimisers.
        if earlier and (saved := earlier.state())["device"] == self._device:
            self._earlier = saved["state"]
            self._started -= saved["seconds"]

    @property
    def seconds(self) -> float:
        """How long the job has run, with the time that led to its earlier state."""
        return time.perf_counter() - self._started

    def take_earlier(self) -> State | None:
        """None if the job starts from its beginning."""
        earlier, self._earlier = self._earlier, None
        return earlier

    def offer(self, state: Callable[[], State]) -> None:
        """Call it wherever the job could go on. `state` is asked only when a snapshot is due."""
        if time.perf_counter() - self._sent_at < self._interval:
            return
        saved = {"device": self._device, "seconds": self.seconds, "state": state()}
        self._send(Snapshot.of(saved))
        self._sent_at = time.perf_counter()
