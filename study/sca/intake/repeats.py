"""Signal-to-noise ratios that hold when inputs repeat, come in runs or follow a counter.

The F-test takes every trace for an independent draw. Traces of one input share whatever its texts
leak, and traces in a run share the drift of their moment, so each such group counts once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers, follows_time
from study.sca.intake.snr import Snr, signal_to_noise
from study.sca.leakage import Fields, Target
from study.traces.source import TraceGroup


@dataclass(frozen=True)
class Labelling:
    """One way to put traces into classes for an SNR. Each array has a value per trace."""

    labels: Bytes
    values: Bytes
    """The byte that the label is made from."""
    inputs: Numbers

    @classmethod
    def of(cls, target: Target, fields: Fields, inputs: Numbers) -> "Labelling":
        keys = target.key_bytes(fields)
        return cls(target.labels(fields, keys), target.text_bytes(fields) ^ keys, inputs)

    def units(self) -> Numbers | None:
        """Numbers the traces so that those that count as one share a number. None if none do.

        They are the traces of one input and, if the values follow time, of one run of a value.
        """
        first = np.flatnonzero(self.inputs == np.arange(len(self.inputs)))
        values, labels = self.values[first], self.labels[first]
        if not follows_time(values):
            return None if len(first) == len(self.inputs) else self.inputs
        starts_run = np.r_[True, (values[1:] != values[:-1]) | (labels[1:] != labels[:-1])]
        run_starts: Numbers = first[starts_run][starts_run.cumsum() - 1]
        return run_starts[np.searchsorted(first, self.inputs)]


class Measured(NamedTuple):
    snr: Snr
    follows_time: bool
    """Even with each run counted once, its labels come in a fixed order."""


def measure(
    group: TraceGroup,
    labellings: Sequence[Labelling],
    on_progress: Callable[[float], None] = lambda _: None,
) -> list[Measured]:
    """The SNR of each labelling, with its `units` averaged and counted once.

    It takes a pass over the traces for each way in which they repeat: usually one.
    """
    passes: dict[bytes, list[int]] = defaultdict(list)
    for index, labelling in enumerate(labellings):
        units = labelling.units()
        passes[b"" if units is None else units.tobytes()].append(index)
    found = {}
    for number, (packed_units, indices) in enumerate(passes.items()):

        def on_pass(done: float, before: int = number) -> None:
            on_progress((before + done) / len(passes))

        units = np.frombuffer(packed_units, np.int64) if packed_units else None
        labels = [labellings[index].labels for index in indices]
        ratios = signal_to_noise(group, labels, on_pass, units)
        for index, each, snr in zip(indices, labels, ratios, strict=True):
            found[index] = Measured(snr, units is not None and follows_time(each[np.unique(units)]))
    return [found[index] for index in range(len(labellings))]
