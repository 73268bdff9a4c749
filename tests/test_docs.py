import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from study.cli import run
from study.sca.planning.request import REMEDIES
from study.sca.rows import swept_space
from study.space_files import is_robustness_space, shipped_names
from tests.attack.devices import acquisition, save
from tests.builders import bars
from tests.commands import invoke, verdicts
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
SMALL_IMAGE_STUDY = (
    "--widths=6 --epochs=1 --train-images=60 --test-images=10 --budgets=30 --repeats=1"
)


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
        return own + small
    if "--space" in own and is_robustness_space(own[own.index("--space") + 1].split(",")[0]):
        return [*own, *SMALL_IMAGE_STUDY.split(), "--data=images.npz"]
    widths = ["--widths=2,4,8"] if "--widths" in own else []
    return own + widths + SMALL_TRACE_STUDY.split()


def test_no_command_escapes_the_test_below():
    for page in PAGES:
        written = re.findall(
            r"^    .*python3? \S*(?:run_study|analyze)\.py", page.read_text(), re.M
        )
        assert len(commands(page)) == len(written), page.name
    assert commands(ROOT / "README.md")


def assert_studied(arguments, output):
    out = Path(arguments[arguments.index("--out") + 1])
    if "--dry-run" in arguments:
        assert "Nothing was written" in output and not out.exists()
        return
    # Without --space, the study follows the stand-in's leak.
    names = arguments[arguments.index("--space") + 1] if "--space" in arguments else "mlp_hw"
    spaces = {Path(name).stem for name in names.split(",")}
    rows = [json.loads(line) for line in (out / "journal.jsonl").read_text().splitlines()]
    assert {swept_space(row["space"]) for row in rows} == spaces
    assert {row["status"] for row in rows} <= {"ok", "collapsed"}
    assert (out / "report/index.html").exists()
    # A robustness study judges only networks that have learnt something.
    assert verdicts(output) or {row["status"] for row in rows} == {"collapsed"}


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_work_in_their_order(page, tmp_path, monkeypatch):
    # Saving figures is most of a tiny study's time, and other tests look at them.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("cnn_id", "ascad"):
        if not any(f"runs/{name}" in line and "run_study.py" in line for line in commands(page)):
            shutil.copytree(ROOT / "tests/stored/format1/side_channel", f"runs/{name}")
    save("traces.npz", acquisition(400, leaking=[2]))
    bars("images.npz", side=32)
    np.save("outputs.npy", np.random.default_rng(0).normal(size=(400, 9)))
    for number, (script, *written) in enumerate(commands(page)):
        arguments = at_small_size(script, *written)
        if script == "analyze.py":
            assert invoke(script, *arguments).strip()
            continue
        if "--out" not in arguments:
            arguments += ["--out", f"runs/{number}"]
        assert_studied(arguments, invoke(script, *arguments))


def test_help_names_every_space_and_remedy_and_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "run_study.py", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--remedies" in done.stdout and re.search(r" typer$", done.stderr, re.M)
    # Each in its own option's list: "l2" is also a norm, and "dropout" a default.
    helps = {option.name: option.help for option in get_command(run.app).params}
    for option, names in (("space", shipped_names()), ("remedies", REMEDIES)):
        assert set(names) <= set(re.findall(r"\w+", helps[option].partition("Default")[0]))
    assert not re.search(r" (torch|ray|pandas|scipy|numba)$", done.stderr, re.M)
