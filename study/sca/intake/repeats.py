"""Signal-to-noise ratios that hold when inputs repeat, come in runs or follow a counter.

The F-test takes every trace for an independent draw. Traces of one input share whatever its texts
leak, and traces in a run share the drift of their moment, so each such group counts once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers, follows_time
from study.sca.intake.snr import Model, Snr, modelled_ratios
from study.traces.source import TraceGroup

_FEWEST_RUNS = 64
"""In fewer, a fixed order could not be told, as in the high byte of a counter."""


@dataclass(frozen=True)
class Labelling:
    """One way to put traces into classes, and the models to fit to those. Arrays are per trace."""

    labels: Bytes
    values: Bytes
    """What the label is made from: the S-box's input, or a share."""
    inputs: Numbers
    models: list[Model] = field(default_factory=list)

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
    """Even with each run counted once, the levels of its model come in a fixed order."""


def measure(
    group: TraceGroup,
    labellings: Sequence[Labelling],
    chance: float,
    on_progress: Callable[[float], None] = lambda _: None,
) -> list[list[Measured]]:
    """The `modelled_ratios` of each labelling, with its `units` averaged and counted once.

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
        own = [labellings[index] for index in indices]
        labels, models = [each.labels for each in own], [each.models for each in own]
        ratios = modelled_ratios(group, labels, models, chance, on_pass, units)
        for index, each, snrs in zip(indices, own, ratios, strict=True):
            order = None if units is None else each.labels[np.unique(units)]
            found[index] = [
                Measured(snr, order is not None and _is_ordered(order, model))
                for model, snr in zip(each.models, snrs, strict=True)
            ]
    return [found[index] for index in range(len(labellings))]


def _is_ordered(classes: Bytes, model: Model) -> bool:
    """A model that sets the text's bits aside lies behind an S-box, which shuffles a counter."""
    return model.beside is None and (len(classes) < _FEWEST_RUNS or follows_time(classes))
