"""Networks as plain data, from which they can be built again without running a stored file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from study.sca.networks.configuration import Configuration
from study.sca.networks.families import CUSTOM
from study.sca.networks.second_order import ProductNetwork, SharePair, SharePairs
from study.training.regularizers import REGULARIZERS, Regularizer
from study.training.weights import with_weights

Blueprint = Mapping[str, Any]
CustomNetwork = Callable[..., nn.Module] | None

LINEAR: Blueprint = {"kind": "linear"}
PRODUCT: Blueprint = {"kind": "product"}


class EnsembleNetwork(nn.Module):
    """A weighted sum of its members' log-likelihoods. They share one scaler.

    `member_priors` is shaped (classes, members). In older saved models all have `log_prior`.
    """

    weights: Tensor
    log_prior: Tensor
    member_priors: Tensor | None

    def __init__(
        self,
        members: Sequence[nn.Module],
        weights: Tensor,
        log_prior: Tensor,
        member_priors: Tensor | None,
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.register_buffer("weights", weights)
        self.register_buffer("log_prior", log_prior)
        self.register_buffer("member_priors", member_priors)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = torch.stack([member(inputs.clone()) for member in self.members], dim=2)
        priors = self.log_prior[:, None] if self.member_priors is None else self.member_priors
        return (outputs.log_softmax(dim=1) - priors) @ self.weights + self.log_prior


def trained_blueprint(configuration: Configuration) -> Blueprint:
    regularizer, names = configuration.regularizer, {v: k for k, v in REGULARIZERS.items()}
    remedy = {"regularizer": names.get(type(regularizer)), "strength": regularizer.strength}
    return {"kind": "trained", "hyperparameters": dict(configuration.hyperparameters), **remedy}


def ensemble_blueprint(members: Sequence[Blueprint]) -> Blueprint:
    return {"kind": "ensemble", "members": list(members), "member_priors": True}


def shares_blueprint(overlaps: Sequence[bool]) -> Blueprint:
    """`overlaps` has a value for each `SharePair`."""
    return {"kind": "shares", "overlaps": list(overlaps)}


def configuration_of(blueprint: Blueprint, custom: CustomNetwork) -> Configuration:
    """The inverse of `trained_blueprint`."""
    kind = REGULARIZERS[blueprint["regularizer"]] if blueprint["regularizer"] else Regularizer
    own = custom if needs_custom_network(blueprint) else None
    return Configuration(blueprint["hyperparameters"], kind(blueprint["strength"]), own)


def needs_custom_network(blueprint: Blueprint) -> bool:
    is_custom = blueprint.get("hyperparameters", {}).get("network") == CUSTOM
    return is_custom or any(map(needs_custom_network, blueprint.get("members", ())))


def rebuild(blueprint: Blueprint, arrays: Mapping[str, Any], custom: CustomNetwork) -> nn.Module:
    shape = len(arrays["scaler.mean"]), len(arrays["log_prior"])
    return with_weights(lambda: _build(blueprint, *shape, custom), arrays)


def _build(blueprint: Blueprint, samples: int, classes: int, custom: CustomNetwork) -> nn.Module:
    if blueprint["kind"] == "linear":
        return nn.Linear(samples, classes)
    if blueprint["kind"] == "product":
        return ProductNetwork(samples, classes)
    if blueprint["kind"] == "shares":
        pairs = [SharePair(samples, classes, each) for each in blueprint["overlaps"]]
        return SharePairs(pairs, torch.zeros(classes))
    if blueprint["kind"] == "ensemble":
        members = [_build(member, samples, classes, custom) for member in blueprint["members"]]
        priors = torch.zeros(classes, len(members)) if "member_priors" in blueprint else None
        return EnsembleNetwork(members, torch.zeros(len(members)), torch.zeros(classes), priors)
    return configuration_of(blueprint, custom).build(samples, classes)
