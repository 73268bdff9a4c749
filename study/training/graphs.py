"""Replays a training step as a CUDA graph: one launch, where the step has dozens."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from study.training.devices import is_out_of_memory
from study.training.examples import CARD_GATHER_VALUES, Batch, Examples, Indices, batch_sizes
from study.training.transfers import Pacer, to_device, wait_for

BatchStep = Callable[[Tensor, Tensor], None]
"""Trains on one batch of inputs and labels."""

_WARM_UP_STEPS = 3
"""They create the optimiser's state and the libraries' workspaces, which a capture cannot."""
_STEPS_PER_TURN = 32


class ReplayedSteps:
    """Gathering a batch is part of the graph, so that the host only launches it."""

    def __init__(self, step: BatchStep, examples: Examples, batch_size: int) -> None:
        self._step, self._device, self._batch_size = step, examples.device, batch_size
        self._feed, self._plain_steps = _Feed(examples, batch_size), 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self.fault = ""
        """Why the step could not be captured. It is then taken plainly."""

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def fit(self, rows: Indices) -> Indices:
        """Trains on each whole batch in turn. Returns the rows of a last one of another size."""
        whole = batch_sizes(len(rows), self._batch_size).count(self._batch_size)
        batched, rest = np.split(rows, [whole * self._batch_size])
        batches, pacer = batched.reshape(whole, self._batch_size), Pacer(self._device)
        for first in range(0, whole, self._feed.capacity):
            self._feed.load(loaded := batches[first : first + self._feed.capacity])
            for _ in loaded:
                self._advance()
            pacer.wait()
        return rest

    def close(self) -> None:
        """Freeing a graph frees its stream's cuBLAS workspace, so it must not outlive its job."""
        graph, self._graph = self._graph, None
        del self._step, self._feed
        if graph is not None:
            wait_for(self._device)
            graph.reset()

    def _advance(self) -> None:
        if self._graph is None and self._plain_steps == _WARM_UP_STEPS and not self.fault:
            self._graph = self._capture()
        if self._graph is not None:
            self._graph.replay()
            return
        self._plain_steps += 1
        if self._plain_steps != _WARM_UP_STEPS:
            self._take_step()
        # Trying to capture such a step would spoil the process for the other trainings too.
        elif _waits_for_card(self._take_step):
            self.fault = "the step reads a value back from the card"

    def _take_step(self) -> None:
        self._step(*self._feed.next_batch())

    def _capture(self, may_retry: bool = True) -> torch.cuda.CUDAGraph | None:
        """Records the step without running it. Its gradients live in the graph's own memory."""
        # Not `torch.cuda.graph`, which first waits for every training on the card.
        graph = torch.cuda.CUDAGraph()
        try:
            # Other threads wait for their own streams meanwhile.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._take_step()
            finally:
                graph.capture_end()
            return graph
        except RuntimeError as error:
            graph.reset()
            if not is_out_of_memory(error):
                self.fault = str(error)
                return None
            if not may_retry:
                raise
        # During a capture, torch cannot free what the streams have cached.
        torch.cuda.empty_cache()
        return self._capture(may_retry=False)


def _waits_for_card(work: Callable[[], None]) -> bool:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(each.message) for each in caught)


class _Feed:
    """The next few batches, in buffers that never move. An index on the card steps through them."""

    def __init__(self, examples: Examples, batch_size: int) -> None:
        self._examples, self.capacity = examples, _STEPS_PER_TURN
        if examples.resident is not None:
            self._source = examples.resident
        else:
            fitting = CARD_GATHER_VALUES // (batch_size * examples.row_values)
            self.capacity = min(max(fitting, 1), _STEPS_PER_TURN)
            like = examples.streamed(np.zeros(1, np.int64))
            self._source = like.new_empty((self.capacity, batch_size, *like.shape[1:]))
        self._rows = examples.labels.new_zeros((self.capacity, batch_size))
        self._position = examples.labels.new_zeros(1)

    def load(self, batches: Indices) -> None:
        """`batches` is shaped (steps, batch size)."""
        examples, steps = self._examples, len(batches)
        if examples.resident is None:
            self._source[:steps] = examples.streamed(batches.ravel()).unflatten(0, batches.shape)
        self._rows[:steps] = to_device(batches, examples.device)
        self._position.zero_()

    def next_batch(self) -> Batch:
        examples, rows = self._examples, self._rows[self._position][0]
        is_streamed = examples.resident is None
        gathered = self._source[self._position][0] if is_streamed else self._source[rows]
        self._position += 1
        return examples.inputs_from(gathered), examples.labels[rows]
