"""The commands of docs/cluster.md and the README, as written, on two hosts with no route out."""

import re
import shlex
import shutil
import sys
import time
from types import SimpleNamespace

import pandas as pd
import pytest

from tests.commands import invoke
from tests.hosts import can_make_hosts, link_cut, two_hosts
from tests.scripts import (
    CHECKOUT_KERNELS,
    ROOT,
    SMALL_SPACE,
    SMALL_STUDY,
    assert_same_rows,
    journal_lines,
    small_study,
    wait_until,
)

CUT_SECONDS = 8
"""Too short for Ray to give the worker up."""


def code_blocks(page, heading):
    text = (ROOT / page).read_text().replace("\\\n", "")
    section = re.split(r"^#+ ", text.partition(f"# {heading}\n")[2], flags=re.M)[0]
    return re.findall(r"(?:^    .*\n)+", section, re.M)


@pytest.fixture(scope="module")
def lab():
    if not can_make_hosts():
        pytest.skip("needs root, unshare and ip, to make network namespaces")
    with two_hosts() as (head, worker):
        on_head, on_the_others, on_workers = (
            block.replace("HEAD", head.address).replace("WORKER", worker.address)
            for block in code_blocks("docs/cluster.md", "A lab's own machines")
        )
        token = head.run(on_head).stdout.splitlines(keepends=True)[0]
        # The user's desk has a home of its own, at the worker's end of the cable.
        desk = {"HOME": str(worker.home.with_name("desk"))}
        worker.home.with_name("desk").mkdir()
        for home in ({}, desk):
            worker.run(on_the_others, env=home, input=token)
        terminal = worker.home / "terminal"
        with terminal.open("w") as file:
            loop = worker.start(on_workers, env=CHECKOUT_KERNELS, stdout=file)
        wait_until(lambda: "Ray runtime started" in terminal.read_text())
        yield SimpleNamespace(head=head, worker=worker, desk=desk)
    loop.wait()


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


def submit(lab, checkout, *study):
    """The README's line, with this head's address and another study."""
    readme = (ROOT / "README.md").read_text()
    (line,) = re.findall(r"^    (ray job submit .*? python run_study\.py)", readme, re.M)
    line = f"{line.replace('HEAD', lab.head.address)} {shlex.join(map(str, study))}"
    return lab.worker.start(f"cd {checkout}\nexec {line}", env=lab.desk)


def wait_for_rows(job, out, rows):
    wait_until(lambda: len(journal_lines(out)) >= rows or job.poll() is not None, seconds=600)
    assert job.poll() is None, job.stdout.read()


def trainings(host):
    return [line for line in host.processes() if line.startswith("ray::StudyWorker")]


def test_the_readmes_job_recovers_a_real_key_byte_across_a_cut_link(
    real_data, lab, checkout, tmp_path, without_figures
):
    traces, out = real_data / "traces/fpga_em.npz", tmp_path / "run"
    lab.worker.run(f"mount --bind /dev/null {traces}")  # only the head has the traces
    study = (
        *("--space", checkout / "small.toml", "--data", traces, "--byte=5", "--window=200:240"),
        *("--models=6", "--epochs=10", "--sizes=15000", "--remedies=none", "--workers=1"),
        "--first-look=off",  # all 16 bytes leak here, and each would get its attacks
    )
    job = submit(lab, checkout, *study, "--out", out)
    wait_for_rows(job, out, 1)
    with link_cut(lab.worker):
        assert trainings(lab.worker) and not trainings(lab.head)
        time.sleep(CUT_SECONDS)
        rows_when_cut = len(journal_lines(out))
    output = job.communicate(timeout=600)[0]
    assert job.returncode == 0, output
    assert "Verdict on last round key byte 5 (0xd6): recovered" in output.splitlines()
    assert rows_when_cut < len(journal_lines(out))
    invoke("run_study.py", *study, "--out", tmp_path / "local")
    assert_same_rows(tmp_path / "local", out)


def test_ray_job_stop_leaves_current_tables_and_no_process(lab, checkout, tmp_path):
    out = tmp_path / "run"
    study = ("--space=small.toml", *SMALL_STUDY, "--models=2000", "--workers=1", "--out", out)
    job = submit(lab, checkout, *study)
    wait_for_rows(job, out, 4)
    uploads = "ray/session_2*/runtime_resources/working_dir_files/*/*"
    uploaded = {path.name for path in lab.worker.tmp.glob(uploads)}
    assert "run_study.py" in uploaded and not uploaded & {".env", "device.h5", "runs"}
    log = max(
        lab.head.tmp.glob("ray/session_2*/logs/job-driver-*"), key=lambda p: p.stat().st_mtime
    )
    name = log.stem.removeprefix("job-driver-")
    lab.worker.run(f"ray job stop --address http://{lab.head.address}:8265 {name}", env=lab.desk)
    job.communicate(timeout=600)
    wait_until(
        lambda: (
            not trainings(lab.worker)
            and not any("run_study" in line for line in lab.head.processes())
        )
    )
    assert len(pd.read_parquet(out / "trials.parquet")) == len(journal_lines(out)) < 2000


def test_the_recipe_reports_no_usage_and_asks_no_metadata_service(lab):
    log = lab.head.tmp.glob("ray/session_2*/logs/dashboard.log")
    assert "Usage reporting is disabled." in next(log).read_text()
    assert (lab.head.home / "ray_bootstrap_config.yaml").read_text() == "{}\n"


def test_a_request_that_no_node_can_meet_is_refused(lab, tmp_path):
    study = small_study(tmp_path, tmp_path / "run", "--address=auto", "--gpus-per-training=1")
    assert "no node can give that" in lab.head.run(shlex.join(study), status=2).stderr


# What run_study.py does with --address, without its seconds of importing torch.
JOIN = """
import sys, typer
from study.cli.messages import reporting_errors
from study.engine.resources import Limits
from study.engine.startup import ray_session

def join(address: str):
    with reporting_errors(), ray_session(address, 0, Limits()):
        pass

typer.run(join)
"""


@pytest.mark.parametrize(
    ("port", "environment", "message"),
    [
        (6379, {"RAY_AUTH_TOKEN": "wrong"}, "token is missing or is not the cluster's"),
        (6379, {"HOME": "."}, "token is missing or is not the cluster's"),
        (6378, {}, "Connection refused. Check that the head is up"),
    ],
    ids=["wrong token", "no token", "no head"],
)
def test_a_cluster_that_cannot_be_joined_gives_a_message(lab, tmp_path, port, environment, message):
    join = shlex.join([sys.executable, "-c", JOIN, f"{lab.head.address}:{port}"])
    environment = environment | {"PYTHONPATH": str(ROOT)}
    done = lab.worker.run(f"cd {tmp_path}\n{join}", env=environment, status=2)
    assert message in done.stderr and "Traceback" not in done.stderr
