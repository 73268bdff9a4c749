"""Public data sets, downloaded once and verified."""

import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from shutil import copyfileobj

from study.downloads import data_folder, published_file, verified

_ASCAD = "https://www.data.gouv.fr/api/1/datasets/r/"


@dataclass(frozen=True)
class PublicDataset:
    file: str
    address: str
    sha256: str | None
    """None where the publisher gives none."""
    byte: int
    """The key byte that is usually attacked."""
    zip_sha256: str | None = None
    """Given if the address is that of a zip archive which holds the file."""
    profiling: int | None = None
    """Where the paper splits the traces, if not as the file does."""
    sizes: tuple[int, ...] | None = None
    """The paper's profiling sizes, if they are not the default ones."""
    key: bytes | None = None
    """The publisher's master key, where the file may store another round's or none."""


CATALOGUE = {
    "ascad_variable": PublicDataset(
        "ascad-variable.h5",
        _ASCAD + "b4ace767-c2a4-4db4-8e01-4527b5b91f00",
        "d834da6ca5a288c4ba5add8e336845270a055d6eaf854dcf2f325a2eb6d7de06",
        byte=2,
    ),
    "ascad_variable_desync50": PublicDataset(
        "ascad-variable-desync50.h5",
        _ASCAD + "4ad6d44a-f6de-483f-807f-d0ccab76d2a9",
        "0fa048bf42b9d8bbf9514770072c070175637e1b6fb6da370e2b020b1ecca673",
        byte=2,
    ),
    "ascad_variable_desync100": PublicDataset(
        "ascad-variable-desync100.h5",
        _ASCAD + "f1936388-71be-408f-b8ec-472bb3398e39",
        "cb82c553b84c29454ea23ec043730ed845e17c2a0e261853afc11e028fdf2710",
        byte=2,
    ),
    "ascad_fixed": PublicDataset(
        "ASCAD.h5",
        _ASCAD + "e7ab6f9e-79bf-431f-a5ed-faf0ebe9b08e",
        "f56625977fb6db8075ab620b1f3ef49a2a349ae75511097505855376e9684f91",
        byte=2,
        zip_sha256="a6884faf97133f9397aeb1af247dc71ab7616f3c181190f127ea4c474a0ad72c",
    ),
    "aes_hd": PublicDataset(
        "aes_hd_ext.h5",
        "http://aisylabdatasets.ewi.tudelft.nl/aes_hd_ext.h5",
        None,
        byte=11,
        profiling=400_000,
        sizes=tuple(range(50_000, 400_001, 50_000)),
        key=bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"),
    ),
}


def fetch(dataset: PublicDataset) -> Path:
    """The verified file, which is downloaded only if it is not in the data folder."""
    path = data_folder() / dataset.file
    if not dataset.zip_sha256:
        return published_file(dataset.file, dataset.address, dataset.sha256)
    if not path.exists():
        by_hand = f"take {dataset.file} out of the zip, and put it at {path}"
        archive = published_file(f"{path.stem}.zip", dataset.address, dataset.zip_sha256, by_hand)
        _extract(archive, path)
        archive.unlink()
    return verified(path, dataset.sha256)


def _extract(archive: Path, path: Path) -> None:
    partial = path.with_name(f"{path.name}.partial")
    with zipfile.ZipFile(archive) as zipped:
        member = next(name for name in zipped.namelist() if PurePosixPath(name).name == path.name)
        with zipped.open(member) as packed, partial.open("wb") as file:
            copyfileobj(packed, file)
    partial.replace(path)
