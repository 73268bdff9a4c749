"""The files of MNIST and CIFAR-10 as their publishers lay them out, packed or unpacked."""

import gzip
import math
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from study.downloads import published_file
from study.errors import InputError
from study.robustness.images.source import LARGEST_BYTES, Images, ImageSource

_MNIST_ADDRESS = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_MNIST_HASHES = {
    "train-images-idx3-ubyte.gz": (
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
    ),
    "train-labels-idx1-ubyte.gz": (
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
    ),
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
PUBLIC_IMAGES = {
    "mnist": {name: (_MNIST_ADDRESS + name, sha256) for name, sha256 in _MNIST_HASHES.items()},
    "cifar10": {
        "cifar-10-binary.tar.gz": (
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        )
    },
}
"""Per set and file: its address and SHA-256."""

# Some unpackers write train-images.idx3-ubyte.
_IDX_NAME = re.compile(r"(train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?")
_BATCH_NAME = re.compile(r"(data_batch_\d|test_batch)\.bin")
_CIFAR_SHAPE = (3, 32, 32)


def fetch_images(name: str) -> ImageSource:
    files = [published_file(file, *place) for file, place in PUBLIC_IMAGES[name].items()]
    return _mnist(files) if name == "mnist" else read_archive(files[0])


def read_folder(folder: Path) -> ImageSource:
    """The files may lie up to two folders down, where archives and other tools put them."""
    entries = [path for pattern in ("*", "*/*", "*/*/*") for path in sorted(folder.glob(pattern))]
    files = [path for path in entries if path.is_file()]
    idx = [path for path in files if _IDX_NAME.fullmatch(path.name)]
    batches = [path for path in files if _BATCH_NAME.fullmatch(path.name)]
    if len(places := sorted({str(path.parent) for path in idx + batches})) > 1 or (idx and batches):
        raise InputError(f"it holds several sets of images. Name one: {', '.join(places)}.")
    if idx:
        return _mnist(idx)
    if batches:
        return _cifar({path.name: path.read_bytes() for path in batches})
    if archives := [path for path in files if path.name.startswith("cifar-10-binary.t")]:
        return read_archive(archives[0])
    raise InputError(
        "it holds neither MNIST's four files (train-images-idx3-ubyte and so on) nor the binary"
        " version of CIFAR-10 (data_batch_1.bin and so on). Its Python version is pickled, and is"
        " not read. Name a .npz file itself."
    )


def read_archive(path: Path) -> ImageSource:
    """CIFAR-10's binary version, straight from its tar archive."""
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if _BATCH_NAME.fullmatch(name) and (file := archive.extractfile(member)):
                _check_size(name, member.size)
                batches[name] = file.read()
    return _cifar(batches)


def _mnist(files: list[Path]) -> ImageSource:
    def read(side: str, content: str, dimensions: int) -> NDArray[np.uint8]:
        found = [path for path in files if path.name.startswith(f"{side}-{content}")]
        if not found:
            raise InputError(f"{side}-{content}-idx{dimensions}-ubyte is missing.")
        return _read_idx(found[0], dimensions)

    def images(side: str) -> Images:
        return Images(read(side, "images", 3)[:, None], read(side, "labels", 1).astype(np.int64))

    return ImageSource(images("train"), images("t10k"))


def _read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    """An IDX file of bytes: a magic number, a big-endian length per dimension, and the values."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        if file.read(4) != bytes([0, 0, 8, dimensions]):
            raise InputError(f"{path.name} does not start as an IDX file of bytes does.")
        shape = np.frombuffer(file.read(4 * dimensions), ">u4").tolist()
        _check_size(path.name, math.prod(shape))
        content = file.read(math.prod(shape) + 1)
    if len(content) != math.prod(shape):
        raise InputError(f"{path.name} is cut short, or longer than its header says.")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _cifar(batches: Mapping[str, bytes]) -> ImageSource:
    """From the batch files' contents by name. A record is a label byte and then the pixels."""

    def read(prefix: str) -> Images:
        names = sorted(name for name in batches if name.startswith(prefix))
        if not names:
            raise InputError(
                f"it has no {prefix}*.bin. Only the binary version of CIFAR-10 is read: the Python"
                " version is pickled."
            )
        record = 1 + math.prod(_CIFAR_SHAPE)
        if short := [name for name in names if len(batches[name]) % record]:
            raise InputError(f"{short[0]} is cut short: an image takes {record:,} bytes.")
        content = b"".join(batches[name] for name in names)
        rows = np.frombuffer(content, np.uint8).reshape(-1, record)
        return Images(rows[:, 1:].reshape(-1, *_CIFAR_SHAPE), rows[:, 0].astype(np.int64))

    return ImageSource(read("data_batch"), read("test_batch"))


def _check_size(name: str, size: int) -> None:
    if size > LARGEST_BYTES:
        raise InputError(f"{name} unpacks to over {LARGEST_BYTES >> 30} GiB, which is the limit.")
