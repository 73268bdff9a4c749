"""Evaluates a torch module of any origin on the attack traces."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from study.records.rows import Result, Status
from study.sca.methods.dataset import Dataset
from study.sca.metrics.evaluation import (
    INFORMATIVE_VALUES,
    class_log_prior,
    output_status,
    own_log_prior,
)
from study.sca.metrics.information import LogProbs
from study.sca.networks.cost import prediction_batch
from study.sca.rows import Row
from study.training.devices import without_cudnn
from study.training.examples import ScaledExamples
from study.training.training import Performance, measure, predict
from study.training.transfers import to_host
from study.training.turns import aside
from study.training.weights import count_parameters, stored_weights


class Evaluator:
    """Turns a network that was fitted at one profiling size into a row, curves and a saved model.

    The network maps standardised traces, shaped (batch, samples), to a logit per class. Those
    of a classical attack hold `log_prior`. A trained network has a prior of its own: `own_prior`.
    """

    def __init__(
        self,
        data: Dataset,
        size: int,
        device: torch.device,
        batch_size: int = 500,
        *,
        own_prior: bool = False,
    ) -> None:
        self.attack, self._own_prior = data.attack, own_prior
        self._batch_size = prediction_batch(batch_size, data.samples, device.type == "cuda")
        self._labels = data.profiling_labels[:size]
        self._scaler = data.scaler(size)
        self.log_prior = class_log_prior(self._labels, data.classes)
        self.profiling = ScaledExamples(data.profiling, self._labels, self._scaler, device)
        scaler = data.attack_scaler(size)
        self._attacked = ScaledExamples(data.attack_inputs, data.attack.labels, scaler, device)

    @cached_property
    def monitoring_prior(self) -> LogProbs | None:
        """For `first_set_ge`, which is too frequent for a pass over the profiling traces."""
        classes = len(self.log_prior)
        if not self._own_prior:
            return self.log_prior
        return None if self.attack.has_even_labels(classes) else self.attack.exact_prior(classes)

    def predict(self, network: nn.Module, count: int) -> LogProbs:
        """Log-probabilities for the first `count` attack traces, shaped (count, classes)."""
        return predict(network, self._attacked, np.arange(count), self._batch_size).numpy()

    def performance(self, log_probs: LogProbs) -> Performance:
        """Cross-entropy in nats and accuracy, from outputs on the first attack traces."""
        labels = self.attack.labels[: len(log_probs)]
        loss = -log_probs[np.arange(len(labels)), labels].mean(dtype=np.float64)
        return Performance(float(loss), float((log_probs.argmax(axis=1) == labels).mean()))

    def evaluate(self, network: nn.Module, blueprint: Mapping[str, Any], trained: int) -> Result:
        """Attacks every set. The network was fitted to the first `trained` profiling traces.

        `blueprint` says how to build it again. One that collapsed or diverged is not saved.
        """
        training = measure(network, self.profiling, np.arange(trained), self._batch_size)
        log_probs = self.predict(network, self.attack.sets.total)
        if not math.isfinite(training.loss):
            log_probs.fill(math.nan)
        with aside():
            status = output_status(log_probs)
            selection = log_probs[self.attack.sets.selection_rows]
            validation = self.performance(selection)
            information = self.attack.information(selection)
        log_prior = self.log_prior
        if self._own_prior and status is Status.OK:
            log_prior = self._prior_of(network, trained, information.beta)
        with aside():
            evaluation = self.attack.evaluate(log_probs, log_prior)
        row: Row = {
            "params": count_parameters(network),
            "status": status.value,
            "train_accuracy": training.accuracy,
            "val_accuracy": validation.accuracy,
            "train_loss": training.loss,
            "val_loss": validation.loss,
            "val_pi": information.bits,
            "majority_rate": int(np.bincount(self._labels).max()) / len(self._labels),
        }
        columns = {**row, **evaluation.columns}
        curves = {"attack": evaluation.curve}
        if status is not Status.OK:
            return Result(columns, curves)
        beta = max(information.beta, 0.0)
        with aside():
            totals = self.attack.running_totals(log_probs, log_prior, beta)
        weights = {
            **stored_weights(network),
            **{f"scaler.{name}": values for name, values in vars(self._scaler).items()},
            "log_prior": log_prior,
            "attribution": self._attribution(network),
            **totals,
        }
        return Result(columns, curves, weights, {"network": blueprint, "beta": beta})

    def _prior_of(self, network: nn.Module, trained: int, beta: float) -> LogProbs:
        """From profiling traces: on attack traces with uneven texts, it would hold the key."""
        rows = np.arange(min(trained, INFORMATIVE_VALUES // max(len(self.log_prior), 256)))
        log_probs = predict(network, self.profiling, rows, self._batch_size).numpy()
        with aside():
            return (
                own_log_prior(log_probs, beta) if np.isfinite(log_probs).all() else self.log_prior
            )

    def _attribution(self, network: nn.Module) -> NDArray[np.float32]:
        """Each sample's part in how far a trace favours its true label, by gradient times input.

            f(x) = logit[label] − Σ prior(y) × logit[y]
            attribution[j] = the mean over the validation traces of x[j] × ∂f / ∂x[j]

        x is the standardised trace, and the result is shaped (samples,). The sign is kept, so a
        sample that only adds noise averages to 0.
        """
        count, device = self.attack.sets.monitored, self._attacked.device
        total = torch.zeros(len(self._scaler.mean), device=device)
        prior = torch.tensor(np.exp(self.log_prior), device=device)
        is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in network.modules())
        for scaled, labels in self._attacked.batches(np.arange(count), self._batch_size):
            with without_cudnn() if is_recurrent else nullcontext():
                inputs = scaled.clone().requires_grad_()
                logits = network(inputs.clone())
                favour = logits.gather(1, labels[:, None]).sum() - (logits * prior).sum()
                (slopes,) = torch.autograd.grad(favour, inputs, materialize_grads=True)
                total += (slopes * scaled).sum(dim=0)
        return to_host(total / count).numpy()
