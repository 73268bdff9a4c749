"""The plan in words, as it is shown before any work."""

from study.robustness.planning.plan import Experiment, Plan
from study.runner.contract import PlanLines
from study.runner.estimate import Outlook
from study.words import counted, listed


def describe_plan(plan: Plan, outlook: Outlook) -> PlanLines:
    settings, folder = plan.settings, plan.run.folder
    place = f"continuing {folder}" if plan.previous else f"into {folder}"
    work = f"{outlook.trainings:,} to go" if outlook.trainings else "none left to do"
    seeds = f"{counted(settings.repeats, 'seed')} per width, from seed {settings.seed}"
    lines = [line for experiment in plan.experiments for line in _describe(experiment)]
    lines.append(("Attacks", listed(settings.attacks)))
    return [*lines, ("Trainings", f"{work}, {seeds}; {place}")]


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
