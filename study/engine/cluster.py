"""What the connected cluster has to offer."""

from collections.abc import Callable

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study.engine.resources import Node
from study.errors import InputError
from study.training.devices import smallest_gpu_memory

GpuProbe = Callable[[], int]
"""Runs on a node, and returns its smallest card's bytes or raises."""


def cluster_nodes() -> list[Node]:
    present = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(each.get("CPU", 0), each.get("GPU", 0)) for each in present] + _autoscaled_nodes()


def probe_gpus(probe: GpuProbe = smallest_gpu_memory) -> int | None:
    """The memory of the smallest card on any node; None if there is no card."""
    # Asks for no resources, so that it answers while other jobs hold the cards.
    see_every_card = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
    task = ray.remote(num_cpus=0, max_calls=1, runtime_env=see_every_card)(lambda: probe())
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    answers = [task.options(scheduling_strategy=place).remote() for place in places]
    memories = []
    for node, answer in zip(nodes, answers, strict=True):
        try:
            memories.append(ray.get(answer))
        except ray.exceptions.RayTaskError as error:
            raise InputError(unusable_gpu(node["NodeManagerHostname"], error.cause)) from error
    return min(memories, default=None)


def unusable_gpu(host: str, cause: BaseException) -> str:
    return (
        f"Ray sees a GPU on {host}, and torch cannot use it ({cause}). Install a CUDA build of "
        "torch and a matching driver there, or train on CPUs with --gpus-per-training 0."
    )


def _autoscaled_nodes() -> list[Node]:
    # Ray has no public call for this. Its own Data library reads the same record.
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [
        Node(group.resources.get("CPU", 0), group.resources.get("GPU", 0), present=False)
        for group in groups
        if group.max_count
    ]
