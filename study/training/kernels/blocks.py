"""A convolution, its activation and its pooling in one pass, forwards and backwards.

Activations are shaped (tiles, positions, channels, LANES): a tile holds one trace per lane. Filters
go in groups of four, whose sums stay in registers: weights are (groups, taps × channels, 4). Only
the positions that some pooling window reads are computed, and never the padding. Outputs go in
segments, whose sums stay in the cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.compiled import kernel
from study.training.kernels.lanes import (
    LANES,
    expm1,
    lane_sum,
    load,
    multiply_add,
    spread,
    store,
    where_greater,
)

Floats = NDArray[np.float32]

GROUP = 4


class Geometry(NamedTuple):
    starts: NDArray[np.int64]
    """Per computed position, the input position under its first tap. Negative in the padding."""
    windows: NDArray[np.int64]
    """Per output, the first and the end of its computed positions."""
    segments: NDArray[np.int64]
    """The first output of each, and the end of the last."""
    is_max: bool
    slope: float
    saturation: float
    """The activation is slope × z above 0, and saturation × (exp(z) − 1) below."""


@kernel
def to_lanes(rows: Floats, tiles: Floats) -> None:
    """From (traces, channels, positions). Spare lanes become 0."""
    count, channels, positions = rows.shape
    tiles[-1] = 0
    for first in range(0, count, LANES):
        tile, own = tiles[first // LANES], rows[first : first + LANES]
        for channel in range(channels):
            for position in range(positions):
                for lane in range(len(own)):
                    tile[position, channel, lane] = own[lane, channel, position]


@kernel
def from_lanes(tiles: Floats, rows: Floats) -> None:
    count, channels, positions = rows.shape
    for first in range(0, count, LANES):
        tile, own = tiles[first // LANES], rows[first : first + LANES]
        for channel in range(channels):
            for position in range(positions):
                for lane in range(len(own)):
                    own[lane, channel, position] = tile[position, channel, lane]


@kernel
def forward(
    inputs: Floats, weights: Floats, bias: Floats, shape: Geometry, sums: Floats, outputs: Floats
) -> None:
    """`sums` is scratch, shaped (a segment's positions, 4, LANES)."""
    for tile in range(len(inputs)):
        for segment in range(len(shape.segments) - 1):
            first, end = shape.segments[segment], shape.segments[segment + 1]
            windows, output = shape.windows[first:end], outputs[tile, first:end]
            starts = shape.starts[windows[0, 0] : windows[-1, 1]]
            for group in range(len(weights)):
                _convolve(inputs[tile], weights[group], bias[group], starts, sums)
                _pool(sums, windows, shape, GROUP * group, output)


@kernel
def backward(
    inputs: Floats,
    weights: Floats,
    bias: Floats,
    shape: Geometry,
    sums: Floats,
    by_outputs: Floats,
    by_sums: Floats,
    by_weights: Floats,
    by_bias: Floats,
    by_inputs: Floats,
) -> None:
    """Adds to the last three; `by_inputs` may be empty. `sums` and `by_sums` are scratch.

    The convolution is done again, so that its results never go to memory.
    """
    for tile in range(len(inputs)):
        for segment in range(len(shape.segments) - 1):
            first, end = shape.segments[segment], shape.segments[segment + 1]
            windows, by_output = shape.windows[first:end], by_outputs[tile, first:end]
            starts = shape.starts[windows[0, 0] : windows[-1, 1]]
            for group in range(len(weights)):
                _convolve(inputs[tile], weights[group], bias[group], starts, sums)
                _unpool(sums, windows, shape, GROUP * group, by_output, by_sums)
                _add_weight_gradient(
                    inputs[tile], by_sums, starts, by_weights[group], by_bias[group]
                )
                if len(by_inputs):
                    _add_input_gradient(by_sums, weights[group], starts, by_inputs[tile])


@kernel
def _convolve(tile: Floats, weights: Floats, bias: Floats, starts: Any, sums: Floats) -> None:
    length, channels = tile.shape[0], tile.shape[1]
    for position in range(len(starts)):
        base = starts[position] * channels
        a, b, c, d = spread(bias[0]), spread(bias[1]), spread(bias[2]), spread(bias[3])
        for signed in range(max(-base, 0), min(len(weights), length * channels - base)):
            # An unsigned index spares numba's test for negative ones.
            tap, value = np.uint64(signed), load(tile, base + signed)
            a = multiply_add(value, weights[tap, 0], a)
            b = multiply_add(value, weights[tap, 1], b)
            c = multiply_add(value, weights[tap, 2], c)
            d = multiply_add(value, weights[tap, 3], d)
        store(sums, GROUP * position, a)
        store(sums, GROUP * position + 1, b)
        store(sums, GROUP * position + 2, c)
        store(sums, GROUP * position + 3, d)


@kernel
def _activate(value: Any, slope: float, saturation: float) -> Any:
    if saturation == 0:
        return where_greater(0.0, value, 0.0, value)
    return where_greater(0.0, value, expm1(value) * saturation, value * slope)


@kernel
def _derivative(value: Any, slope: float, saturation: float) -> Any:
    if saturation == 0:
        return where_greater(value, 0.0, 1.0, 0.0)
    return where_greater(value, 0.0, slope, multiply_add(expm1(value), saturation, saturation))


@kernel
def _pool(sums: Floats, windows: Any, shape: Geometry, lowest: int, output: Floats) -> None:
    """Activates and pools one segment of the group that starts at filter `lowest`."""
    filters, origin = output.shape[1], windows[0, 0]
    if not shape.is_max:
        for slot in range((windows[-1, 1] - origin) * GROUP):
            store(sums, slot, _activate(load(sums, slot), shape.slope, shape.saturation))
    for place in range(len(windows)):
        first, end = windows[place, 0] - origin, windows[place, 1] - origin
        for member in range(min(GROUP, filters - lowest)):
            pooled = load(sums, first * GROUP + member)
            if shape.is_max:
                for position in range(first + 1, end):
                    value = load(sums, position * GROUP + member)
                    pooled = where_greater(value, pooled, value, pooled)
                # The activation never falls, so it can follow the maximum.
                pooled = _activate(pooled, shape.slope, shape.saturation)
            else:
                for position in range(first + 1, end):
                    pooled = pooled + load(sums, position * GROUP + member)
                pooled = pooled * (1 / (end - first))
            store(output, place * filters + lowest + member, pooled)


@kernel
def _unpool(
    sums: Floats, windows: Any, shape: Geometry, lowest: int, by_output: Floats, by_sums: Floats
) -> None:
    filters, origin = by_output.shape[1], windows[0, 0]
    used = (windows[-1, 1] - origin) * GROUP
    for slot in range(used):
        store(by_sums, slot, 0.0)
    for place in range(len(windows)):
        first, end = windows[place, 0] - origin, windows[place, 1] - origin
        for member in range(min(GROUP, filters - lowest)):
            gradient = load(by_output, place * filters + lowest + member)
            if shape.is_max:
                peak = load(sums, first * GROUP + member)
                for position in range(first, end):
                    slot = position * GROUP + member
                    peak = where_greater(load(sums, slot), peak, load(sums, slot), peak)
                gradient = gradient * _derivative(peak, shape.slope, shape.saturation)
                # The first position at the peak takes it all.
                for position in range(first, end):
                    slot = position * GROUP + member
                    value, before = load(sums, slot), load(by_sums, slot)
                    store(by_sums, slot, where_greater(peak, value, before, before + gradient))
                    gradient = where_greater(peak, value, gradient, 0.0)
            else:
                gradient = gradient * (1 / (end - first))
                for position in range(first, end):
                    slot = position * GROUP + member
                    store(by_sums, slot, load(by_sums, slot) + gradient)
    if not shape.is_max:
        for slot in range(used):
            slope = _derivative(load(sums, slot), shape.slope, shape.saturation)
            store(by_sums, slot, load(by_sums, slot) * slope)


@kernel
def _add_weight_gradient(
    tile: Floats, by_sums: Floats, starts: Any, by_weights: Floats, by_bias: Floats
) -> None:
    length, channels = tile.shape[0], tile.shape[1]
    for member in range(GROUP):
        total = spread(0.0)
        for position in range(len(starts)):
            total = total + load(by_sums, GROUP * position + member)
        by_bias[member] += lane_sum(total)
    lowest = max(-starts[-1] * channels, 0)
    for tap in range(lowest, min(len(by_weights), (length - starts[0]) * channels)):
        a = b = c = d = spread(0.0)
        for position in range(len(starts)):
            slot = starts[position] * channels + tap
            if 0 <= slot < length * channels:
                value = load(tile, slot)
                a = multiply_add(value, load(by_sums, GROUP * position), a)
                b = multiply_add(value, load(by_sums, GROUP * position + 1), b)
                c = multiply_add(value, load(by_sums, GROUP * position + 2), c)
                d = multiply_add(value, load(by_sums, GROUP * position + 3), d)
        by_weights[tap, 0] += lane_sum(a)
        by_weights[tap, 1] += lane_sum(b)
        by_weights[tap, 2] += lane_sum(c)
        by_weights[tap, 3] += lane_sum(d)


@kernel
def _add_input_gradient(by_sums: Floats, weights: Floats, starts: Any, by_tile: Floats) -> None:
    length, channels = by_tile.shape[0], by_tile.shape[1]
    for position in range(len(starts)):
        base, slot = starts[position] * channels, GROUP * position
        a, b = load(by_sums, slot), load(by_sums, slot + 1)
        c, d = load(by_sums, slot + 2), load(by_sums, slot + 3)
        for signed in range(max(-base, 0), min(len(weights), length * channels - base)):
            tap = np.uint64(signed)
            total = multiply_add(a, weights[tap, 0], load(by_tile, base + signed))
            total = multiply_add(b, weights[tap, 1], total)
            total = multiply_add(c, weights[tap, 2], total)
            store(by_tile, base + signed, multiply_add(d, weights[tap, 3], total))
