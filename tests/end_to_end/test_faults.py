from tests.commands import invoke
from tests.faults import torment
from tests.scripts import small_study


def test_no_row_is_lost_or_doubled_by_faults(tmp_path, without_figures):
    options = ("--models", 24)
    invoke("run_study.py", *small_study(tmp_path, tmp_path / "unbroken", *options)[2:])
    # Each worker that starts costs seconds. One of two dies, and in the end the only one.
    faults = ("worker", "node", "journal", "worker")
    done = torment(tmp_path, tmp_path / "unbroken", faults, options, new_cpus=1)
    assert set(+done) == {*faults, "with a snapshot"}
