"""The plan in words, as it is shown before any work."""

from collections.abc import Sequence

from study.robustness.planning.plan import Experiment, Plan
from study.robustness.scheduling import WidthJob
from study.runner.contract import PlanLines
from study.words import counted, listed


def describe_plan(plan: Plan, jobs: Sequence[WidthJob]) -> PlanLines:
    settings, folder = plan.settings, plan.run.folder
    place = f"continuing {folder}" if plan.previous else f"into {folder}"
    trainings = sum(job.trains for job in jobs)
    work = f"{trainings:,} to go" if trainings else "none left to do"
    seeds = f"{counted(settings.repeats, 'seed')} per width, from seed {settings.seed}"
    attacks = listed(settings.attacks)
    if saved := len(jobs) - trainings:
        attacks += f"; autoattack is still to run on {counted(saved, 'saved network')}"
    lines = [line for experiment in plan.experiments for line in _describe(experiment)]
    lines += [("Attacks", attacks), ("Trainings", f"{work}, {seeds}; {place}")]
    one_seed = "One seed gives no intervals, and leaves the paper's claim undecided."
    return [*lines, ("", one_seed if settings.repeats == 1 else "")]


def _describe(experiment: Experiment) -> PlanLines:
    design = experiment.design
    images = (
        f"{experiment.data_name}: {design.train_images:,} training and {design.test_images:,} test"
        f" images in {len(experiment.images.class_names)} classes, as"
        f" {' × '.join(map(str, experiment.input_shape))}"
    )
    widths = ", ".join(map(str, experiment.widths))
    return [
        ("Space", f"{experiment.name}: widths {widths}; {counted(design.epochs, 'epoch')}"),
        ("Data", images),
        *(("", note) for note in experiment.notes),
        ("Budgets", f"{design.norm}: {', '.join(f'{each:g}' for each in design.budgets)}"),
    ]
