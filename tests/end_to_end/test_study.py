import json
import os
import re
import shutil
import signal

import pandas as pd
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

from study.sca.rows import TRIAL_COLUMNS
from tests.builders import MLP
from tests.commands import invoke, verdicts
from tests.scripts import (
    ROOT,
    assert_same_rows,
    command,
    descendants,
    if_it_works,
    journal_lines,
    processes,
    run,
    small_study,
    start,
    user_environment,
    wait_until,
)


def without_ray(study):
    """For a step of a test in which Ray plays no part."""
    return invoke("run_study.py", *study[2:])


def test_a_run_tells_its_story_without_ray_chatter(reference):
    lines = reference.stdout.splitlines()
    assert lines[1].split()[:2] == ["Simulated", "traces"] and "--data FILE" in lines[1]
    assert "Verdict on last round key byte 11 " in reference.stdout
    assert verdicts(reference.stdout) == ["recovered"]
    assert re.search(r"Model +Parameters +Variant +2,000 +4,000", reference.stdout)
    assert reference.stderr == ""
    assert not re.search(r"\x1b|Trial |INFO|WARN|Tune", reference.stdout)


def test_a_run_leaves_its_documented_files_and_columns(reference):
    files = [path for path in reference.out.rglob("*") if path.is_file()]
    assert {path.relative_to(reference.out).parts[0] for path in files} - {".lock"} == {
        "study.json",
        "journal.jsonl",
        "trials.parquet",
        "attacks.jsonl",
        "attacks.parquet",
        "snr",
        "curves",
        "models",
        "tensorboard",
        "report",
    }
    assert not [path for path in files if path.suffix in (".pkl", ".pt", ".partial")]
    assert str(reference.out.parent) not in (reference.out / "study.json").read_text()
    table = pd.read_parquet(reference.out / "trials.parquet")
    assert set(table) == {*TRIAL_COLUMNS, *MLP} - {"cuda_graph"}
    assert len(table) == len(journal_lines(reference.out))
    documented = (ROOT / "docs/results.md").read_text()
    side = pd.read_parquet(reference.out / "attacks.parquet")
    assert [
        name for name in (*table, *side) if f"`{name.removesuffix('_posterior')}`" not in documented
    ] == []


def test_tensorboard_has_epochs_sizes_and_hyperparameters(reference):
    table = pd.read_parquet(reference.out / "trials.parquet")
    model = table.query("variant == 'dropout'")["model"].iloc[0]

    def events(name):
        return EventAccumulator(str(reference.out / "tensorboard" / name), {"tensors": 0}).Reload()

    sizes = events(f"sizes/small/model{model:03}/dropout")
    points = {
        event.step: make_ndarray(event.tensor_proto).item() for event in sizes.Tensors("size/ge")
    }
    rows = table.query("model == @model and variant == 'dropout'")
    assert points == pytest.approx(dict(zip(rows["profiling_size"], rows["ge"], strict=True)))
    (content,) = sizes.PluginTagToContent("hparams").values()
    assert set(parse_session_start_info_plugin_data(content).hparams) >= {
        *MLP,
        "params",
        "strength",
    }
    side = pd.read_parquet(reference.out / "attacks.parquet").query("method == 'template'")
    side = side[side["space"] == "small"]
    drawn = events("sizes/small/template/byte11").Tensors("size/ge")
    assert [make_ndarray(event.tensor_proto).item() for event in drawn] == pytest.approx(
        side["ge"].tolist()
    )
    epochs = events(f"epochs/small/model{model:03}/dropout/4000")
    assert [event.step for event in epochs.Tensors("epoch/val_ge")] == [1, 2, 3]


def test_a_run_stays_on_loopback_and_out_of_the_users_home(reference):
    assert not list(reference.home.rglob("*ray*"))
    if not reference.is_traced:
        pytest.skip("the network check needs unshare, ip and strace")
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', reference.calls.read_text())
    assert len(addresses) > 10
    assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_kill_9_and_ctrl_c_lose_nothing_and_leave_no_process(reference, tmp_path):
    """Also, one worker gives the rows of two."""
    out = tmp_path / "run"
    study = small_study(tmp_path, out, "--workers", 1)
    with start(study) as driver:
        wait_until(lambda: len(journal_lines(out)) >= 2)
        orphans = descendants(driver.pid)
        driver.kill()
    # Ray's two agents take a minute to notice. Everything that does work must go at once.
    agents = {pid for pid, line in orphans.items() if "Agent" in line}
    wait_until(lambda: not (orphans.keys() - agents) & processes().keys(), seconds=30)
    for pid in agents & processes().keys():
        os.kill(pid, signal.SIGKILL)
    driver = start(study)
    wait_until(lambda: len(journal_lines(out)) >= 6)
    family = descendants(driver.pid)
    os.killpg(driver.pid, signal.SIGINT)
    output = driver.communicate(timeout=60)[0]
    wait_until(lambda: not family.keys() & processes().keys(), seconds=30)
    saved = journal_lines(out)
    assert driver.returncode == 130 and "Repeat the command" in output and "Traceback" not in output
    assert len(pd.read_parquet(out / "trials.parquet")) == len(saved)
    assert "unfinished" in invoke("analyze.py", "report", out)
    assert "unfinished" in (out / "report/index.html").read_text()
    assert verdicts(without_ray(study)) == ["recovered"]
    assert "unfinished" not in (out / "report/index.html").read_text()
    assert journal_lines(out)[: len(saved)] == saved
    assert len(journal_lines(out)) == len(journal_lines(reference.out))
    assert_same_rows(reference.out, out)


def test_a_moved_run_is_continued_and_extended_without_redoing_anything(reference, tmp_path):
    out = shutil.copytree(reference.out, tmp_path / "moved")
    assert "none left to do" in without_ray(small_study(tmp_path, out))
    assert journal_lines(out) == journal_lines(reference.out)
    without_ray(small_study(tmp_path, out, "--remedies", "all", "--repeats", 2))
    before = journal_lines(reference.out)
    assert journal_lines(out)[: len(before)] == before
    table = pd.read_parquet(out / "trials.parquet")
    assert len(table) == len(journal_lines(out))
    assert set(table.query("variant != 'new_seed'")["repeat"]) == {0, 1}
    assert pd.read_csv(out / "report/regularization.csv")["variant"].nunique() == 8


def test_a_full_disk_gives_a_message_and_a_journal_that_resumes(
    reference, tmp_path, without_figures
):
    disk = tmp_path / "disk"
    disk.mkdir()
    # Half of what the study needs: room for its first results in any order, and not for its last.
    stored = set(reference.out.rglob("*")) - set(reference.out.glob("report/**/*"))
    size = sum(path.stat().st_blocks * 512 for path in stored if path.is_file()) // 2
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} none {disk} && "$@"; s=$?; cp -r {disk} {disk}2; exit $s',
        "-",
    ]
    if not if_it_works(*mounted):
        pytest.skip("needs unshare to mount a small disk")
    shutil.rmtree(f"{disk}2")
    done = run([*mounted, *small_study(tmp_path, disk / "run", "--workers", 1)], status=1)
    assert "No space left" in done.stderr and "Traceback" not in done.stderr
    out = tmp_path / "disk2/run"
    assert 0 < len(journal_lines(out)) < len(journal_lines(reference.out))
    without_ray(small_study(tmp_path, out))
    assert_same_rows(reference.out, out)


def test_max_hours_stops_cleanly(tmp_path):
    """test_python.py stops Ray's workers in this way."""
    study = small_study(tmp_path, tmp_path / "run", "--epochs=100000", "--max-hours=0.0004")
    assert "Stopped for --max-hours" in without_ray(study)
    assert not json.loads((tmp_path / "run/study.json").read_text())["spaces"]["small"][
        "finished_rows"
    ]


def test_a_dry_run_estimates_and_writes_nothing(tmp_path):
    output = without_ray(small_study(tmp_path, tmp_path / "run", "--dry-run"))
    assert re.search(r"About [1-9]\d* (s|min) on this machine", output)
    assert [path.name for path in tmp_path.iterdir()] == ["small.toml"]


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--space=cnn_di"], {}, "Did you mean 'cnn_id'"),
        (["--space=cnn_id", "--address=local", "--dry-run"], {}, "--address takes auto"),
        (["--space=cnn_id", "--sizes=50,000"], {}, "without thousands separators"),
        (["--space=cnn_id"], {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}, "which Ray deletes"),
    ],
)
def test_a_mistake_ends_in_one_message_before_any_work(tmp_path, arguments, environment, message):
    done = run(
        command("run_study.py", *arguments),
        status=2,
        cwd=tmp_path,
        env=user_environment() | environment,
    )
    assert message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.fixture
def example(reference, tmp_path, monkeypatch, capsys):
    """Runs a page's Python example on the reference run, and returns its output and its names."""
    shutil.copytree(reference.out, tmp_path / "runs/cnn_id")
    monkeypatch.chdir(tmp_path)

    def run_example(page):
        (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
        exec(code, names := {})
        return capsys.readouterr().out, names

    return run_example


def test_the_docs_example_of_the_analysis_prints_the_reports_tables(example, reference):
    with pd.option_context("display.show_dimensions", True):
        printed, names = example("report.md")
    trends = pd.read_csv(reference.out / "report/trends.csv")
    assert len(names["trials"]) == len(journal_lines(reference.out))
    shapes = re.findall(r"^\[(\d+) rows x \d+ columns\]$", printed, re.M)
    assert list(map(int, shapes)) == [len(names["trials"]), len(trends)]


def test_the_docs_example_of_a_saved_model_predicts(example):
    assert example("results.md")[0] == "(3, 9) hd 11\n"
