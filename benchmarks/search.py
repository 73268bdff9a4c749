"""Optuna against random search, over several seeds, through the study's own queue and executor.

python -m benchmarks.search [--data fpga_em.npz]

Each search runs one training at a time, without Ray; the seeds run side by side. A search's TN is
that of its best model on the selection sets, measured on the confirmation sets.
"""

import argparse
import dataclasses
import math
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from pathlib import Path
from statistics import median

import torch

from study.engine.guided import OptunaGuide
from study.sca.metrics.scores import better_score, confirmation_sets, selection_merit
from study.sca.planning.plan import make_plan
from study.sca.planning.request import SideChannelRequest
from study.sca.rows import Row
from study.sca.scheduling.executor import WorkerSetup, trace_arrays
from study.sca.scheduling.queue import JobQueue
from study.training.examples import BlockArray
from study.training.host import Host

MASKED = SideChannelRequest(("examples/small_cnn_id.toml",), sizes=(12_000,))
FPGA = SideChannelRequest(
    ("examples/small_mlp_hd.toml",),
    byte=5,
    sizes=(12_000,),
    epochs=8,
    attack_sets=2,
    attack_traces=3000,
)


def both_searches(request: SideChannelRequest) -> tuple[list[Row], list[Row]]:
    """Random search's rows, and Optuna's."""
    torch.set_num_threads(1)
    plan = make_plan(request)
    measurements, (experiment,) = plan.data.measurements, plan.experiments
    name, seed = experiment.space.name, plan.settings.seed
    arrays = {key: BlockArray(list(group.blocks())) for key, group in trace_arrays(plan).items()}
    executor = WorkerSetup.of(plan).executor(arrays)
    sets = measurements.sets
    context = {
        "attack_traces": sets.attack_traces,
        "attack_sets": sets.sets,
        "selection_sets": sets.selection_sets,
    }
    trained: dict[str, Row] = {}

    def search(guides) -> list[Row]:
        queue, rows = JobQueue(plan.experiments, plan.settings, [], guides), []
        while training := queue.take(1):
            # Both start with the same ten models.
            if (identity := repr(training.columns)) not in trained:
                result = executor(training, Host())[-1]
                trained[identity] = {**training.columns, **context, **result.row}
            rows.append(trained[identity])
            queue.record(rows[-1])
        return sorted(rows, key=lambda row: row["model"])

    return search({}), search({name: OptunaGuide(experiment.space, seed)})


def best_tn(rows: list[Row]) -> float:
    best = min(rows, key=selection_merit)
    return confirmation_sets(best, better_score(best)).tn or math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="fpga_em.npz; without it, the masked simulation")
    parser.add_argument("--models", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    models, half = arguments.models, arguments.models // 2
    base = dataclasses.replace(
        FPGA if arguments.data else MASKED, data=arguments.data, models=models, remedies=("none",)
    )
    with (
        tempfile.TemporaryDirectory() as out,
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        requests = [
            dataclasses.replace(base, seed=seed, out=Path(out)) for seed in range(arguments.seeds)
        ]
        print(
            f"| Seed | Random, {models} | Optuna, {half} | Optuna, {models} | Optuna, in random's"
            f" time | Cost of {models} |"
        )
        table = []
        for seed, (random, guided) in enumerate(pool.map(both_searches, requests)):
            budget = sum(row["seconds"] for row in random)
            spent = list(accumulate(row["seconds"] for row in guided))
            in_time = guided[: sum(seconds <= budget for seconds in spent)]
            table.append(
                [*map(best_tn, (random, guided[:half], guided, in_time)), spent[-1] / budget]
            )
            print_line(str(seed), table[-1])
    print_line("Median", [median(column) for column in zip(*table, strict=True)])


def print_line(name: str, figures: list[float]) -> None:
    *tns, cost = figures
    print(f"| {name} | {' | '.join(f'{tn:,.0f}' for tn in tns)} | {cost:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
