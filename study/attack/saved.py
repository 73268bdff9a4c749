"""A saved model, ready for traces as they are stored."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from study.analysis.whole_key import strongest_saved
from study.errors import InputError
from study.records.damage import Damage
from study.records.models import read_model
from study.records.rows import StoredModel
from study.sca.metrics.information import LogProbs
from study.sca.migration import upgraded_description
from study.sca.networks.blueprints import CustomNetwork, needs_custom_network, rebuild
from study.sca.records import SideChannelRun
from study.sca.verdict import Verdict, decide_per_target
from study.traces.preprocessing.new_traces import NewTraces
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.without_text import WithoutText
from study.traces.source import TraceGroup
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.training import predict

_BATCH_SIZE = 500


@dataclass(frozen=True)
class SavedModel:
    """A study's network or classical attack, with its preprocessing and scaling.

    `load_model` opens one. `predict(traces) − log_prior` gives the log-likelihoods to add up.
    """

    network: nn.Module
    """From scaled samples to logits."""
    scaler: Scaler
    log_prior: LogProbs
    description: Mapping[str, Any]
    """Its target (`leakage`, `byte`, `classes`), `preprocessing` and more: see docs/results.md."""

    @classmethod
    def of(cls, stored: StoredModel, custom: CustomNetwork = None) -> "SavedModel":
        if "network" not in stored.description:
            raise InputError("This is not a side-channel model.")
        blueprint, arrays = stored.description["network"], stored.arrays
        if needs_custom_network(blueprint) and custom is None:
            fix = "Name its function with --network."
            raise InputError(f"This model is a network of your own. {fix}")
        scaler = Scaler(*(arrays[f"scaler.{each.name}"] for each in fields(Scaler)))
        network = rebuild(blueprint, arrays, custom)
        return cls(network, scaler, arrays["log_prior"], upgraded_description(stored.description))

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing.from_plain(self.description["preprocessing"])

    def predict(self, traces: ArrayLike, **texts: ArrayLike) -> LogProbs:
        """Log-probabilities shaped (traces, classes), for traces as the study's file held them.

        A model that subtracts a text's leakage needs `plaintext` or `ciphertext`, a row per trace.
        """
        values = np.atleast_2d(traces)
        if values.ndim > 2 or not np.isfinite(values).all():
            raise InputError(
                "The traces must be shaped (traces, samples), with no NaN or infinity."
            )
        self.check_length(values.shape[1])
        known = {name: np.atleast_2d(np.asarray(each, np.uint8)) for name, each in texts.items()}
        return self.predict_scaled(self.inputs(TraceGroup.in_memory(values, known)), self.scaler)

    def in_step(self, new: NewTraces) -> TraceGroup:
        """Stored traces for `inputs`, moved if they are clearly out of step with the study's."""
        return new.in_step(self.preprocessing, self.scaler.mean, self.scaler.scale)

    def inputs(self, traces: TraceGroup) -> BlockArray:
        """The traces after the study's preprocessing, not yet scaled."""
        for step in self.preprocessing.steps:
            if isinstance(step, WithoutText) and step.text not in traces.fields:
                raise InputError(f"This model subtracts what the {step.text} leaks, and needs it.")
        return BlockArray(list(self.preprocessing.apply(traces).blocks()))

    def predict_scaled(self, inputs: BlockArray, scaler: Scaler) -> LogProbs:
        """Log-probabilities for preprocessed traces, which `scaler` standardises."""
        examples = ScaledExamples(inputs, np.zeros(len(inputs)), scaler, torch.device("cpu"))
        return predict(self.network, examples, np.arange(len(inputs)), _BATCH_SIZE).numpy()

    def check_length(self, samples: int) -> None:
        """Refuses traces that are as long as neither the study's nor its window.

        Another length may mean another start or rate, and so a device that seems safe.
        """
        (start, stop), stored = self.preprocessing.window, self.description["stored_samples"]
        if samples not in (stored, stop - start):
            raise InputError(
                f"they have {samples:,} samples, and the study's had {stored:,}. If they have the"
                " same sampling rate, cut them to start at the same moment: `attack` takes"
                " --window START:, with 0 if they already do."
            )


def load_model(
    path: str | Path, byte: int | None = None, network: CustomNetwork = None
) -> SavedModel:
    """A file under a run's models/ or, given the run's folder, its strongest attack.

    `byte` defaults to the one that was studied. `network` is the function of a custom space.
    """
    if not Path(path).is_dir():
        return SavedModel.of(read_model(Path(path)), network)
    return strongest_model(SideChannelRun(Path(path)), byte, network)


def strongest_model(
    run: SideChannelRun, byte: int | None, network: CustomNetwork, only_networks: bool = False
) -> SavedModel:
    """The strongest saved attack on a byte or, without one, on the byte that was studied."""
    verdicts = run_verdicts(run)
    matching = studied = [verdict for verdict in verdicts if verdict.is_studied]
    if byte is not None:
        # The first look may have attacked that byte of another key too.
        same_byte = [verdict for verdict in verdicts if verdict.attack["byte"] == byte]
        secrets = {verdict.secret for verdict in studied}
        matching = [verdict for verdict in same_byte if verdict.secret in secrets] or same_byte
    for note in Damage.of(run).notes():
        warnings.warn(f"{run.folder}: {note}", stacklevel=3)
    if len(matching) != 1 or not (saved := strongest_saved(run, matching[0], only_networks)):
        raise InputError(
            f"{run.folder} has no single best model for that byte. Load a file in models/."
        )
    return SavedModel.of(saved[1], network)


def run_verdicts(run: SideChannelRun) -> list[Verdict]:
    """A verdict per attacked key byte."""
    if not run.manifest():
        raise InputError(f"{run.folder} is no run: it has no study.json. Name a run's folder.")
    return decide_per_target(run.all_rows().values())
