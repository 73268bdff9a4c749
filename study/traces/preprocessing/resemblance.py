"""How much traces resemble a pattern at each lag, whatever their offset and gain."""

import numpy as np

from study.traces.preprocessing.alignment import standardised
from study.traces.preprocessing.step import Rows

_FARTHEST = 4096


def correlations(traces: Rows, pattern: Rows) -> tuple[Rows, Rows]:
    """The lags, and each trace's correlation at each. What does not overlap counts as unlike.

    >>> lags, found = correlations(np.array([[0, 0, 0, -1, 0, 0]]), np.array([0, 0, 5, 0, 0, 0]))
    >>> int(lags[found.argmin()]), round(float(found.min()), 1)
    (1, -1.0)
    """
    samples = len(pattern)
    reach = min(3 * samples // 4, _FARTHEST)
    lags, size = np.arange(-reach, reach + 1, dtype=np.int32), 1 << (samples + reach).bit_length()
    own, usual = (np.fft.rfft(standardised(each), size) for each in (traces, pattern[None]))
    return lags, np.fft.irfft(own * usual.conj(), size)[:, lags] / samples
