import pytest

from study.engine.resources import Limits, Node, Reservation, Sizing
from study.errors import InputError

HEAD = Node(2)


@pytest.mark.parametrize(
    ("nodes", "limits", "trainer", "at_a_time", "cores"),
    [
        ([Node(0), Node(8)], Limits(), Reservation(1), 8, 8),
        ([Node(8)], Limits(workers=3), Reservation(1), 3, 8),
        ([HEAD, Node(32, 4)], Limits(gpus_per_training=0), Reservation(1), 34, 34),
        ([HEAD, Node(32, 4), Node(16, 2)], Limits(), Reservation(1, 1, 16), 96, 26),
        ([Node(8, 4)], Limits(), Reservation(1, 1, 16), 64, 1),
        ([Node(4, 8)], Limits(), Reservation(0.37, 1, 16), 128, 1),
        ([Node(1, 1)], Limits(), Reservation(0.5, 1, 16), 16, 0),
        ([Node(32, 4)], Limits(gpus_per_training=1), Reservation(1, 1, 1), 4, 16),
        ([Node(32, 4)], Limits(gpus_per_training=0.3), Reservation(1, 1, 3), 12, 16),
        ([Node(32, 4)], Limits(gpus_per_training=0.001), Reservation(1, 1, 32), 128, 16),
        ([Node(32, 4)], Limits(cpus_per_training=2), Reservation(8, 1, 4), 16, 0),
        ([Node(32, 4)], Limits(workers=3), Reservation(1, 1, 3), 3, 16),
        ([Node(8, 1)], Limits(workers=2, gpus_per_training=0.25), Reservation(1, 0.5, 2), 2, 1),
        ([HEAD, Node(32, 4, present=False)], Limits(), Reservation(1, 1, 16), 1, 2),
    ],
)
def test_reservations_come_from_the_cluster(nodes, limits, trainer, at_a_time, cores):
    sizing = Sizing.of(nodes, limits)
    assert (sizing.trainer, sizing.at_a_time()) == (trainer, at_a_time)
    assert sizing.slots(sizing.cores[0]) == cores
    sizing.check_feasible()


@pytest.mark.parametrize("limits", [Limits(cpus_per_training=6), Limits(gpus_per_training=0.5)])
def test_an_impossible_reservation_is_refused(limits):
    with pytest.raises(InputError, match="no node can give that"):
        Sizing.of([Node(4), Node(4)], limits).check_feasible()
