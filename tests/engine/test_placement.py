"""Real Ray, on nodes that advertise GPUs which they do not have."""

import time
from collections import Counter
from pathlib import Path

import pytest
import ray
from ray.core.generated.autoscaler_pb2 import ClusterConfig

from study.engine.cluster import cluster_nodes
from study.engine.contract import Ending
from study.engine.resources import Limits, Node
from study.engine.startup import ray_session
from study.engine.tuner import run_work
from study.errors import InputError
from tests.cluster import loopback_cluster
from tests.engine.stand_in import Job, Work, payload

GIB = 1 << 30


@pytest.fixture(scope="module")
def connected():
    with loopback_cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", cluster.environment["RAY_AUTH_TOKEN"])
        cluster.add_node(cpus=4, gpus=2)
        with ray_session(cluster.address, 0, Limits()) as scratch:
            yield cluster, scratch


def run(connected, work, load):
    limits = Limits(deadline=time.monotonic() + 240)
    assert run_work(work, load, limits, connected[1], probe=lambda: 16 * GIB) is Ending.FINISHED


def test_a_gpu_that_torch_cannot_use_is_a_clear_error(connected):
    def broken():
        raise RuntimeError("no driver")

    with pytest.raises(
        InputError, match=r"torch cannot use it \(no driver\).*--gpus-per-training 0"
    ):
        run_work(Work([Job(0)]), payload(), Limits(), connected[1], probe=broken)


def test_large_trainings_get_a_whole_card_and_hungry_ones_get_it_on_retry(connected):
    work = Work([Job(0, memory=12 * GIB), Job(1, behaviour="hungry")])
    run(connected, work, payload())
    assert [work.rows[name]["share"] for name in (0, 1)] == [1, 1]
    (shipped,) = set(work.rows[0]["shipped"])
    assert Path(shipped, "study/sca/report/templates/page.html").exists()


def test_small_trainings_share_every_card_including_those_of_a_node_that_joins(connected, tmp_path):
    work, joined = Work([Job(name) for name in range(6)]), []

    def join_once_busy(workers):
        if not joined and any(tmp_path.iterdir()):
            joined.append(connected[0].add_node(cpus=2, gpus=1))

    work.on_tick = join_once_busy
    run(connected, work, payload(tmp_path, company=6))
    rows = work.rows.values()
    assert sorted(Counter(row["card"] for row in rows).values()) == [2, 2, 2]
    assert {(row["share"], row["device"], row["shared"]) for row in rows} == {(0.5, "cuda", True)}


def test_nodes_that_an_autoscaler_offers_are_known(connected):
    config = ClusterConfig(node_group_configs=[{"resources": {"CPU": 8, "GPU": 4}, "max_count": 2}])
    ray._private.worker.global_worker.gcs_client.report_cluster_config(config.SerializeToString())
    assert Node(8, 4, present=False) in cluster_nodes()
