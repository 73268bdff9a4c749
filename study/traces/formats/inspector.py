"""Inspector's .trs, versions 1 and 2."""

from pathlib import Path

import numpy as np
import trsfile
from trsfile import Header

from study.traces.arrays import Arrays, FlatArray, opener


def is_trs(path: Path) -> bool:
    """The format has no signature."""
    return path.suffix.lower() == ".trs"


def read_trs(path: Path) -> Arrays:
    """trsfile reads the header. Its traces come one at a time and whole, so rows are read here."""
    with trsfile.open(str(path), "r", engine="TrsEngine", ignore_unknown_tags=True) as traces:
        headers = traces.get_headers()
    count, samples = headers[Header.NUMBER_TRACES], headers[Header.NUMBER_SAMPLES]
    title, data = headers.get(Header.TITLE_SPACE, 0), headers.get(Header.LENGTH_DATA, 0)
    dtype = np.dtype(headers[Header.SAMPLE_CODING].format).newbyteorder("<")
    row_bytes = title + data + samples * dtype.itemsize
    data_start = path.stat().st_size - count * row_bytes + title

    def columns(offset: int, width: int, kind: np.dtype[np.generic]) -> FlatArray:
        return FlatArray(opener(path), data_start + offset, (count, width), kind, row_bytes)

    byte = np.dtype(np.uint8)
    arrays = {"traces": columns(data, samples, dtype)}
    if definitions := headers.get(Header.TRACE_PARAMETER_DEFINITIONS):
        for name, each in definitions.items():
            arrays[name] = columns(each.offset, each.length * each.param_type.byte_size, byte)
    elif data:
        arrays["data"] = columns(0, data, byte)
    return arrays
