"""What a study's first look did and found, as study.json holds it, and the same in words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from study.sca.leakage import Leakage, key_name
from study.traces.preprocessing.pipeline import Preprocessing
from study.words import counted, listed

_TRACES_AT_SNR_1 = 14
"""The key outruns 255 guesses at 2.66 σ, and gains √(SNR / 2) σ per √trace."""
_NEVER_TRIED = (
    "the inner rounds",
    "distances between two bytes' values, or between one trace's and the next's",
    "masked leakage, except by the networks",
)


@dataclass(frozen=True)
class Leak:
    """A target that is significant, and gets the classical attacks."""

    leakage: str
    byte: int
    sample: int
    """Where it peaks, in the stored trace."""
    snr: float
    spans: Sequence[Sequence[int]]
    """The prepared samples that its attacks read."""
    may_be_text: bool
    """Under these few keys, a text that leaks would look the same."""
    has_siblings: bool
    """Other bytes leak the same value at the same place, as in hardware."""

    @property
    def key_byte(self) -> str:
        return key_name(self.leakage, self.byte)

    def describe(self) -> str:
        """
        >>> Leak("hd", 5, 222, 0.0351, [], False, True).describe()
        'last round key byte 5, by the weight of the last round distance (SNR 0.035 at sample 222)'
        """
        place = f"SNR {self.snr:.{2 if self.snr < 10 else 4}g} at sample {self.sample:,}"
        return f"{self.key_byte}, by {leakage_in_words(self.leakage)} ({place})"


@dataclass(frozen=True)
class FirstLook:
    preprocessing: Preprocessing
    """Its own, whatever the networks get."""
    left_alone: Sequence[str]
    """What preprocessing looked for and found no need of."""
    traces: int
    values: Sequence[str]
    """The names of the intermediate values that were tested, for every key byte."""
    choices: int
    """How many targets and preparations it chose among."""
    weakest_snr: float | None
    """A Hamming weight in one sample is found from this SNR on, nine times in ten."""
    leaks: Sequence[Leak]
    """The strongest first."""
    best_labels: str | None
    """The leakage model that suits networks best, if anything surely leaks."""
    leaking_texts: Sequence[str]
    masked_byte: int | None
    """The byte whose two shares leak under the stored masks."""
    t_test: Sequence[float] | None
    """The largest significant |t| between a capture's two groups, and its stored sample."""
    untested: Sequence[str]
    """Noun phrases for what this capture or its options kept from being tested."""
    warnings: Sequence[str]
    """Doubts about the pairing of traces and texts."""

    @classmethod
    def stored_in(cls, manifest: Mapping[str, Any]) -> Self | None:
        if not (own := manifest.get("first_look")):
            return None
        steps = Preprocessing.from_plain(own["preprocessing"])
        leaks = [Leak(**each) for each in own["leaks"]]
        return cls(**own | {"preprocessing": steps, "leaks": leaks})

    def plain(self) -> dict[str, Any]:
        leaks = list(map(asdict, self.leaks))
        return vars(self) | {"preprocessing": self.preprocessing.plain(), "leaks": leaks}

    @property
    def sure_leaks(self) -> list[Leak]:
        return [leak for leak in self.leaks if not leak.may_be_text]

    def describe(self) -> str:
        """What was done to the traces, and what leaks."""
        changes = listed(self.preprocessing.changes)
        steps = "" if self.preprocessing.is_plain else f"It took the traces {changes}."
        rest = f"{_capitalised('; '.join(self.left_alone))}." if self.left_alone else ""
        return " ".join(
            filter(None, [f"Tested {self._extent}. {self._findings()}", *self._t_test, steps, rest])
        )

    def limits(self) -> list[str]:
        """How hard it looked: the weakest leak that it would have shown, and what it left out."""
        if self.weakest_snr is None:
            reach = "The first look could test nothing on these traces."
        else:
            reach = f"The first look tested {self._extent}. {sensitivity(self.weakest_snr)}"
        return [*self._t_test, reach, f"Not tried: {'; '.join([*self.untested, *_NEVER_TRIED])}."]

    @property
    def _extent(self) -> str:
        values = counted(len(self.values), "intermediate value")
        return f"{values} of each key byte on {counted(self.traces, 'profiling trace')}"

    @property
    def _t_test(self) -> list[str]:
        if not self.t_test:
            return []
        peak, sample = self.t_test
        return [
            f"A t-test shows that the traces depend on the data: |t| {peak:g} at sample {sample:,}."
        ]

    def _findings(self) -> str:
        if sure := self.sure_leaks:
            count = len({leak.key_byte for leak in sure})
            lead = "One leaks:" if count == 1 else f"{count} key bytes leak, most of all"
            return f"{lead} {sure[0].describe()}."
        found = "No key byte surely leaks at first order"
        if self.masked_byte is not None:
            return f"{found}, but both shares of byte {self.masked_byte} do."
        if self.leaking_texts:
            return f"{found}, but the {listed(self.leaking_texts)} may."
        return f"{found}."


def sensitivity(snr: float) -> str:
    """
    >>> sensitivity(0.007)[-71:]
    'A weaker one could still give a key byte away, in 2,000 traces or more.'
    """
    correlation, traces = math.sqrt(snr / (1 + snr)), float(f"{_TRACES_AT_SNR_1 / snr:.2g}")
    return (
        f"A Hamming weight that leaks in one sample would have shown from an SNR of {snr:.2g}"
        f" (a correlation of {correlation:.2g}). A weaker one could still give a key byte away, in"
        f" {counted(math.ceil(traces), 'trace')} or more."
    )


def key_part(key_bits: int) -> str:
    """Empty for AES-128, where one round's key is all of it."""
    if key_bits == 128:
        return ""
    return (
        f"The key has {key_bits} bits. The first round's bytes are its first 128 bits, and the last"
        f" round's are 128 bits of its schedule. The other {key_bits - 128} take an attack on the"
        " next round, which is likely to leak as much, and which this study does not make."
    )


def leakage_in_words(leakage: str) -> str:
    if leakage not in list(Leakage):
        return "your own labels"
    known = Leakage(leakage)
    return f"the {'weight' if known.is_weight else 'bits'} of the {known.intermediate.name}"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
