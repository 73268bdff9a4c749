"""The plan in words, as it is shown before any work."""

from study.commands import command
from study.records.writer import SUPERSEDED
from study.runner.contract import PlanLines
from study.runner.estimate import Outlook
from study.sca.comparison import method_name
from study.sca.leakage import key_name
from study.sca.methods.classical import CLASSICAL
from study.sca.planning.experiment import Experiment
from study.sca.planning.plan import Plan
from study.sca.planning.settings import ProtocolName, Search
from study.sca.planning.widths import WidthExperiment, is_second, width_key
from study.sca.rows import swept_space
from study.words import counted, listed


def describe_plan(plan: Plan, outlook: Outlook) -> PlanLines:
    settings, data = plan.settings, plan.data
    origin = "These traces are simulated." if data.simulated else ""
    if data.simulator:
        spaces = ",".join(dict.fromkeys(swept_space(e.space.name) for e in plan.experiments))
        real = command("run_study.py", "--space", spaces, "--data", "FILE")
        origin = f"Simulated traces and a short protocol. For real ones: {real}"
    dtype = data.measurements.profiling.dtype.name
    return [
        ("Data", f"{data.name}, {data.preprocessing.describe()}, as {dtype}"),
        ("", origin),
        *(("", note.text) for note in data.notes),
        ("First look", data.first_look.describe() if data.first_look else ""),
        ("Profiling", f"{', '.join(f'{size:,}' for size in settings.sizes)} traces"),
        ("Attack", _attack(plan)),
        *(
            ("Target", _target(plan, experiment))
            for experiment in plan.experiments
            if not is_second(experiment)
        ),
        *([("Screen", _screen(plan)), ("Sweep", _sweep(plan))] if plan.screened else []),
        *(("Widths", _widths(plan, e)) for e in plan.experiments if isinstance(e, WidthExperiment)),
        ("Beside", _auxiliary(plan)),
        ("", _found(plan)),
        ("Trainings", _trainings(plan, outlook)),
    ]


def _attack(plan: Plan) -> str:
    sets = plan.data.measurements.sets
    roles = f"one set of {sets.set_size:,} to select and to confirm"
    if confirming := sets.sets - sets.selection_sets:
        shares = f"{sets.selection_sets} to select, {confirming} to confirm"
        roles = f"{sets.sets} sets of {sets.set_size:,} ({shares})"
    start = plan.data.attack_start
    origin = "the attack group" if start is None else f"traces {start:,} onwards"
    if plan.data.by_input:
        origin = "traces whose inputs do not profile"
    return f"{origin}, as {roles}; {sets.attacks} attacks of {sets.attack_traces:,} on each"


def _target(plan: Plan, experiment: Experiment) -> str:
    target = experiment.target
    value = plan.data.stored.attack_key_byte(target)
    known = "varies between traces" if value is None else f"0x{value:02x}"
    return (
        f"{experiment.space.name}: {key_name(target.leakage, target.byte)} ({known}), "
        f"{target.leakage} labels in {target.classes} classes"
    )


def _screen(plan: Plan) -> str:
    settings = plan.settings
    kind = "random" if settings.search is Search.RANDOM else "Optuna-guided"
    pruning = ", pruning" if settings.prune else ""

    def work(experiment: Experiment, whose: str = "") -> str:
        own = experiment.settings(settings)
        models = counted(own.models, "model" if experiment.space.is_one_model else f"{kind} model")
        return f"{models}{whose}, {counted(own.epochs, 'epoch')}"

    if len(set(map(work, plan.screened))) > 1:
        works = "; ".join(work(each, f" of {each.space.name}") for each in plan.screened) + "; all"
    else:
        works = work(plan.screened[0], " per space" if len(plan.screened) > 1 else "")
    return f"{works} on {settings.screen_size:,} traces, seed {settings.seed}{pruning}"


def _sweep(plan: Plan) -> str:
    settings = plan.settings
    who = "good models" if settings.protocol is ProtocolName.PAPER else "good and promoted models"
    seeds = f", {settings.repeats} seeds each" if settings.repeats > 1 else ""
    return f"{who} at every size{seeds}; remedies: {', '.join(settings.remedies) or 'none'}"


def _widths(plan: Plan, sweep: WidthExperiment) -> str:
    settings, name = sweep.settings(plan.settings), swept_space(sweep.space.name)
    which = name if sweep.space.is_one_model else f"the best model of {name}"
    return (
        f"{which} with {width_key(sweep.space)} = {', '.join(map(str, sweep.widths))} at every"
        f" size, {counted(settings.epochs, 'epoch')}, {counted(settings.repeats, 'seed')} each;"
        f" remedies: {', '.join(sweep.regularizers(settings.remedies)) or 'none'}"
    )


def _auxiliary(plan: Plan) -> str:
    ensemble = ", an ensemble" if plan.data.stored.sets.sets > 1 else ""
    classical = listed(each.name for each in CLASSICAL)
    text = f"the {classical} attacks{ensemble} and the best epochs, at every size"
    if not plan.others:
        return text
    whole = sum(
        each.samples == plan.data.stored.profiling.samples // plan.data.preprocessing.average
        for each in plan.others
    )
    return (
        f"{text}; then the other key bytes, {len(plan.others) - whole} on windows of their own and"
        f" {whole} on the whole trace"
    )


def _found(plan: Plan) -> str:
    if not plan.found:
        return ""
    methods = dict.fromkeys(method_name(m.name, False) for e in plan.found for m in e.methods)
    count = len({key_name(each.target.leakage, each.target.byte) for each in plan.found})
    return f"after the first look, on {counted(count, 'key byte')}: {listed(methods)}"


def _trainings(plan: Plan, outlook: Outlook) -> str:
    if not plan.previous:
        more = ", more if many models are good" if plan.screened else ""
        return f"about {outlook.trainings:,}{more}; into {plan.run.folder}"
    if plan.data.starts_again:
        return (
            f"about {outlook.trainings:,}. The run starts again, since it attacked inputs that it"
            f" had profiled. Its results so far move to {plan.run.folder / SUPERSEDED}."
        )
    left = f"about {outlook.trainings:,} to go" if outlook.trainings else "none left to do"
    return f"{left}, continuing {plan.run.folder}, whose settings can only grow"
