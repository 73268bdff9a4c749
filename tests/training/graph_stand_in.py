"""CUDA graphs on a CPU. Like a real one, it replays the captured operations and no Python."""

import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READ_BACK = "aten::_local_scalar_dense"


class SyncDebugMode(TorchDispatchMode):
    def switch(self, mode):
        self.__enter__() if mode else self.__exit__(None, None, None)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function._schema.name == _READ_BACK:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return function(*args, **(kwargs or {}))


class RecordedGraph(TorchDispatchMode):
    """The capture runs each operation, and its end undoes what they changed."""

    replays = 0

    def capture_begin(self, **_):
        self._calls, self._before, self._random = [], [], torch.get_rng_state()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, before in reversed(self._before):
            tensor.data.copy_(before)
        torch.set_rng_state(self._random)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function._schema.name
        if name.startswith("profiler::"):
            return function(*args, **kwargs)
        assert name != _READ_BACK, "this would spoil a real capture"
        given = dict(zip((each.name for each in function._schema.arguments), args, strict=False))
        for each in function._schema.arguments:
            # Batch normalisation changes its running statistics without saying so.
            if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_"):
                changed = filter(torch.is_tensor, tree_leaves((given | kwargs).get(each.name)))
                self._before += [(tensor, tensor.clone()) for tensor in changed]
        outputs = function(*args, **kwargs)
        self._calls.append((function, args, kwargs, tree_leaves(outputs)))
        return outputs

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        for function, args, kwargs, outputs in self._calls:
            for kept, new in zip(outputs, tree_leaves(function(*args, **kwargs)), strict=True):
                if torch.is_tensor(kept) and kept.data_ptr() != new.data_ptr():
                    kept.data.copy_(new)

    def reset(self):
        self._calls = None


@pytest.fixture
def graphs(monkeypatch):
    """Also turns the CPU's own kernels off, so that the operations are those of a card."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", SyncDebugMode().switch)
    monkeypatch.setattr(RecordedGraph, "replays", 0)
    return RecordedGraph
