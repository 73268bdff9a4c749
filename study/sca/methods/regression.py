"""Classical attacks that regress the traces on what leaks, and so need few profiling traces."""

import numpy as np
from numpy.typing import NDArray

from study.sca.leakage import BITS
from study.sca.methods.classical import (
    ClassMoments,
    LinearFit,
    LinearMethod,
    Matrix,
    ProfilingTraces,
    Template,
    modelled_leakage,
)

_MOST_POINTS = 1024
_RIDGES = 10.0 ** np.arange(-6, 2)


class Regression(Template):
    """A template whose means are linear in the label's bits, each with a weight of its own.

    This is Schindler, Lemke and Paar's stochastic model. Unlike 256 free classes, it fits a wrong
    key's labels badly, and so has a control under one key.
    """

    name = "regression"
    # Trying a fit on 256 classes is slow, and a first look may ask for dozens of these attacks.
    point_counts = (1, 4, 16, 64, 256, 1024)
    dimensions = (1, 8)

    def moments(self, traces: ProfilingTraces) -> ClassMoments:
        return ClassMoments.of(traces).linear_in(BITS[: traces.classes])


class SharedFilter(LinearMethod):
    """For a register whose 16 bytes change at once, and so leak with one shape."""

    name = "shared_filter"

    def fit(self, traces: ProfilingTraces) -> LinearFit:
        """Learns the shape from all bytes, which is like having 16 times the traces.

        With y the sum of all bytes' weights, the filter w is the ridge regression of y on the
        samples, and the ridge is the one that predicts y best on the last fifth of the traces.
        The filtered trace p = w·x is then a level m of this byte's label plus noise:

            log-likelihood = (m / σ²) × (p − m / 2) + a term that all classes share

        The levels are a least-squares line in a weight, or in the bits of a value.
        """
        moments = ClassMoments.of(traces)
        points = np.sort(moments.leakiest[:_MOST_POINTS])
        first, last = (_products(part, points, moments.centre) for part in traces.split())

        def gain(ridge: float) -> float:
            shape = _filter(first, ridge)
            return float(shape @ last[:-1, -1] / np.sqrt(shape @ last[:-1, :-1] @ shape + 1e-30))

        both, count = first + last, len(traces.rows)
        shape = _filter(both, max(_RIDGES, key=gain))
        terms = BITS if traces.classes == 256 else modelled_leakage(traces.classes)[:, None]
        levels = moments.linear_in(terms).means[:, points] @ shape
        noise = float(shape @ both[:-1, :-1] @ shape - moments.counts @ levels**2) / count
        slopes = levels / max(noise, 1e-9)
        return (
            points,
            np.outer(slopes, shape),
            -slopes * (levels / 2 + shape @ moments.centre[points]),
        )


def _products(traces: ProfilingTraces, points: NDArray[np.int64], centre: Matrix) -> Matrix:
    """The sums of products of the centred samples and, in the last place, of the centred y."""
    assert traces.siblings is not None, "the data set has no weights of the other bytes"
    leaked, done = modelled_leakage(traces.classes), 0
    mean = traces.siblings.mean() + leaked.mean()
    products = np.zeros((len(points) + 1, len(points) + 1))
    for inputs, labels in traces.batches():
        total = traces.siblings[traces.rows[done : done + len(labels)]] + leaked[labels.numpy()]
        joined = np.column_stack([inputs.numpy()[:, points] - centre[points], total - mean])
        products += joined.T @ joined
        done += len(labels)
    return products


def _filter(products: Matrix, ridge: float) -> Matrix:
    """`ridge` is relative to the samples' mean variance."""
    scatter = products[:-1, :-1]
    added = (ridge * scatter.diagonal().mean() + 1e-30) * np.eye(len(scatter))
    return np.asarray(np.linalg.solve(scatter + added, products[:-1, -1]), np.float64)
