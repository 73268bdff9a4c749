"""Real Ray, on nodes that advertise GPUs which they do not have."""

import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import ray
from ray._private.authentication_test_utils import reset_auth_token_state
from ray.core.generated.autoscaler_pb2 import ClusterConfig

from study.engine import tuner
from study.engine.cluster import cluster_nodes
from study.engine.contract import Ending
from study.engine.resources import Limits, Node
from study.engine.startup import ray_session
from study.errors import InputError
from study.runner.execution import execute
from study.runner.progress import Observer
from study.studies import make_request, plan_study
from study.training.devices import CPU
from study.training.proof import Card
from tests.cluster import loopback_cluster
from tests.engine.stand_in import Job, Work, payload
from tests.scripts import assert_same_rows
from tests.studies import tiny_space, tiny_study


@pytest.fixture(scope="module")
def connected():
    with loopback_cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", cluster.environment["RAY_AUTH_TOKEN"])
        reset_auth_token_state()  # this process may have had a Ray before
        cluster.add_node(cpus=3, gpus=2)
        with ray_session(cluster.address, 0, Limits()) as scratch:
            yield cluster, scratch


def stand_in_cards(bad=None):
    """The proof of a CPU. `bad` numbers a card of each node that cannot train."""

    def prove(with_replay):
        if int(ray.get_gpu_ids()[0]) == bad:
            raise RuntimeError("no kernel image is available")
        return Card("stand-in", 1 << 34, "it is a CPU", CPU)

    return prove


def run(connected, work, load, prove, **limits):
    limits = Limits(deadline=time.monotonic() + 240, **limits)
    assert tuner.run_work(work, load, limits, connected[1], prove) is Ending.FINISHED


def test_a_study_is_refused_if_torch_can_use_none_of_its_cards(connected):
    with pytest.raises(
        InputError, match=r"GPU \d on .* finds no CUDA device.*--gpus-per-training 0"
    ):
        tuner.run_work(Work([Job(0), Job(1)]), payload(), Limits(), connected[1])


def test_a_study_on_a_good_and_a_bad_card_gives_the_rows_of_one_run_alone(
    connected, tmp_path, monkeypatch
):
    options = {"models": 6, "sizes": (300, 600), "attack_sets": 2, "attack_traces": 100}
    options |= {"epochs": 3, "remedies": "dropout", "snapshot_minutes": 0, "first_look": "off"}
    alone, _ = tiny_study(tmp_path, "hd", **options)
    monkeypatch.setattr(tuner, "run_work", partial(tuner.run_work, prove=stand_in_cards(bad=0)))
    monkeypatch.setattr("study.sca.study.build_report", lambda _: None)
    request = make_request(space=tiny_space(tmp_path, "hd"), out=tmp_path / "shared", **options)
    with pytest.warns(UserWarning) as notices:
        assert execute(request, plan_study, Observer()).ending is Ending.FINISHED
    told = [str(each.message) for each in notices]
    assert sum(bool(re.match(r"GPU 0 on .* is left out.*no kernel", each)) for each in told) == 1
    assert_same_rows(alone.folder, request.out)


def test_a_dry_run_times_the_clusters_workers(connected, tmp_path, monkeypatch):
    monkeypatch.setattr("study.sca.planning.estimate.Training", None)  # not here, that is
    options = {"models": 2, "sizes": 300, "attack_sets": 2, "gpus_per_training": 0, "workers": 1}
    request = make_request(
        space=tiny_space(tmp_path), out=tmp_path / "run", dry_run=True, **options
    )
    message = execute(request, plan_study, Observer()).message
    assert re.match(r"About \d+ (s|min) on the whole cluster with 1 at a time", message)
    assert not request.out.exists()


def test_each_card_is_used_before_one_is_shared_and_one_that_joins_takes_over(connected, tmp_path):
    """A spare core is used too."""
    work, joined = Work([Job(name, is_for_cpu=name == 0) for name in range(4)]), []

    def join_once_busy(workers):
        if not joined and len(work.snapshots) == 4:
            joined.append(connected[0].add_node(cpus=2, gpus=1))

    work.on_tick = join_once_busy
    run(connected, work, replace(payload(tmp_path, places=4), snapshot_seconds=1), stand_in_cards())
    on_core, *on_cards = (work.rows[name]["places"] for name in range(4))
    first = [places[0] for places in on_cards]
    assert [place.endswith("-core") for place in (*on_core, *first)] == [True, False, False, False]
    assert first[0] != first[1] and first[2] in first[:2]
    assert sorted(map(len, on_cards)) == [1, 1, 2] and len({each[-1] for each in on_cards}) == 3
    assert all(row["shared"] for row in work.rows.values())
    assert len(work.notices) == 1 and "The stand-in takes plain steps" in work.notices[0]
    (shipped,) = set(work.rows[0]["shipped"])
    assert Path(shipped, "study/sca/report/templates/page.html").exists()


def test_nodes_that_an_autoscaler_offers_are_known(connected):
    config = ClusterConfig(node_group_configs=[{"resources": {"CPU": 8, "GPU": 4}, "max_count": 2}])
    ray._private.worker.global_worker.gcs_client.report_cluster_config(config.SerializeToString())
    assert Node(8, 4, present=False) in cluster_nodes()
