import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.cluster import loopback_cluster
from tests.faults import torment, workers
from tests.scripts import (
    ROOT,
    SMALL_SPACE,
    SMALL_STUDY,
    assert_same_rows,
    descendants,
    journal_lines,
    run,
    small_study,
    wait_until,
)


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(dashboard=True) as started:
        started.add_node(cpus=2)
        yield started


@pytest.fixture
def checkout(tmp_path):
    """A user's working directory, with things in it that must stay at home."""
    folder = tmp_path / "checkout"
    for name in ("study", "search_spaces"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("run_study.py", ".rayignore"):
        shutil.copy(ROOT / name, folder)
    (folder / "small.toml").write_text(SMALL_SPACE)
    (folder / "runs").mkdir()
    for name in (".env", "device.h5", "runs/notes.txt"):
        (folder / name).write_text("confidential")
    return folder


def submit(cluster, checkout, *arguments, job_options=()):
    """The README's line, with this cluster's address and a small study."""
    (line,) = re.findall(
        r"^ *(ray job submit .*? python run_study\.py)",
        (ROOT / "README.md").read_text().replace("\\\n", ""),
        re.M,
    )
    words = shlex.split(line.replace("http://HEAD:8265", cluster.dashboard))
    words[3:3] = job_options
    return run(
        [*words, "--space=small.toml", *map(str, (*SMALL_STUDY, *arguments))],
        cwd=checkout,
        env=cluster.environment,
    )


def job(cluster, action, name):
    words = ["ray", "job", action, "--address", cluster.dashboard, name]
    return run(words, env=cluster.environment).stdout


def test_a_submitted_job_gets_the_rows_of_a_local_run(cluster, checkout, reference, tmp_path):
    assert ": recovered" in submit(cluster, checkout, "--out", tmp_path / "run").stdout
    assert_same_rows(reference.out, tmp_path / "run")
    uploaded = {
        path.name
        for path in Path(cluster.environment["HOME"]).glob(
            "*/session_2*/runtime_resources/working_dir_files/*/*"
        )
    }
    assert "run_study.py" in uploaded and not uploaded & {".env", "device.h5", "runs"}


def test_ray_job_stop_leaves_current_tables_and_no_process(cluster, checkout, tmp_path):
    out = tmp_path / "run"
    submit(
        cluster,
        checkout,
        "--models=2000",
        "--out",
        out,
        job_options=["--no-wait", "--submission-id=long"],
    )
    try:
        wait_until(lambda: len(journal_lines(out)) > 3)
    except AssertionError:
        pytest.fail(job(cluster, "status", "long") + job(cluster, "logs", "long"))
    job(cluster, "stop", "long")
    wait_until(
        lambda: (
            not workers(cluster)
            and not any("run_study" in line for line in descendants(cluster.pid).values())
        )
    )
    assert len(pd.read_parquet(out / "trials.parquet")) == len(journal_lines(out)) < 2000


def test_a_request_that_no_node_can_meet_is_refused(cluster, tmp_path):
    study = small_study(
        tmp_path, tmp_path / "run", "--address", cluster.address, "--gpus-per-training=1"
    )
    assert "no node can give that" in run(study, status=2, env=cluster.environment).stderr


def test_no_row_is_lost_or_doubled_by_faults(tmp_path):
    options = ("--models", 24)
    run(small_study(tmp_path, tmp_path / "unbroken", *options))
    assert set(torment(tmp_path, tmp_path / "unbroken", 5, options)) == {
        "worker",
        "node",
        "driver",
        "journal",
    }
