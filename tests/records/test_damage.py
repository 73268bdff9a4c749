"""A run loses files: they are named, done without, and made again by the same command."""

import json
import shutil
from pathlib import Path

import pytest

from study.analysis import verdict_table
from study.analysis.sources import load_sources
from study.attack import load_model
from study.records.damage import Damage
from study.sca.records import SideChannelRun
from study.sca.report.wording import notices
from study.sca.rows import ATTACKS
from tests.attack.devices import KEY, acquisition, save
from tests.commands import analyze, run_study
from tests.studies import tiny_study

OPTIONS = {"sizes": (200,), "models": 2, "epochs": 25, "remedies": ("dropout",)}


def study(folder, **options):
    return tiny_study(folder, "hw", data=folder / "known.npz", **OPTIONS | options)


def small_capture(folder):
    arrays = acquisition(600)
    save(folder / "known.npz", arrays | {"traces": arrays["traces"][:, 15::30]})


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    small_capture(folder)
    return study(folder)[0]


@pytest.fixture
def copy(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(whole.folder.parent, tmp_path / "copy"))
    return SideChannelRun(Path("run"))


def content(stored):
    rows = {key: {**row, "seconds": 0} for key, row in stored.all_rows().items()}
    models = {key: model.arrays for key in rows if (model := stored.model(key))}
    weights = {key: {name: a.tobytes() for name, a in own.items()} for key, own in models.items()}
    return rows, weights, {key: stored.curves(key) for key in rows}, stored.snr("tiny_hw")


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_run_that_is_whole_has_no_damage(whole):
    assert Damage.of(whole).notes() == []


def test_each_kind_of_file_is_named_and_only_its_own_work_is_repeated(whole, copy):
    files = [*sorted(copy.folder.glob("models/*/*")), *sorted(copy.folder.glob("curves/*/*"))[::3]]
    assert any("best_epoch" in path.name for path in files)
    for number, path in enumerate(
        [*files, copy.snr_path("tiny_hw"), copy.folder / "trials.parquet"]
    ):
        if path.suffix == ".safetensors" and number % 3 == 0:
            path.write_bytes(path.read_bytes()[:-64] + b"\xff" * 64)
        else:
            (truncate if number % 2 else Path.unlink)(path)
        assert Damage.of(copy).files == [str(path.relative_to(copy.folder))]
        assert study(Path())[1] == (path in files)
        assert content(copy) == content(whole)


def test_the_commands_work_around_a_truncated_model(whole, copy, monkeypatch):
    attack = "attack run --data=known.npz --json"
    best = json.loads(analyze(attack))["secrets"][0]["bytes"][0]["model"]
    truncate(Path(f"run/models/{best}.safetensors"))
    shutil.rmtree(copy.tensorboard_path)
    found = json.loads(analyze(attack))
    (byte,) = found["secrets"][0]["bytes"]
    assert best in found["notes"][0] and byte["model"] != best and byte["likeliest"][0] == KEY[2]
    with pytest.warns(UserWarning, match=best):
        load_model("run")
    assert best in analyze("report run")
    Path("run/report/.report-files").unlink()
    assert best in run_study("--space=tiny_hw.toml --data=known.npz --out=run")
    assert content(copy) == content(whole)
    assert "Damaged" not in Path("run/report/index.html").read_text()
    boards = [
        {path.relative_to(folder) for path in folder.rglob("*") if path.is_dir()}
        for folder in (copy.tensorboard_path / "sizes", whole.tensorboard_path / "sizes")
    ]
    assert boards[0] == boards[1] != set()


@pytest.mark.parametrize("journal", ["attacks.jsonl", "journal.jsonl"])
@pytest.mark.parametrize("cut", ["mid-line", "last line", "without its table"])
def test_a_journal_cut_short_makes_the_study_unfinished(whole, copy, journal, cut):
    path = copy.folder / journal
    if cut == "last line":
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    else:
        truncate(path)
    if cut == "without its table":
        for name in copy.table_names:
            copy.table_path(name).unlink()
    assert verdict_table("run")["unfinished"].tolist() == [True]
    assert Damage.of(copy).cut_short == [journal]
    study(Path())
    assert content(copy) == content(whole)
    assert verdict_table("run")["unfinished"].tolist() == [False]


def test_the_report_says_unfinished_and_names_the_journal(copy):
    copy.journal_path(ATTACKS).unlink()
    text = " ".join(notices(load_sources([copy.folder])))
    assert "study is unfinished" in text and "Rows are missing from attacks.jsonl" in text


@pytest.mark.parametrize(
    "options", [{"search": "optuna", "epochs": 2}, {"byte": "all", "epochs": 1, "models": 1}]
)
def test_all_models_come_back_after_a_guided_search_or_for_all_bytes(tmp_path, options):
    small_capture(tmp_path)
    stored, _ = study(tmp_path, remedies=("none",), **options)
    before = content(stored)
    shutil.rmtree(stored.folder / "models")
    study(tmp_path, remedies=("none",), **options)
    assert content(stored) == before
