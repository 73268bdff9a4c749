"""The non-profiled correlation attack, on all traces of the attack key and over all samples."""

from collections.abc import Callable

import numpy as np

from study.records.rows import Result, Status
from study.sca.methods.classical import modelled_leakage
from study.sca.methods.dataset import Dataset, Unprofiled
from study.sca.methods.method import Method
from study.sca.metrics.correlation import (
    Floats,
    Pool,
    Rows,
    RunningCorrelation,
    rank_among,
    rank_curve,
)
from study.sca.metrics.correlation_lead import correlation_lead
from study.sca.metrics.scores import Score
from study.seeds import stable_seed
from study.training.examples import BlockArray, Scaler
from study.training.host import Host

_SCALER_ROWS = 2000
_FEWEST_SCALED_APART = 100
_KEPT_VALUES = 1 << 23
"""A pool of up to this many values is scaled once, and kept as floats."""
_SECONDS_PER_VALUE = 1e-7


class Cpa(Method):
    """A guess's score is its largest |r| over all samples. It fits nothing, and saves nothing."""

    name = "cpa"
    is_for_cpu = True
    is_profiled = False

    def cost(self, samples: int, classes: int, size: int) -> float:
        return 0.05 + _SECONDS_PER_VALUE * samples * min(size, Unprofiled.MOST_TRACES)

    def attack(self, data: Dataset, size: int, host: Host) -> list[Result]:
        """`size` is ignored: `data.unprofiled` names the traces. They form a single attack set."""
        assert data.unprofiled, "the data set names no traces to pool"
        pool = _pool(data, data.unprofiled)
        whole = RunningCorrelation(pool)
        whole.add(np.arange(pool.count))
        rank = rank_among(whole.peaks())
        generator = np.random.default_rng(stable_seed("cpa", data.attack.seed))
        curve = rank_curve(pool, rank, generator)
        needed, success = curve.traces_needed, float(rank == 1)
        metrics = {
            "ge": rank,
            "sr": success,
            "tn": None if needed is None else float(needed),
            "sets_broken": int(needed is not None),
            "set_ge": [rank],
            "set_sr": [success],
            "set_tn": [needed],
            "pooled_rank": rank,
        }
        row = {
            "params": 0,
            "points": pool.samples,
            "status": Status.OK.value,
            "attack_sets": 1,
            "selection_sets": 1,
            "attack_traces": pool.count,
            **{score.column(name): value for score in Score for name, value in metrics.items()},
            "pooled_traces": pool.count,
            "lead": _lead(pool, whole.correlations(), data.unprofiled),
        }
        ge = {score.column("ge"): curve.ge.round(3).tolist() for score in Score}
        return [Result(row, {"attack": {"traces": curve.traces.tolist(), **ge}})]


def _lead(pool: Pool, correlations: Floats, unprofiled: Unprofiled) -> float:
    """The better of two samples: where the key correlates most, and where it stands out most.

    They differ where the text leaks more strongly than the key, and lifts all guesses.
    """
    squares, rows = correlations**2, np.arange(pool.count)
    contrast = squares[:, 0] / np.maximum(squares.mean(axis=1), 1 / pool.count)
    points = np.unique([squares[:, 0].argmax(), contrast.argmax()])
    samples = np.concatenate([pool.traces(batch)[:, points] for batch in pool.batches(rows)])
    predictions, tries = pool.predictions, pool.samples * unprofiled.choices
    return max(correlation_lead(each, predictions, unprofiled.inputs, tries) for each in samples.T)


def _pool(data: Dataset, unprofiled: Unprofiled) -> Pool:
    hypotheses, leaked = unprofiled.hypotheses(), modelled_leakage(data.classes)
    # Levels are whole numbers below 256, so they stay as small as the labels.
    levels = leaked.astype(np.uint8)[hypotheses]
    centre = np.float32(levels[:_SCALER_ROWS].mean().round())
    (count, guesses), traces = levels.shape, _scaled_traces(data, unprofiled)
    if count * data.samples <= _KEPT_VALUES:
        traces = traces(np.arange(count)).__getitem__
    return Pool(count, data.samples, guesses, traces, lambda rows: levels[rows] - centre)


def _scaled_traces(data: Dataset, unprofiled: Unprofiled) -> Callable[[Rows], Floats]:
    """Reads rows of the pool, clipped and standardised.

    Attack and profiling traces may differ in gain and offset, so each get a scaler of their own,
    unless they are too few to measure that.
    """
    both = (data.attack_inputs, unprofiled.attack_rows), (data.profiling, unprofiled.profiling_rows)
    parts = [(traces, rows.astype(np.int64)) for traces, rows in both if len(rows)]
    probes = [traces.take(rows[:: -(-len(rows) // _SCALER_ROWS)]) for traces, rows in parts]
    if data.second_device or min(map(len, probes)) >= _FEWEST_SCALED_APART:
        scalers = [Scaler.fit(BlockArray([probe]), len(probe)) for probe in probes]
    else:
        joined = np.concatenate(probes)
        scalers = [Scaler.fit(BlockArray([joined]), len(joined))] * len(parts)
    stored_rows = np.concatenate([rows for _, rows in parts])
    owners = np.repeat(np.arange(len(parts)), [len(rows) for _, rows in parts])

    def read(rows: Rows) -> Floats:
        scaled = np.empty((len(rows), data.samples), np.float32)
        for owner, ((traces, _), scaler) in enumerate(zip(parts, scalers, strict=True)):
            owned = owners[rows] == owner
            scaled[owned] = scaler.apply(traces.take(stored_rows[rows[owned]]))
        return scaled

    return read
