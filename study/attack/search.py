"""The correlation attack on one secret whose value is unknown: each byte's best over all tries."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from study.attack.one_byte import ByteGuess
from study.attack.regression import GuessedLabels, best_samples, bit_signs
from study.sca.aes import Bytes
from study.sca.methods.classical import modelled_leakage
from study.sca.metrics.correlation import Floats, Rows
from study.sca.metrics.correlation_lead import correlation_lead
from study.sca.metrics.correlation_text import leaking_basis, residual
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.step import changed_blocks
from study.traces.source import TraceGroup
from study.training.examples import BlockArray, Scaler

_KEPT_VALUES = 1 << 26
"""Traces of up to this many values are prepared once. More are read again for each try."""
_SCALER_ROWS, _SCALER_VALUES, _FEWEST_SCALER_ROWS = 2000, 1 << 23, 50
_RIVAL_SHARE = 0.5
"""The second value is a rival if it has this share of the first's evidence, and a lead itself."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """Traces after one preprocessing, clipped and standardised."""

    preprocessing: Preprocessing
    traces: TraceGroup

    @classmethod
    def of(cls, uncut: TraceGroup, preprocessing: Preprocessing) -> Self:
        traces = preprocessing.apply(uncut)
        if is_kept := traces.count * traces.samples <= _KEPT_VALUES:
            values, done = np.empty((traces.count, traces.samples), np.float32), 0
            for block in traces.blocks():
                values[done : (done := done + len(block))] = block
            traces = TraceGroup.in_memory(values, {})
        scaler = _fitted_scaler(traces)
        if is_kept:
            for rows in np.array_split(values, -(-values.size // _SCALER_VALUES)):
                rows[:] = scaler.apply(rows)
            return cls(preprocessing, traces)

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[Floats]:
            own = Scaler(*(each[samples] for each in vars(scaler).values()))
            return changed_blocks(traces, (first, end, rows), samples, own.apply)

        return cls(preprocessing, replace(traces, dtype=np.dtype(np.float32), read=read))

    def columns(self, samples: Sequence[int]) -> dict[int, Floats]:
        """These samples of every trace, in one pass."""
        first, wanted = min(samples), np.unique(samples)
        blocks = self.traces.blocks(slice(first, max(samples) + 1))
        values = np.concatenate([block[:, wanted - first] for block in blocks])
        return dict(zip(wanted.tolist(), values.T, strict=True))


def _fitted_scaler(traces: TraceGroup) -> Scaler:
    rows = min(_SCALER_ROWS, max(_SCALER_VALUES // traces.samples, _FEWEST_SCALER_ROWS))
    probe = traces.taken(np.arange(0, traces.count, -(-traces.count // rows)))
    return Scaler.fit(BlockArray(list(probe.blocks())), probe.count)


class Try(NamedTuple):
    """One way to look at the traces."""

    name: str
    """That of the intermediate value."""
    has_free_weights: bool
    prepared: Prepared


class _Peak(NamedTuple):
    """A guess's best sample in one try."""

    evidence: float
    sample: int
    tried: Try
    labels: GuessedLabels


class SecretSearch:
    """Keeps each guess's best sample over all tries. `chances` is for `claim`, per guess."""

    def __init__(self, chances: int) -> None:
        self._chances = chances
        self._peaks: dict[int, list[_Peak]] = {}
        self._leads: dict[tuple[int, int, Try], float] = {}

    def add(self, tried: Try, labels: Mapping[int, GuessedLabels]) -> None:
        """`labels` are by byte."""
        found = best_samples(tried.prepared.traces, list(labels.values()), tried.has_free_weights)
        for (byte, own), (evidence, samples) in zip(labels.items(), found, strict=True):
            pairs = zip(evidence.tolist(), samples.tolist(), strict=True)
            new = [_Peak(*pair, tried, own) for pair in pairs]
            rivals = zip(self._peaks.get(byte, new), new, strict=True)
            self._peaks[byte] = [max(pair, key=lambda peak: peak.evidence) for pair in rivals]
        self._measure_leads(tried)

    @property
    def evidence(self) -> float:
        """That of all bytes' first values."""
        return sum(max(peak.evidence for peak in peaks) for peaks in self._peaks.values())

    def guesses(self) -> dict[int, ByteGuess]:
        inputs = {byte: peaks[0].labels.inputs for byte, peaks in self._peaks.items()}
        twins = _twins(inputs)
        return {byte: self._guess(byte, byte not in twins) for byte in sorted(self._peaks)}

    def _guess(self, byte: int, is_trusted: bool) -> ByteGuess:
        peaks = self._peaks[byte]
        first, second = self._first_two(byte)
        tried, sample = peaks[first].tried, peaks[first].sample
        lead, rival = (self._leads.get((byte, g, peaks[g].tried), 0.0) for g in (first, second))
        is_near = peaks[second].evidence >= _RIVAL_SHARE * peaks[first].evidence
        weights = "free bit weights" if tried.has_free_weights else "equal weights"
        return ByteGuess(
            np.array([peak.evidence for peak in peaks]),
            lead,
            self._chances * len(peaks),
            is_trusted,
            texts=len(np.unique(peaks[first].labels.inputs)),
            rival_lead=rival if is_near else 0.0,
            model="cpa",
            method=f"{tried.name}, {weights}",
            sample=tried.prepared.preprocessing.position(sample),
        )

    def _first_two(self, byte: int) -> list[int]:
        evidence = np.array([peak.evidence for peak in self._peaks[byte]])
        return list(map(int, np.argsort(-evidence, kind="stable")[:2]))

    def _measure_leads(self, tried: Try) -> None:
        """Of each byte's first two values, if this try put them there and they are not hopeless."""
        wanted = [
            (byte, guess, peak)
            for byte, peaks in self._peaks.items()
            for guess in self._first_two(byte)
            if (peak := peaks[guess]).tried is tried
            and peak.evidence > math.log(tried.prepared.traces.samples * self._chances * len(peaks))
        ]
        if wanted:
            columns = tried.prepared.columns([peak.sample for *_, peak in wanted])
            for byte, guess, peak in wanted:
                self._leads[byte, guess, tried] = _lead(columns[peak.sample], peak, guess)


def _lead(sample: Floats, peak: _Peak, guess: int) -> float:
    """Free weights are rounded to −1, 0 or 1, and each such pattern counts as a try."""
    labels, tries = peak.labels, peak.tried.prepared.traces.samples
    levels = modelled_leakage(labels.classes)
    if peak.tried.has_free_weights:
        signs = bit_signs(np.arange(labels.classes), labels.bits).T
        text = leaking_basis(sample, labels.inputs)
        levels = signs @ _rounded_weights(sample, residual(signs[labels.under(guess)], text))
        tries *= (3**labels.bits - 1) // 2

    def predictions(rows: Rows) -> NDArray[np.float64]:
        return levels[np.roll(labels.under_all(rows), -guess, axis=1)]

    return correlation_lead(sample, predictions, labels.inputs, tries)


def _rounded_weights(sample: Floats, centred: NDArray[np.float64]) -> NDArray[np.float64]:
    """The signs of the largest regression weights: as many as correlate best with the sample."""
    scatter, covariances = centred.T @ centred, centred.T @ sample
    weights = np.linalg.lstsq(scatter, covariances)[0]
    choices = [np.sign(weights) * (abs(weights) >= least) for least in abs(weights)]
    return np.asarray(max(choices, key=lambda w: (w @ covariances) ** 2 / (w @ scatter @ w + 1e-9)))


def _twins(inputs: Mapping[int, Bytes]) -> set[int]:
    """The bytes whose text is another's XOR a constant: either's leak gives both a value."""
    changes = {byte: (each ^ each[0]).tobytes() for byte, each in inputs.items()}
    counts = Counter(changes.values())
    return {byte for byte, change in changes.items() if counts[change] > 1}
