"""Replays a training step as a CUDA graph: one launch, where the step has dozens."""

from collections.abc import Callable

import torch
from torch import Tensor

BatchStep = Callable[[Tensor, Tensor], None]
"""Trains on one batch of inputs and labels."""

_WARM_UP_STEPS = 3
"""They create the optimiser's state and the libraries' workspaces, which a capture cannot."""


class GraphedStep:
    """Every batch is trained on exactly once. One of another size takes the plain step."""

    def __init__(self, step: BatchStep, batch_size: int) -> None:
        self._step, self._batch_size = step, batch_size
        self._plain_steps = 0
        self._stream = torch.cuda.Stream()
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor, Tensor] | None = None

    def __call__(self, inputs: Tensor, labels: Tensor) -> None:
        if len(labels) != self._batch_size:
            self._step(inputs, labels)
        elif self._plain_steps < _WARM_UP_STEPS:
            self._plain_steps += 1
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(inputs, labels)
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            self._captured = self._captured or self._capture(inputs.clone(), labels.clone())
            graph, own_inputs, own_labels = self._captured
            own_inputs.copy_(inputs)
            own_labels.copy_(labels)
            graph.replay()

    def _capture(
        self, inputs: Tensor, labels: Tensor
    ) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        """Records the step without running it. Its gradients live in the graph's own memory."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            self._step(inputs, labels)
        return graph, inputs, labels
