"""An ensemble of trained networks, chosen on the selection sets."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from study.records.rows import Result
from study.sca.methods.dataset import Dataset
from study.sca.methods.evaluator import Evaluator
from study.sca.metrics.evaluation import INFORMATIVE_VALUES
from study.sca.networks.blueprints import Blueprint, Ensemble, ensemble_blueprint


def attack_with_ensemble(
    data: Dataset,
    size: int,
    candidates: Mapping[str, tuple[Blueprint, nn.Module]],
    device: torch.device,
) -> Result:
    """Takes the first two or more of `candidates`: as many as give the most information.

    Each is calibrated first, or the most overconfident would outvote the others.
    """
    evaluator, attack = Evaluator(data, size, device), data.attack
    betas, gains = [], []
    count = min(attack.sets.selection_rows.stop, INFORMATIVE_VALUES // data.classes)
    total = np.zeros((count, data.classes), np.float32)
    for _, network in candidates.values():
        log_probs = evaluator.predict(network.to(device), len(total))
        betas.append(max(attack.information(log_probs).beta, 0.0))
        total += np.float32(betas[-1]) * (log_probs - evaluator.log_prior)
        mean = (total / len(betas) + evaluator.log_prior).astype(np.float32)
        gains.append(attack.information(mean).bits)
    names = list(candidates)[: 2 + int(np.argmax(gains[1:]))]
    blueprints, networks = zip(*(candidates[name] for name in names), strict=True)
    weights = torch.tensor(betas[: len(names)]) / len(names)
    ensemble = Ensemble(networks, weights, torch.tensor(evaluator.log_prior)).to(device)
    result = evaluator.evaluate(ensemble, ensemble_blueprint(blueprints), size)
    return replace(result, row={**result.row, "members": names})
