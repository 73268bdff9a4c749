"""Containers, with their memory limits and their small /dev/shm."""

import dataclasses
import shutil
import subprocess
import sys

import pytest
import ray

from study import memory
from study.engine.store import place_store
from study.engine.trainable import ship
from study.errors import InputError
from study.sca.intake.loading import check_fits_in_memory
from study.sca.simulator import Device, Simulator
from tests.engine.stand_in import payload
from tests.scripts import ROOT, run

GB = 10**9
V1, V2 = "4:memory:{}\n1:cpu:/other\n0::/\n", "0::{}\n"


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """Puts this process into control groups whose files hold these values."""

    def set_limits(memberships, files):
        (tmp_path / "cgroup").write_text(memberships)
        for name, value in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    return set_limits


def traces(nbytes):
    source = Simulator(Device.HARDWARE, 11, 1.0).source(100, 1)
    group = dataclasses.replace(source.profiling, samples=int(nbytes) // 100, read=None)
    return source.with_groups([group])


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (V2.format("/"), {"memory.max": 2 * GB}),
        (V1.format("/docker/1f"), {"memory/memory.limit_in_bytes": 2 * GB}),
        (V2.format("/job/step"), {"job/memory.max": 2 * GB, "job/step/memory.max": "max"}),
        (
            V1.format("/job"),
            {"memory/memory.limit_in_bytes": 2**63, "memory/job/memory.limit_in_bytes": 2 * GB},
        ),
    ],
    ids=["Docker v2", "Docker v1", "Slurm v2", "Slurm v1"],
)
def test_traces_must_fit_the_limit_of_a_container_or_job(limit, memberships, files):
    limit(memberships, files)
    check_fits_in_memory(traces(0.4 * GB))
    with pytest.raises(InputError, match=r"0\.60 GB, and 0\.50 GB fit into the 2\.0 GB.*--window"):
        check_fits_in_memory(traces(0.6 * GB))


def test_without_a_limit_the_machine_is_named(limit):
    limit(V2.format("/"), {"memory.max": "max", "other/memory.max": 1})
    with pytest.raises(InputError, match="fit into this machine's"):
        check_fits_in_memory(traces(1e15))


def test_images_and_all_windows_together_must_fit_too(limit, tmp_path):
    limit(V2.format("/"), {"memory.max": 2 * GB})
    with pytest.raises(InputError, match=r"--train-images.*docker run --memory"):
        place_store(GB, tmp_path)


def test_a_container_too_small_for_ray_is_refused(limit, tmp_path):
    limit(V2.format("/"), {"memory.max": GB})
    with pytest.raises(InputError, match=r"needs over 1\.5 GB, which is more than the 1\.0 GB"):
        place_store(0, tmp_path)


def test_memory_that_others_hold_does_not_count(tmp_path, monkeypatch):
    monkeypatch.setattr("ray._private.utils.estimate_available_memory", lambda: GB // 10)
    with pytest.raises(InputError, match=r"other programs leave only 0\.10 GB"):
        place_store(GB // 5, tmp_path)


def with_small_disks(disks, code):
    mounts = "".join(f"mount -t tmpfs -o size=64m none {disk} && " for disk in disks)
    mounted = ["unshare", "-rm", "sh", "-c", f'{mounts}exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs unshare to mount a small /dev/shm")
    return run([*mounted, sys.executable, "-c", code], cwd=ROOT).stdout


SHARE = """
from study.engine.resources import Limits
from study.engine.startup import ray_session
import numpy as np, ray

# Stands in for 10 GB, above which Ray refuses a store that /dev/shm cannot hold.
ray._private.ray_constants.REQUIRE_SHM_SIZE_THRESHOLD = 10**8
with ray_session(None, 2 * 10**8, Limits(workers=1)):
    blocks = [ray.put(np.ones(10**7, np.int8)) for _ in range(20)]
    print(sum(int(block.sum()) for block in ray.get(blocks)))
"""


def test_data_larger_than_dockers_dev_shm_are_shared_all_the_same():
    assert with_small_disks(["/dev/shm"], SHARE) == "200000000\n"


def test_with_no_room_on_disk_either_the_message_names_both(tmp_path):
    code = f"""
import pathlib, study.engine.store, study.errors
try:
    study.engine.store.place_store(2 * 10**8, pathlib.Path({str(tmp_path)!r}))
except study.errors.InputError as error:
    print(error)
"""
    message = with_small_disks(["/dev/shm", tmp_path], code)
    assert "have 0.07 and 0.07 GB free" in message and "--shm-size" in message


def test_a_full_store_on_a_cluster_gives_a_message(monkeypatch):
    def put(_):
        raise ray.exceptions.OutOfDiskError("full")

    monkeypatch.setattr(ray, "put", put)
    with pytest.raises(InputError, match="larger --object-store-memory"):
        ship(dataclasses.replace(payload(), modules=()))
