import numpy as np
import pandas as pd
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from study.robustness.terms import Indicator
from tests.builders import bars
from tests.commands import invoke, verdicts
from tests.scripts import ROOT, command, journal_lines, run


def test_a_robustness_study_runs_is_extended_and_reports(tmp_path, brief_autoattack):
    out, space = tmp_path / "run", tmp_path / "bars.toml"
    space.write_text('extends = "mnist_fc"\nlearning_rate = 0.01\n')
    options = ("--space", space, "--data", bars(tmp_path / "bars.npz"), "--out", out)
    options += ("--train-images", 300, "--test-images", 12, "--epochs", 5, "--budgets", "0.2,2")
    done = run(command("run_study.py", *options, "--widths", "10"))
    assert done.stderr == "" and verdicts(done.stdout) == ["the paper's claim is undecided"]
    before = journal_lines(out)
    invoke("run_study.py", *options, "--widths", "4,6")
    assert journal_lines(out)[:1] == before and len(journal_lines(out)) == 3

    curves = pd.read_parquet(out / "curves.parquet")
    assert set(curves["attack"]) == {"pgd", "autoattack"} and set(Indicator) < set(curves)
    clean = pd.read_parquet(out / "trials.parquet").set_index("width")["test_error"]
    assert curves.groupby("width").size().to_dict() == {4: 6, 6: 6, 10: 6}
    for (width, _), curve in curves.groupby(["width", "attack"]):
        errors = curve.sort_values("epsilon")["error_rate"]
        assert errors.is_monotonic_increasing and errors.iloc[-1] == 1
        assert np.isclose(errors.iloc[0], clean[width])
    documented = (ROOT / "docs/robustness.md").read_text()
    assert [name for name in curves if f"`{name.removesuffix('_fired')}`" not in documented] == []

    boards = [path.parent for path in (out / "tensorboard").rglob("events.*")]
    assert all(EventAccumulator(str(path)).Reload().Tags()["tensors"] for path in boards) and boards
    invoke("analyze.py", "report", out, "--out", tmp_path / "again")
    assert (tmp_path / "again/index.html").read_text() == (out / "report/index.html").read_text()
