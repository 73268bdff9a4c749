"""What a job is given by the worker that runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from study import __version__
from study.training.devices import CPU, has_tf32
from study.training.precision import Precision
from study.training.snapshots import Snapshots


@dataclass(frozen=True)
class Host:
    """Where and how one job runs, and who follows it."""

    device: torch.device = CPU
    replays: bool = False
    """Whether a training's steps may be replayed as a CUDA graph."""
    precision: Precision = Precision.FLOAT32
    on_epoch: Callable[[Mapping[str, float | None]], None] = lambda _: None
    snapshots: Snapshots = field(default_factory=lambda: Snapshots(CPU))

    @property
    def uses_tf32(self) -> bool:
        return self.precision is Precision.TF32 and has_tf32(self.device)

    def provenance(self) -> dict[str, Any]:
        """The columns that say how a row came about."""
        device = self.device
        return {
            "seconds": round(self.snapshots.seconds, 3),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "precision": (Precision.TF32 if self.uses_tf32 else Precision.FLOAT32).value,
            "release": __version__,
        }
