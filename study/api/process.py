"""Keeps the caller's process and the study from changing each other."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from study.engine.startup import environment

_ONE_AT_A_TIME = threading.RLock()
"""torch's generator and Ray's connection are the whole process's."""
_LEFT_BY_RAY = ("PYTHONBREAKPOINT", "RAY_CLIENT_MODE")


@contextmanager
def plain_process() -> Iterator[None]:
    """torch is as a worker has it, whatever modes the caller is in, and Ray's hooks go again."""
    with _ONE_AT_A_TIME, ExitStack() as undo:
        undo.callback(setattr, sys, "excepthook", sys.excepthook)
        undo.enter_context(environment({name: os.environ.get(name) for name in _LEFT_BY_RAY}))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            undo.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        yield
