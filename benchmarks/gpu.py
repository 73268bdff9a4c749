"""Whole trainings per hour on one GPU: a study's worker beside a plain PyTorch loop. Needs no Ray.

python -m benchmarks.gpu [--at-once 8 16 32] [--processes 1 4 8] [--precision tf32]
"""

import argparse

import torch

from benchmarks import one_card, plain_loop
from study.engine.resources import TRAININGS_PER_CARD
from study.sca.metrics.scores import RECOVERED_BELOW
from study.training.precision import Precision

SCREENED_MODELS = 3000


def report(name, entropies, seconds):
    """Prints a side's rate, and returns it."""
    rate, recovered = 3600 * len(entropies) / seconds, sum(e < RECOVERED_BELOW for e in entropies)
    print(f"{name}: {rate:,.0f} per hour; {recovered} of {len(entropies)} find the key", flush=True)
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, nargs="+", default=[TRAININGS_PER_CARD])
    parser.add_argument("--processes", type=int, nargs="*", default=[1, 4, 8], help="the rival's")
    parser.add_argument("--precision", type=Precision, default=Precision.FLOAT32, help="for both")
    parser.add_argument("--plain-steps", action="store_true", help="ours without CUDA graphs")
    parser.add_argument("--screen-epochs", type=int, default=200, help="0 leaves the screen out")
    arguments = one_card.parse_arguments(parser, epochs=20)
    device, precision = arguments.device, arguments.precision
    capture = one_card.Capture.simulated(arguments)

    def ours(epochs, at_once):
        models, replay = one_card.drawn_models(arguments, epochs), not arguments.plain_steps
        rows, seconds = one_card.train_all(capture, models, device, precision, at_once, 0, replay)
        name = f"Ours, {at_once} at once, {epochs} epochs, on the {rows[0]['device']}"
        return report(name, [row["ge"] for row in rows], seconds)

    def rival(processes):
        models, tf32 = one_card.drawn_models(arguments, arguments.epochs), precision == "tf32"
        done = plain_loop.train_all(capture, models, device, tf32, processes)
        return report(f"The plain loop, {processes} at once", *done)

    print(f"torch {torch.__version__}, {precision}")
    # The ratios are of the first, so that no number is chosen for doing well on these draws.
    rate, *_ = [ours(arguments.epochs, each) for each in arguments.at_once]
    rivals = {each: rival(each) for each in arguments.processes}
    if 1 in rivals:
        print(f"{rate / rivals[1]:.1f}× the loop in one process. The goal is 10×.")
    if rivals:
        print(f"{rate / max(rivals.values()):.1f}× its best. The goal is 4×.")
    if arguments.screen_epochs:
        hours = SCREENED_MODELS / ours(arguments.screen_epochs, arguments.at_once[0])
        print(f"At that rate, {SCREENED_MODELS:,} models take {hours:.1f} h. The goal is under 3.")


if __name__ == "__main__":
    main()
