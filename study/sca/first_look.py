"""What a study's first look did and found, as study.json holds it, and the same in words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from study.sca.leakage import Leakage, key_name, value_name
from study.traces.preprocessing.pipeline import Preprocessing
from study.words import counted, listed

_TRACES_AT_SNR_1 = 14
"""The key outruns 255 guesses at 2.66 σ, and gains √(SNR / 2) σ per √trace."""
_NEVER_TRIED = (
    "the inner rounds",
    "distances between two bytes' values, or between one trace's and the next's",
    "masks that are not XORed, three shares or more, and shares that are not linear in their bits",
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
class MaskedLeak:
    """A value whose two shares leak, and which gets the attacks on a masked device."""

    leakage: str
    byte: int
    samples: Sequence[int]
    """Where the shares peak, in the stored trace."""
    snr: float | None
    """Of the centred product. None if only the stored masks show the shares."""
    masks: Sequence[int]
    """Its columns of the stored masks."""
    places: Sequence[Sequence[Sequence[int]]]
    """For each share, the spans of the stored trace in which it leaks."""
    spans: Sequence[Sequence[int]]
    """The prepared samples that its attacks read."""
    factors: Sequence[Sequence[int]]
    """The two spans of its best centred product, among the samples of `spans`."""

    @property
    def key_byte(self) -> str:
        return key_name(self.leakage, self.byte)

    def describe(self) -> str:
        """
        >>> MaskedLeak("id", 2, [48, 144], None, [], [], [], []).describe()
        'key byte 2, by two shares of the S-box output (at samples 48 and 144, by the stored masks)'
        """
        first, second = self.samples
        place = f"at samples {first:,} and {second:,}"
        place = f"both at sample {first:,}" if first == second else place
        seen = (
            f"with an SNR of {self.snr:.2g} in their product" if self.snr else "by the stored masks"
        )
        value = (
            f"the {value_name(self.leakage)}"
            if self.leakage in list(Leakage)
            else "your own labels"
        )
        return f"{self.key_byte}, by two shares of {value} ({place}, {seen})"


@dataclass(frozen=True)
class PairReach:
    """How far the search for second-order leakage went."""

    traces: int
    samples: int
    """How many it paired up. 0 if it could test nothing."""
    available: int
    complete_up_to: int
    """The longest trace of which it would take every sample."""
    weakest_snr: float | None
    """Two Hamming weights are found from this SNR of each on, nine times in ten."""

    def describe(self) -> str:
        if not self.samples:
            return "Second order could not be tested on these traces."
        limit = f"that search is complete up to {counted(self.complete_up_to, 'sample')}"
        which = f"the {counted(self.samples, 'sample')}"
        if self.samples < self.available:
            which = f"only the {self.samples:,} of {self.available:,} samples that vary most"
            limit += ", so a narrower --window may show more"
        tested = f"all pairs of {which}, and each one by itself, on {self.traces:,} traces"
        return f"At second order it tested {tested} ({limit})."

    def sensitivity(self) -> str:
        if not self.samples:
            return ""
        if self.weakest_snr is None:
            return "These traces are too few for two Hamming weights to show that way."
        snr = f"{self.weakest_snr:.2g}"
        return f"Two shares' Hamming weights would have shown there from an SNR of {snr} each."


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
    masked: Sequence[MaskedLeak]
    """The strongest first."""
    pairs: PairReach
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
        masked = [MaskedLeak(**each) for each in own["masked"]]
        parts = {"leaks": leaks, "masked": masked, "pairs": PairReach(**own["pairs"])}
        return cls(**own | {"preprocessing": steps} | parts)

    def plain(self) -> dict[str, Any]:
        return asdict(self) | {"preprocessing": self.preprocessing.plain()}

    @property
    def sure_leaks(self) -> list[Leak]:
        return [leak for leak in self.leaks if not leak.may_be_text]

    @property
    def all_leaks(self) -> list[Leak | MaskedLeak]:
        """The sure ones, at first order and then at second."""
        return [*self.sure_leaks, *self.masked]

    def describe(self) -> str:
        """What was done to the traces, and what leaks."""
        changes = listed(self.preprocessing.changes)
        steps = "" if self.preprocessing.is_plain else f"It took the traces {changes}."
        rest = f"{_capitalised('; '.join(self.left_alone))}." if self.left_alone else ""
        found = [f"Tested {self._extent}.", self._findings(), self.pairs.describe(), self._masked()]
        return " ".join(filter(None, [*found, *self._t_test, steps, rest]))

    def limits(self) -> list[str]:
        """How hard it looked: the weakest leak that it would have shown, and what it left out."""
        if self.weakest_snr is None:
            reach = "The first look could test nothing on these traces."
        else:
            reach = f"The first look tested {self._extent}. {sensitivity(self.weakest_snr)}"
            reach = " ".join(filter(None, [reach, self.pairs.describe(), self.pairs.sensitivity()]))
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
        if self.sure_leaks:
            return _capitalised(_strongest_of(self.sure_leaks))
        texts = f", but the {listed(self.leaking_texts)} may" if self.leaking_texts else ""
        return f"No key byte surely leaks at first order{texts}."

    def _masked(self) -> str:
        return f"There, {_strongest_of(self.masked)}" if self.masked else ""


def _strongest_of(leaks: Sequence[Leak | MaskedLeak]) -> str:
    count = len({leak.key_byte for leak in leaks})
    lead = "one leaks:" if count == 1 else f"{count} key bytes leak, most of all"
    return f"{lead} {leaks[0].describe()}."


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
