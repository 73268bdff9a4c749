"""The part of a sample that is linear in a text byte's bits, which is where its leakage lies."""

import numpy as np
from numpy.typing import NDArray

_LEAKS_FROM = 40
"""As a χ². Eight bits that do not leak reach it at three samples in a million."""
_INPUTS_PER_BIT = 3
"""With fewer different inputs, the bits would explain much of any function of them."""


def text_basis(inputs: NDArray[np.integer], has_pairs: bool = False) -> NDArray[np.float64]:
    """Centred orthonormal columns that span the inputs' bits, shaped (traces, columns).

    `has_pairs` adds the products of two bits.
    """
    table, places = text_table(inputs, has_pairs)
    return table[places]


def text_table(
    inputs: NDArray[np.integer], has_pairs: bool = False
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """`text_basis` with a row per different input, and the row of each trace."""
    values, places, counts = np.unique(inputs, return_inverse=True, return_counts=True)
    bits = (values[:, None] >> np.arange(8 * values.itemsize) & 1).astype(np.float64)
    if has_pairs:
        firsts, seconds = np.triu_indices(bits.shape[1])
        bits = bits[:, firsts] * bits[:, seconds]
    bits -= counts @ bits / len(inputs)
    scatters, axes = np.linalg.eigh(bits.T * counts @ bits)
    varies = scatters > 1e-9 * len(inputs)
    return bits @ axes[:, varies] / np.sqrt(scatters[varies]), places


def can_remove(inputs: int, columns: int) -> bool:
    """Whether that many different inputs leave enough once the basis is taken out."""
    return columns > 0 and inputs >= _INPUTS_PER_BIT * columns


def text_leaks(shares: NDArray[np.floating], count: int, columns: int) -> NDArray[np.bool_]:
    """Whether the basis explains more than luck would, given its share of each sample's variance.

    Taking it out elsewhere would only cost a small capture `columns` of its `count` traces.
    """
    squares = -(count - columns - 1) * np.log1p(-np.minimum(shares, 1 - 1e-6))
    return np.asarray(squares > _LEAKS_FROM)


def leaking_basis(sample: NDArray[np.floating], inputs: NDArray[np.integer]) -> NDArray[np.float64]:
    """`text_basis` if the text leaks at this sample and can be removed, or else no columns."""
    table, places = text_table(inputs)
    basis, centred = table[places], sample - sample.mean(dtype=np.float64)
    share = np.square(centred @ basis).sum() / max(centred @ centred, 1e-30)
    is_wanted = can_remove(*table.shape) and text_leaks(share, *basis.shape)
    return basis if is_wanted else basis[:, :0]


def residual(values: NDArray[np.floating], basis: NDArray[np.float64]) -> NDArray[np.float64]:
    """What neither a constant nor the basis explains, along the first axis."""
    centred = values - values.mean(axis=0, dtype=np.float64)
    return np.asarray(centred - basis @ (basis.T @ centred))
