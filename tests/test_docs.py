import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from study.cli import analyze, run
from study.protocol.defaults import REMEDIES
from study.space_files import is_robustness_space, shipped_names
from tests.attack.devices import acquisition, save
from tests.builders import bars
from tests.inline import without_ray
from tests.scripts import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


SMALL_TRACE_STUDY = (
    "--models=1 --epochs=1 --sizes=200 --attack-sets=2 --attack-traces=40 --repeats=1"
)
SMALL_IMAGE_STUDY = "--widths=6 --epochs=1 --train-images=60 --test-images=10 --budgets=30"


def commands(page):
    """Those of our two scripts, also inside `ray job submit`, without the word python."""
    text = page.read_text().replace("\\\n", " ")
    found = re.findall(
        r"^    (?:ray job submit .* -- )?python ((?:run_study|analyze)\.py .*)", text, re.M
    )
    return [shlex.split(line.replace(" /results/", " results/"), comments=True) for line in found]


def at_small_size(script, *arguments):
    """Stand-ins take the place of the data, and later options override the page's."""
    names_traces = {"--data", "traces"}
    own = [
        "traces.npz" if before in names_traces else word
        for before, word in zip(("", *arguments), arguments, strict=False)
    ]
    if script == "analyze.py":
        small = {"simulate": ["--profiling=100", "--attack=100"]}.get(own[0], [])
        return analyze.app, own + small
    if is_robustness_space(own[own.index("--space") + 1].split(",")[0]):
        return run.app, [*own, *SMALL_IMAGE_STUDY.split(), "--data=images.npz"]
    return run.app, own + SMALL_TRACE_STUDY.split()


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_work_in_their_order(page, tmp_path, monkeypatch):
    without_ray(monkeypatch)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("cnn_id", "ascad"):
        if not any(f"runs/{name}" in line and "run_study.py" in line for line in commands(page)):
            shutil.copytree(ROOT / "tests/stored/format1/side_channel", f"runs/{name}")
    save("traces.npz", acquisition(400))
    bars("images.npz", side=32)
    np.save("outputs.npy", np.random.default_rng(0).normal(size=(400, 9)))
    for number, line in enumerate(commands(page)):
        app, arguments = at_small_size(*line)
        if app is run.app and "--out" not in arguments:
            arguments.append(f"--out=runs/{number}")
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, (line, result.output, result.exception)


def test_help_names_every_space_and_remedy_and_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "run_study.py", "--help"],
        capture_output=True,
        text=True,
    )
    assert [name for name in (*shipped_names(), *REMEDIES) if name not in done.stdout] == []
    assert not re.search(r" (torch|ray|pandas|scipy|numba)$", done.stderr, re.M)
