"""What the connected cluster has to offer."""

import ray

from study.engine.resources import Node


def cluster_nodes() -> list[Node]:
    present = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(each.get("CPU", 0), each.get("GPU", 0)) for each in present] + _autoscaled_nodes()


def _autoscaled_nodes() -> list[Node]:
    # Ray has no public call for this. Its own Data library reads the same record.
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [
        Node(group.resources.get("CPU", 0), group.resources.get("GPU", 0), present=False)
        for group in groups
        if group.max_count
    ]
