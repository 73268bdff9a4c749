from tests.faults import run_without_ray, torment
from tests.scripts import small_study


def test_no_row_is_lost_or_doubled_by_faults(tmp_path):
    options = ("--models", 24)
    run_without_ray(*small_study(tmp_path, tmp_path / "unbroken", *options)[2:])
    done = torment(tmp_path, tmp_path / "unbroken", 4, options)
    assert set(done) == {"worker", "node", "driver", "journal"}
