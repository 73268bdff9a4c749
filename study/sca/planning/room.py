"""Whether a study fits into its workers' memory. No sample is read for this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from study.commands import command
from study.errors import InputError, reading
from study.memory import Memory, own_memory, room_for_data
from study.records.migration import Manifest
from study.runner import machine
from study.sca.intake.loading import Opened, check_fits_in_memory
from study.sca.networks.blueprints import CustomNetwork
from study.sca.networks.configuration import Configuration
from study.sca.networks.families import CUSTOM
from study.sca.planning.defaults import PAPER
from study.sca.planning.footprint import least_memory
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.space import Space
from study.words import counted

_MOST_LEFT_OUT = 0.1
"""Of a space's models. Without more, the study would no longer be of that space."""
_COUNTED_MODELS = 500
_MARGIN = 4
"""Advice allows so many times `least_memory`, so that following it works."""
_AVERAGED_BYTES = 4
_LOOK_BYTES = 1400
"""Per sample: the first look keeps a float32 for each of some 350 tests."""
_LONGEST_QUICK_LOOK = 100_000
"""Samples. Beyond that, the first look takes minutes."""
_FEWEST_CLASSES = 2
"""The labels are not known yet, and the last layer is not what long traces make large."""


@dataclass(frozen=True)
class Room:
    """A study's traces, as the file's header gives them, and the memory that it trains in."""

    samples: int
    """After --window and --average."""
    sample_bytes: int
    average: int
    profiling: int
    traces: int
    models: int
    seed: int
    card: Memory | None
    is_cluster: bool
    """Its nodes are unknown until it is joined, and may be larger than this one."""
    stored_spaces: Sequence[str]

    @classmethod
    def of(cls, request: SideChannelRequest, stored: Manifest, opened: Opened) -> Self:
        """Refuses traces that do not fit by themselves."""
        settings, source = stored.get("settings", {}), opened.source
        with reading(source.name):
            check_fits_in_memory(source)
        first = source.profiling
        asked = max([*settings.get("sizes", ()), *(request.sizes or ())], default=first.count)
        profiling = min(asked, first.count)
        is_cluster = machine.uses_cluster(request)
        return cls(
            first.samples,
            first.dtype.itemsize,
            opened.preprocessing.average,
            profiling,
            profiling + source.attack.count if source.attack else first.count,
            max(settings.get("models", 0), request.models or 0) or PAPER.models,
            settings.get("seed", request.seed or 0),
            None if is_cluster else machine.card_memory(request),
            is_cluster,
            list(stored.get("spaces", ())),
        )

    def check_look(self) -> None:
        """`analyze.py traces` would not fit either, so the advice does not name it."""
        memory, needed = own_memory(), _LOOK_BYTES * self.samples
        if needed > memory.free:
            factor = math.ceil(_MARGIN * needed / memory.free)
            raise InputError(
                f"The first look at traces of {self.samples:,} samples needs at least"
                f" {needed / 1e9:.1f} GB, which does not fit into {memory.name}. Give a --window of"
                f" up to {self.samples // factor:,} samples, or --average {factor * self.average}."
                f"{memory.more}"
            )

    @property
    def is_slow_to_look_at(self) -> bool:
        return self.samples > _LONGEST_QUICK_LOOK

    def check_any(self, candidates: Sequence[Space]) -> None:
        """Before the first look chooses one of these."""
        if all(self._is_refused(space, self._too_large(space, None)) for space in candidates):
            self.check(candidates[0], None)

    def check(self, space: Space, network: CustomNetwork) -> str:
        """Refuses the space, or returns what the plan says of the models that do not fit."""
        if space.is_one_model and self.models > 1:
            return replace(self, models=1).check(space, network)
        if not (too_large := self._too_large(space, network)):
            return ""
        drawn = counted(min(self.models, _COUNTED_MODELS), "model")
        drawn = f"the first {drawn}" if self.models > _COUNTED_MODELS else drawn
        beside = "" if self.card else f", and {max(self._free, 0) / 1e9:.1f} GB are left for it"
        facts = (
            f"On traces of {self.samples:,} samples, {len(too_large):,} of {drawn} of {space.name}"
            f" cannot fit into {self._memory.name}. The largest needs at least"
            f" {max(too_large) / 1e9:.1f} GB for its weights, optimizer state and a batch{beside}."
        )
        if self._is_refused(space, too_large):
            raise InputError(f"{facts} {self._advice(space, network)}{self._memory.more}")
        if self.is_cluster:
            return f"{facts} On a node that is no larger, they are recorded as failed."
        return f"{facts} Any left to train are recorded as failed, until there is more memory."

    @property
    def _memory(self) -> Memory:
        return self.card or own_memory()

    @property
    def _held(self) -> int:
        return self.traces * self.samples * self.sample_bytes

    @property
    def _free(self) -> float:
        """Traces that do not fit on a card are streamed to it."""
        return self._memory.free - (0 if self.card else self._held)

    def _too_large(self, space: Space, network: CustomNetwork, margin: float = 1) -> list[int]:
        own, free = network if space.network == CUSTOM else None, self._free
        models = (
            Configuration(space.draw_random(self.seed, model) | {"epochs": 1}, custom_network=own)
            for model in range(min(self.models, _COUNTED_MODELS))
        )
        shape = self.samples, _FEWEST_CLASSES, self.profiling
        needs = (least_memory(each, *shape, on_card=bool(self.card)) for each in models)
        return [need for need in needs if margin * need > free]

    def _is_refused(self, space: Space, too_large: Sequence[int]) -> bool:
        """A run may go on where only its report or its smaller models are left."""
        is_many = len(too_large) > _MOST_LEFT_OUT * min(self.models, _COUNTED_MODELS)
        return is_many and not self.is_cluster and space.name not in self.stored_spaces

    def _advice(self, space: Space, network: CustomNetwork) -> str:
        smaller = "a space with fewer neurons or filters, or a smaller batch_size"
        for factor in (2**power for power in range(1, self.samples.bit_length())):
            shorter = replace(self, samples=self.samples // factor, sample_bytes=_AVERAGED_BYTES)
            is_held = shorter._held <= room_for_data(own_memory())
            if is_held and not shorter._too_large(space, network, _MARGIN):
                anew = " (with another --out)" if self.stored_spaces else ""
                return (
                    f"All fit on {shorter.samples:,} samples{anew}: give the --window that"
                    f" `{command('analyze.py', 'traces', 'FILE')}` suggests, or"
                    f" --average {factor * self.average}. Or use {smaller}."
                )
        return f"Use {smaller}."
