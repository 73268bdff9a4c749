from tests.commands import invoke
from tests.faults import torment
from tests.scripts import small_study


def test_no_row_is_lost_or_doubled_by_faults(tmp_path):
    options = ("--models", 24)
    invoke("run_study.py", *small_study(tmp_path, tmp_path / "unbroken", *options)[2:])
    done = torment(tmp_path, tmp_path / "unbroken", 4, options)
    assert set(+done) == {"worker", "node", "driver", "journal", "with a snapshot"}
