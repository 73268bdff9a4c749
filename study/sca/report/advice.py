"""What to do next, for the page and the terminal alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from study.analysis.trends import Trend
from study.sca.report.findings import Findings
from study.sca.verdict import Finding


class Advice(NamedTuple):
    topic: str
    text: str


def next_steps(findings: Findings) -> Iterator[Advice]:
    verdicts = [verdict for _, verdict in findings.verdicts]
    manifest = findings.sources[0].manifest if len(findings.sources) == 1 else {}
    recovered = [verdict for verdict in verdicts if verdict.is_recovered]
    if any(verdict.unchecked for verdict in verdicts):
        yield Advice("Confirm", "Repeat the study's command before you rely on this.")
    elif any(verdict.unconfirmed for verdict in verdicts):
        text = "Profile with a fresh random key and text per trace before you rely on this."
        yield Advice("Confirm", text)
    if recovered and not any(source.is_simulated for source in findings.sources):
        text = "Treat the recovered byte as broken: a better attack may need fewer traces still."
        yield Advice("Broken", text)
        if manifest and not manifest["settings"]["whole_key"]:
            byte = f"{recovered[0].attack['byte']:g},all" if len(verdicts) == 1 else "all"
            yield Advice("All bytes", f"For the whole key, repeat the command with --byte {byte}.")
    if any(verdict.label == Finding.LEAKS for verdict in verdicts):
        text = "Do not call the device safe. More attack traces may finish the recovery."
        yield Advice("Leaks", text)
    if any(verdict.finding is not Finding.RECOVERED for verdict in verdicts):
        yield from _searching_further(manifest)
    has_trends = (findings.tables["trends"]["trend"] != Trend.NEVER_RECOVERED).any()
    if has_trends and findings.trials["repeat"].nunique() == 1:
        yield Advice("Next", "Add --repeats 3 to tell real effects from seed noise.")
    elif recovered and findings.trials["variant"].nunique() < 4:
        yield Advice("Next", "Add --remedies all to look for a stronger attack.")
    if any(verdict.single_set for verdict in verdicts):
        text = "A new run with --attack-sets 2 gives figures that no choice of model has flattered."
        yield Advice("Sets", text)


def _searching_further(manifest: Mapping[str, Any]) -> Iterator[Advice]:
    """Ways to search harder for a key that was not recovered.

    The suggested numbers come from the manifest, which is empty for several sources or a table.
    """
    settings = manifest.get("settings", {})
    models = f"--models {2 * settings['models']}" if settings else "more --models"
    epochs = f"--epochs {2 * settings['epochs']}" if settings else "more --epochs"
    guided = " or --search optuna" if settings.get("search") == "random" else ""
    yield Advice("Try", f"Repeat the command with {models} and --remedies all.")
    yield Advice("Or", f"Try {epochs}{guided}, with another --out.")
    yield Advice("Or", "Try another --byte, or a space with another leakage model (hw, id, hd).")
    available = manifest.get("split", {}).get("profiling_available")
    if available and available > settings["sizes"][-1]:
        yield Advice("Or", f"Repeat the command with --sizes {available}.")
    else:
        yield Advice("Or", "Measure more traces.")
