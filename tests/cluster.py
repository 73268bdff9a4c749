"""A Ray cluster on loopback, in a process of its own, whose head has no CPU to give."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from study.engine.startup import private_environment, private_home
from tests.scripts import CHECKOUT_KERNELS, ROOT, user_environment


class LoopbackCluster:
    def __init__(self, process, environment):
        self._process = process
        self.pid = process.pid
        self.environment = environment
        """What a client needs in order to connect."""
        self.address = self._answer()

    def add_node(self, cpus, gpus=0):
        """The GPUs are only advertised."""
        return self._ask({"num_cpus": cpus, "num_gpus": gpus})

    def kill_node(self, node):
        self._ask(node)

    def _ask(self, message):
        print(json.dumps(message), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        return json.loads(self._process.stdout.readline())


@contextmanager
def loopback_cluster():
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder:
        Path(folder, "ray").mkdir()
        environment = user_environment() | private_environment() | private_home(Path(folder))
        environment["RAY_TMPDIR"] = folder
        # Started elsewhere than the checkout, so that workers have only the code that is shipped.
        code = (
            f"import sys; sys.path.append({str(ROOT)!r}); from tests.cluster import serve; serve()"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=folder,
            env=environment | CHECKOUT_KERNELS,
            text=True,
            **pipes,
        ) as process:
            yield LoopbackCluster(process, environment)


def serve():
    """Adds and kills nodes as told on standard input, until that closes."""
    from ray.cluster_utils import Cluster

    def settings(name):
        return {
            "temp_dir": f"{Path.cwd()}/{name}",
            "dashboard_agent_listen_port": 0,
            "object_store_memory": 1 << 29,
        }

    head = {"num_cpus": 0, "include_dashboard": False}
    cluster, nodes = Cluster(initialize_head=True, head_node_args=head | settings("ray")), []
    try:
        print(json.dumps(cluster.address), flush=True)
        for message in map(json.loads, sys.stdin):
            if isinstance(message, dict):
                nodes.append(cluster.add_node(**message, **settings(len(nodes))))
            else:
                cluster.remove_node(nodes[message], allow_graceful=False)
            print(len(nodes) - 1, flush=True)
    finally:
        cluster.shutdown()
