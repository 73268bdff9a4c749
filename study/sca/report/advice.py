"""What to do next, for the page and the terminal alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from study.analysis.outcomes import column
from study.analysis.regimes import TRAIN_LONGER_REASONS
from study.analysis.trends import Regression, Trend
from study.commands import command
from study.sca.first_look import FirstLook
from study.sca.leakage import CUSTOM_LEAKAGE
from study.sca.report.findings import Findings, select
from study.sca.report.remedy_wording import count_models
from study.sca.rows import BASELINE, look_space, screened_spaces
from study.sca.variants import NEW_SEED, remedy_of
from study.sca.verdict import Finding, Verdict, strength
from study.words import counted, listed

_FEW_TRACES = 50
_EPOCHS_FACTOR = 4


class Advice(NamedTuple):
    topic: str
    text: str


def next_steps(findings: Findings) -> Iterator[Advice]:
    verdicts = [verdict for _, verdict in findings.verdicts]
    manifest = findings.sources[0].manifest if len(findings.sources) == 1 else {}
    look = FirstLook.stored_in(manifest)
    recovered = [verdict for verdict in verdicts if verdict.is_recovered]
    if any(verdict.unchecked for verdict in verdicts):
        yield Advice("Confirm", "Repeat the study's command before you rely on this.")
    elif any(verdict.unconfirmed for verdict in verdicts):
        text = "Profile with a fresh random key and text per trace before you rely on this."
        yield Advice("Confirm", text)
    if recovered and not any(source.is_simulated for source in findings.sources):
        text = "Treat the recovered byte as broken: a better attack may need fewer traces still."
        yield Advice("Broken", text)
        studied = [verdict for verdict in recovered if verdict.is_studied]
        if manifest and studied and not manifest["settings"]["whole_key"]:
            is_only = sum(verdict.is_studied for verdict in verdicts) == 1
            byte = f"{studied[0].attack['byte']:g},all" if is_only else "all"
            yield Advice("All bytes", f"For the whole key, repeat the command with --byte {byte}.")
    if any(verdict.label == Finding.LEAKS for verdict in verdicts):
        text = "Do not call the device safe. More attack traces may finish the recovery."
        yield Advice("Leaks", text)
    longer = _training_longer(findings)
    if recovered and not any(verdict.is_studied for verdict in recovered):
        yield _networks_on(recovered[0])
    elif any(verdict.finding is not Finding.RECOVERED for verdict in verdicts):
        yield from _after_look(look, manifest) if look else _searching_further(manifest, not longer)
    yield from longer
    is_easy = any(strength(verdict.attack)[0] <= _FEW_TRACES for verdict in recovered)
    if look and not is_easy and 0 < look.pairs.samples < look.pairs.available:
        most = f"a --window or an --average that leaves {look.pairs.complete_up_to:,} samples"
        text = "A masked byte may fall sooner, since not all pairs of samples were searched."
        yield Advice("Pairs", f"{text} For that, start runs with {most}.")
    has_trends = (findings.tables["trends"]["trend"] != Trend.NEVER_RECOVERED).any()
    planned = findings.trials[findings.trials["variant"] != NEW_SEED]
    is_open = (findings.model_trends["regression"] == Regression.UNMEASURED).any()
    if manifest and is_open and not findings.sources[0].is_unfinished:
        yield Advice("Next", "Add --remedies tweaks to retrain the models that seem hurt.")
    elif has_trends and planned["repeat"].nunique() == 1:
        yield Advice("Next", "Add --repeats 3 to tell real effects from seed noise.")
    elif recovered and planned["variant"].map(remedy_of).nunique() < 4:
        yield Advice("Next", "Add --remedies all to look for a stronger attack.")
    if any(verdict.single_set for verdict in verdicts):
        text = "A new run with --attack-sets 2 gives figures that no choice of model has flattered."
        yield Advice("Sets", text)


def _training_longer(findings: Findings) -> list[Advice]:
    """For the networks that lack epochs, and not capacity."""
    regimes = select(findings.tables["regimes"], variant=BASELINE)
    for answer, why in TRAIN_LONGER_REASONS.items():
        if len(rows := select(regimes, train_longer=answer)):
            models = count_models(rows)
            epochs = pd.to_numeric(column(findings.trials, "epochs")[rows.index], errors="coerce")
            how = "Give them more epochs."
            if all(source.run for source in findings.sources):
                more = f"--epochs {_EPOCHS_FACTOR * epochs.max():.0f}"
                how = f"Repeat the study's command with {more} and another --out."
            what = f"{counted(models, 'model')} {'is' if models == 1 else 'are'} {why}."
            return [Advice("Train longer", f"{what} {how}")]
    return []


def _searching_further(manifest: Mapping[str, Any], with_epochs: bool) -> Iterator[Advice]:
    """Ways to search harder for a key that was not recovered.

    The suggested numbers come from the manifest, which is empty for several sources or a table.
    """
    settings = manifest.get("settings", {})
    epochs = f"--epochs {2 * settings['epochs']}" if settings else "more --epochs"
    ways = [epochs] if with_epochs else []
    ways += (
        ["--search optuna"]
        if settings.get("search") == "random" and screened_spaces(manifest["spaces"])
        else []
    )
    yield Advice("Try", f"Repeat the command with {_harder(manifest)}.")
    if ways:
        yield Advice("Or", f"Try {' or '.join(ways)}, with another --out.")
    if manifest.get("data", {}).get("options", {}).get("first_look") == "off":
        yield Advice("Or", "Leave out --first-look off, with another --out.")
    else:
        yield Advice(
            "Or", "Try another --byte, or a space with another leakage model (hw, id, hd)."
        )
    yield Advice("Or", _more_traces(manifest))


def _harder(manifest: Mapping[str, Any]) -> str:
    if not manifest:
        return "more --models and --remedies all"
    more = (
        f"--models {2 * manifest['settings']['models']}"
        if screened_spaces(manifest["spaces"])
        else "other --widths"
    )
    return f"{more} and --remedies all"


def _more_traces(manifest: Mapping[str, Any]) -> str:
    available = manifest.get("split", {}).get("profiling_available")
    if available and available > manifest["settings"]["sizes"][-1]:
        return f"Repeat the command with --sizes {available}."
    return "Measure more traces."


def _networks_on(verdict: Verdict) -> Advice:
    leakage, byte = verdict.attack["leakage"], f"--byte {verdict.attack['byte']:g}"
    family = "xor" if verdict.attack["space"] == look_space(leakage, is_masked=True) else "mlp"
    options = byte if leakage == CUSTOM_LEAKAGE else f"--space {family}_{leakage} {byte}"
    return Advice(
        "Networks", f"The networks had another target. For this one, start a run with {options}."
    )


def _after_look(look: FirstLook, manifest: Mapping[str, Any]) -> Iterator[Advice]:
    """What follows from the first look, for a key that was not recovered."""
    more = _more_traces(manifest)
    harder = _harder(manifest)
    if look.warnings:
        yield Advice("Check", "Settle the doubt about the texts, above, before anything else.")
    if look.all_leaks:
        yield Advice("Traces", f"The device leaks, and the attacks lack traces. {more}")
        return
    if look.preprocessing.plain() != manifest["data"]["preprocessing"]:
        fix = "--align auto --level auto --filter auto, and another --out"
        yield Advice("Align", f"The networks did not get the prepared traces. Try {fix}.")
    if look.t_test:
        seen = f"Something leaks at sample {look.t_test[1]:,}. Find out what the device does there."
        yield Advice("Model", f"{seen} If it involves the key, give it as --labels.")
        yield Advice(
            "Masked?",
            f"Networks may find shares that no pair shows: repeat the command with {harder}.",
        )
    elif look.leaking_texts:
        seen = f"The traces follow the {listed(look.leaking_texts)}, so the rows belong together."
        cause = "The cipher is masked, or runs outside these samples, or the key is wrong."
        yield Advice(
            "Masked?", f"{seen} {cause} If it is masked, repeat the command with {harder}."
        )
    else:
        checks = "the samples cover the first or last round, and that key and texts are the traces'"
        yield Advice("Check", f"Nothing leaks at first order. Make sure that {checks}.")
        yield Advice("Then", f"A fixed-against-random capture shows weaker leaks to `{_survey()}`.")
        yield Advice(
            "Masked?",
            f"Networks may find shares that no pair shows: repeat the command with {harder}.",
        )
    yield Advice("Or", more)


def _survey() -> str:
    return command("analyze.py", "traces")
