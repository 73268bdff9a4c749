"""An ensemble of trained networks, chosen on the selection sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from study.records.rows import Columns, Result, StoredModel
from study.sca.methods.dataset import Dataset
from study.sca.methods.evaluator import Evaluator
from study.sca.methods.method import Method
from study.sca.metrics.evaluation import INFORMATIVE_VALUES
from study.sca.networks.blueprints import (
    CustomNetwork,
    EnsembleNetwork,
    configuration_of,
    ensemble_blueprint,
    rebuild,
)
from study.sca.networks.configuration import Configuration
from study.sca.networks.cost import training_cost, training_memory
from study.sca.rows import Kind
from study.training.host import Host
from study.training.turns import OwnGenerator, aside


@dataclass(frozen=True)
class Ensemble(Method):
    """Takes the first two or more of its candidates: as many as give the most information.

    Each is calibrated first, or the most overconfident would outvote the others.
    """

    name = Kind.ENSEMBLE.value
    candidates: Mapping[str, StoredModel]
    """By file name, the best first."""
    custom_network: CustomNetwork = None

    def cost(self, samples: int, classes: int, size: int) -> float:
        """About an epoch of each."""
        once = (each.changed(epochs=1) for each in self._configurations)
        return sum(training_cost(each, samples, classes, size) for each in once)

    def memory(self, samples: int, classes: int) -> int:
        return sum(training_memory(each, samples, classes) for each in self._configurations)

    @property
    def columns(self) -> Columns:
        return {"candidates": list(self.candidates)}

    @property
    def _configurations(self) -> list[Configuration]:
        blueprints = (model.description["network"] for model in self.candidates.values())
        return [configuration_of(each, self.custom_network) for each in blueprints]

    def attack(self, data: Dataset, size: int, host: Host) -> list[Result]:
        evaluator, attack = (
            Evaluator(data, size, host.device, own_prior=data.own_priors),
            data.attack,
        )
        blueprints, networks, betas, gains = [], [], [], []
        count = min(attack.sets.selection_rows.stop, INFORMATIVE_VALUES // data.classes)
        total = np.zeros((count, data.classes), np.float32)
        with OwnGenerator(host.device, 0):
            for model in self.candidates.values():
                blueprints.append(model.description["network"])
                networks.append(rebuild(blueprints[-1], model.arrays, self.custom_network))
                log_probs = evaluator.predict(networks[-1].to(host.device), count)
                with aside():
                    betas.append(max(attack.information(log_probs).beta, 0.0))
                    total += np.float32(betas[-1]) * (log_probs - model.arrays["log_prior"])
                    mean = torch.tensor(
                        total / len(betas) + evaluator.log_prior, dtype=torch.float32
                    )
                    gains.append(attack.information(mean.log_softmax(dim=1).numpy()).bits)
            taken = 2 + int(np.argmax(gains[1:]))
            weights, prior = torch.tensor(betas[:taken]) / taken, torch.tensor(evaluator.log_prior)
            priors = np.stack([each.arrays["log_prior"] for each in self.candidates.values()], 1)
            ensemble = EnsembleNetwork(
                networks[:taken], weights, prior, torch.tensor(priors[:, :taken])
            )
            ensemble.to(host.device)
            result = evaluator.evaluate(ensemble, ensemble_blueprint(blueprints[:taken]), size)
        return [replace(result, row={**result.row, "members": list(self.candidates)[:taken]})]
