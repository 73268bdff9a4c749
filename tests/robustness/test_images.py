import gzip
import io
import tarfile

import numpy as np
import pytest

from study.errors import InputError
from study.records.rows import Result
from study.records.writer import RunWriter
from study.robustness.images import official
from study.robustness.images.loading import open_images
from study.robustness.planning.plan import make_plan
from study.robustness.scheduling import WidthQueue
from study.robustness.terms import AttackName, Norm
from study.studies import make_request
from tests.robustness.models import blobs

IMAGES, LABELS = blobs(200)


def idx(values):
    return (
        bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
    )


def write_mnist(folder, name=lambda stem: stem, pack=lambda content: content):
    folder.mkdir(parents=True)
    for side, rows in (("train", slice(150)), ("t10k", slice(150, None))):
        (folder / name(f"{side}-images-idx3-ubyte")).write_bytes(pack(idx(IMAGES[rows])))
        (folder / name(f"{side}-labels-idx1-ubyte")).write_bytes(
            pack(idx(LABELS[rows].astype("u1")))
        )


def assert_is_the_set(source):
    pixels = np.concatenate([source.train.pixels, source.test.pixels])
    np.testing.assert_allclose(pixels[:, 0] * (1 if pixels.dtype == "u1" else 255), IMAGES, 1e-6)
    assert [*source.train.labels, *source.test.labels] == LABELS.tolist()


@pytest.mark.parametrize(
    ("place", "options"),
    [
        ("", {}),
        ("MNIST/raw", {"name": lambda stem: f"{stem}.gz", "pack": gzip.compress}),
        ("", {"name": lambda stem: stem.replace("-idx", ".idx")}),
    ],
)
def test_mnist_reads_packed_or_unpacked(tmp_path, place, options):
    write_mnist(tmp_path / "m" / place, **options)
    assert_is_the_set(open_images(tmp_path / "m"))


def test_a_public_set_is_verified_where_it_lies(tmp_path, monkeypatch):
    import pooch

    write_mnist(tmp_path / "m", lambda stem: f"{stem}.gz", gzip.compress)
    files = {p.name: ("http://127.0.0.1:9", pooch.file_hash(p)) for p in (tmp_path / "m").iterdir()}
    monkeypatch.setitem(official.PUBLIC_IMAGES, "mnist", files)
    monkeypatch.setenv("STUDY_DATA_DIR", str(tmp_path / "m"))
    assert_is_the_set(official.fetch_images("mnist"))
    (tmp_path / "m/t10k-labels-idx1-ubyte.gz").write_bytes(b"other")
    with pytest.raises(InputError, match="SHA-256 differs"):
        official.fetch_images("mnist")


def test_cifar_reads_as_an_archive_or_a_folder(tmp_path):
    rows = np.random.default_rng(0).integers(10, size=(6, 3073), dtype=np.uint8)
    batches = {
        "test_batch.bin": rows[4:],
        "data_batch_2.bin": rows[2:4],
        "data_batch_1.bin": rows[:2],
    }
    with tarfile.open(tmp_path / "c.tar.gz", "w:gz") as archive:
        for name, part in batches.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = part.size
            archive.addfile(member, io.BytesIO(part.tobytes()))
            (tmp_path / name).write_bytes(part.tobytes())
    for source in map(open_images, (tmp_path, tmp_path / "c.tar.gz")):
        assert source.train.labels.tolist() == rows[:4, 0].tolist()
        assert source.test.pixels[1, 2, 3, 4] == rows[5, 1 + 2 * 1024 + 3 * 32 + 4]
    (tmp_path / "test_batch.bin").write_bytes(b"short")
    with pytest.raises(InputError, match="cut short"):
        open_images(tmp_path)


@pytest.mark.parametrize(
    ("names", "images", "labels"),
    [
        ("x_{} y_{}", IMAGES, LABELS),
        ("{}_images {}_labels", IMAGES[..., None] / 255, LABELS[:, None]),
        ("X{} Y{}", IMAGES[:, None].astype(float), np.eye(4)[LABELS]),
    ],
)
def test_an_npz_reads_as_people_save_it(tmp_path, names, images, labels):
    arrays = {
        name.format(side): values[rows]
        for side, rows in (("train", slice(150)), ("test", slice(150, None)))
        for name, values in zip(names.split(), (images, labels), strict=True)
    }
    np.savez(tmp_path / "own.npz", **arrays)
    assert_is_the_set(open_images(tmp_path / "own.npz"))


def plan(tmp_path, images=IMAGES, labels=LABELS, space="mnist_fc", **options):
    np.savez(tmp_path / "own.npz", images=images, labels=labels)
    return make_plan(
        make_request(space=space, out=tmp_path / "run", data=tmp_path / "own.npz", **options)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": (IMAGES - 100.0) / 40}, "do not standardise"),
        ({"images": IMAGES * np.nan}, "runs from nan"),
        ({"images": IMAGES.reshape(200, -1)}, "is shaped"),
        ({"images": np.array([{}, {}])}, "cannot be read"),
        ({"images": np.tile(IMAGES[:100], (2, 1, 1))}, "repeat training images"),
        ({"labels": LABELS[1:]}, "200 images and 199 labels"),
        ({"labels": LABELS / 2}, "whole number"),
        ({"labels": np.sort(LABELS)}, "sorted by label"),
        ({"labels": np.r_[LABELS[:180], [0] * 20], "test_images": 20}, "sorted by label"),
        ({"images": IMAGES / 255 / 255}, "use the whole range"),
        ({"labels": LABELS % 3}, "AutoAttack needs 4 classes"),
        ({"train_images": 151}, "150 train images to give"),
        ({"space": "cifar_resnet"}, "crop = 28"),
        ({"norm": Norm.LINF, "budgets": (8.0,)}, "8/255"),
    ],
)
def test_what_would_mislead_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        plan(tmp_path, **changes)


def test_a_run_grows_by_widths_seeds_and_attacks_and_by_nothing_else(tmp_path):
    first = plan(tmp_path, widths=(4,), attacks=(AttackName.PGD,), test_images=80, repeats=1)
    assert (len(first.experiments[0].images.train), len(first.experiments[0].images.test)) == (
        120,
        80,
    )
    writer = RunWriter(first.run, first.manifest)
    writer.add(Result({**WidthQueue(first, []).take(1).columns, "status": "collapsed"}))

    def missing(**options):
        return {
            job.key[1:] for job in WidthQueue(plan(tmp_path, **options), writer.rows.values()).ready
        }

    assert missing() == set()
    assert missing(widths=(6,), repeats=2) == {(4, 1), (6, 0), (6, 1)}
    assert missing(attacks=(AttackName.AUTOATTACK,)) == set(), (
        "a collapsed one has nothing to attack"
    )
    writer.add(
        Result({**WidthQueue(first, []).take(1).columns, "status": "ok", "pgd_falls_at": [1]})
    )
    assert missing(attacks=(AttackName.AUTOATTACK,)) == {(4, 0)}
    refused = {"epochs": 3, "norm": Norm.LINF, "budgets": (1.0,), "test_images": 70, "seed": 1}
    for name, value in refused.items():
        with pytest.raises(InputError, match=f"--{name.replace('_', '-')} is"):
            missing(**{name: value})
    with pytest.raises(InputError, match=r"images of own\.npz differ"):
        missing(images=IMAGES // 2)


def test_a_new_run_has_three_seeds(tmp_path):
    assert {job.key.repeat for job in WidthQueue(plan(tmp_path), []).ready} == {0, 1, 2}


def test_an_edited_space_file_adds_widths_and_nothing_else(tmp_path):
    def planned(text):
        (tmp_path / "mine.toml").write_text(f'extends = "mnist_fc"\n{text}')
        return plan(tmp_path, space=str(tmp_path / "mine.toml"))

    first = planned("widths = 4")
    RunWriter(first.run, first.manifest)
    assert planned("widths = [4, 20]").experiments[0].widths == (4, 20)
    with pytest.raises(InputError, match=r"epochs of space mine is 20\b.* 50\b"):
        planned("widths = 4\nepochs = 50")


def test_the_real_files_have_their_known_first_labels(real_data):
    mnist, cifar = (open_images(real_data / "images" / name) for name in ("mnist", "cifar10"))
    assert mnist.train.pixels.shape == (60_000, 1, 28, 28)
    assert mnist.test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert cifar.test.pixels.shape == (1000, 3, 32, 32)
    assert cifar.test.labels[:5].tolist() == [3, 8, 8, 0, 6]
