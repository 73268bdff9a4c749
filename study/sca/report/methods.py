"""The methods paragraph."""

from study.analysis.regimes import RegimeRule
from study.analysis.setbacks import NEW_SEEDS
from study.analysis.sources import Source
from study.sca.first_look import FirstLook
from study.sca.metrics.scores import has_own_priors
from study.sca.report.width_wording import configuration
from study.sca.rows import screened_spaces, swept_space
from study.sca.variants import NEW_SEED, remedy_of
from study.sca.verdict import FALSE_CLAIM_RATE
from study.traces.preprocessing.pipeline import Preprocessing
from study.words import counted, listed

_GATES = {
    "paper": "with a mean posterior GE below 2",
    "standard": (
        "that recovered the key on a selection set under either score, and the next best up to ten "
        "or a quarter of all,"
    ),
}
_PRIORS = {
    True: "each network's calibrated mean output on its profiling traces",
    False: "the profiling set's class frequencies",
}
_SETBACKS = (
    " A model that seemed worse at a larger size, on the selection sets, was retrained at both"
    f" sizes under {NEW_SEEDS} new seeds, and is hurt only if the setback exceeds seed noise."
)
_MASKED = (
    " Each masked value got a centred product, a Gaussian mixture over the mask and, where masks"
    " were stored, a template per share. No attack trace's mask was used."
)


def methods(source: Source, rule: RegimeRule) -> str:
    """How a source was measured and judged, as a paragraph for a paper."""
    if not source.manifest:
        unknown = f"{source.name} is a plain table, and how it was measured is not recorded."
        return f"{unknown} {rule.describe()}"
    settings, split, data = (source.manifest[key] for key in ("settings", "split", "data"))
    spaces, versions = source.manifest["spaces"], source.manifest["versions"]
    used = {(k, v["strength"]) for space in spaces.values() for k, v in space["remedies"].items()}
    remedies = sorted({f"{remedy_of(name)} ({value:g})" if value else name for name, value in used})
    if "tweaks" in settings["remedies"] and screened_spaces(source.manifest["spaces"]):
        remedies.append("small changes to the models that more data hurt")
    roles = "for both selection and confirmation"
    if split["sets"] > 1:
        roles = f"the first {split['sets'] // 2} for selection and the rest for confirmation"
    steps = Preprocessing.from_plain(data["preprocessing"]).describe()
    return (
        f"The traces are those of {data['name']} ({steps}; fingerprint {data['fingerprint']}),"
        " clipped at gross outliers and standardised per sample on each profiling set."
        f" Labels: {listed(sorted({space['leakage'] for space in spaces.values()}))}."
        f"{_screen(source)}{_width_sweeps(source)}"
        f" Their remedies: {listed(remedies) or 'none'}."
        f"{_SETBACKS if (source.trials['variant'] == NEW_SEED).any() else ''}"
        f" Attack traces, disjoint from these, form {counted(split['sets'], 'set')} of"
        f" {split['set_size']:,}, {roles}."
        f" Each set was attacked {split['attacks']} times with {split['attack_traces']:,} traces"
        " drawn without replacement, the same for every model."
        " GE is the key's mean rank from 1, and TN the fewest traces from which it stays below 2."
        " The likelihood score subtracts the log of"
        f" {_PRIORS[has_own_priors(source.manifest)]}."
        " The verdict also weighs a Gaussian template after LDA, a correlation attack, each"
        " network's best epoch and, given several sets, an ensemble."
        f"{_first_look(source)}"
        " A verdict needs a lead over the wrong guesses that luck gives in at most"
        f" {FALSE_CLAIM_RATE:.0%} of studies. Unless each profiling trace has a fresh key, a"
        " control must also show that leakage of the text does not explain it."
        f" {rule.describe()}"
        f" Software: {', '.join(f'{name} {version}' for name, version in versions.items())}."
    )


def _screen(source: Source) -> str:
    if not (spaces := screened_spaces(source.manifest["spaces"])):
        return ""
    settings = source.manifest["settings"]
    search = "drawn at random" if settings["search"] == "random" else "proposed by Optuna's TPE"
    origin = f"each of {listed(spaces)}" if len(spaces) > 1 else f"the space {listed(spaces)}"
    return (
        f" From {origin}, {settings['models']:,} models were {search} (seed {settings['seed']})"
        f" and trained for {settings['epochs']} epochs on {settings['screen_size']:,} traces."
        f" Models {_GATES[settings['protocol']]} were retrained from the same initial weights on"
        f" {listed(f'{size:,}' for size in settings['sizes'])} nested traces, with"
        f" {counted(settings['repeats'], 'seed')} each."
    )


def _width_sweeps(source: Source) -> str:
    settings, sentences = source.manifest["settings"], []
    for name, entry in source.manifest["spaces"].items():
        if "widths" in entry:
            is_chosen = swept_space(name) in screened_spaces(source.manifest["spaces"])
            which = "The model that was best when the sweep began" if is_chosen else "The model"
            epochs = (settings | entry.get("own_settings", {}))["epochs"]
            sentences.append(
                f" {which} ({configuration(source.trials, name) or 'not trained yet'}) of"
                f" {swept_space(name)} with {entry['width_of']} ="
                f" {listed(map(str, entry['widths']))} was trained for {epochs} epochs on"
                f" {listed(f'{size:,}' for size in settings['sizes'])} nested traces, with"
                f" {counted(entry['seeds'], 'seed')} each (seed {settings['seed']})."
            )
    return "".join(sentences)


def _first_look(source: Source) -> str:
    if not (look := FirstLook.stored_in(source.manifest)):
        return ""
    return (
        f" On {look.traces:,} profiling traces ({look.preprocessing.describe()}), every key byte"
        f" was first tested for leakage of these values: {listed(look.values)}. Each significant"
        " one got the classical attacks, and a correlation attack without profiling over all traces"
        f" of the attack key. {look.pairs.describe()}{_MASKED if look.masked else ''}"
    )
