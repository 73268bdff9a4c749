import pytest

from study.engine.dispatch import MOST_DEATHS, Dispatcher
from study.engine.messages import Crashed, Finished
from study.engine.resources import Limits, Node, Reservation, Sizing, check_feasible
from study.errors import InputError
from study.records.rows import Result
from tests.engine.stand_in import Job, Work

GIB = 1 << 30
HEAD = Node(2)


@pytest.mark.parametrize(
    ("nodes", "limits", "first", "workers"),
    [
        ([Node(0), Node(8)], Limits(), Reservation(1), 8),
        ([Node(8)], Limits(workers=3), Reservation(1), 3),
        ([HEAD, Node(32, 4), Node(16, 2)], Limits(), Reservation(1, 0.25), 24),
        ([HEAD, Node(8, 4)], Limits(), Reservation(1, 0.5), 8),
        ([HEAD, Node(4, 8)], Limits(), Reservation(0.5, 1), 8),
        ([HEAD, Node(32, 4)], Limits(gpus_per_training=0.125), Reservation(1, 0.125), 32),
        ([HEAD, Node(32, 4)], Limits(gpus_per_training=0), Reservation(1), 34),
        ([HEAD, Node(32, 4, present=False)], Limits(), Reservation(1, 0.25), 1),
    ],
)
def test_reservations_come_from_the_cluster(nodes, limits, first, workers):
    sizing = Sizing.of(nodes, limits, 40 * GIB, 0)
    assert (sizing.tiers[0], sizing.workers) == (first, workers)
    assert len(sizing.tiers) <= 3
    check_feasible(nodes, first)


def test_a_share_of_a_card_holds_the_training_and_its_data():
    sizing = Sizing.of([Node(16, 2)], Limits(), 16 * GIB, 2 * GIB)
    assert [sizing.reserve(gib * GIB).gpus for gib in (0, 2, 6, 100)] == [0.25, 0.5, 1, 1]


def test_an_impossible_reservation_is_refused():
    with pytest.raises(InputError, match="no node can give that"):
        check_feasible([Node(4), Node(4)], Reservation(6))


def dispatcher(jobs):
    work = Work(jobs)
    return work, Dispatcher(work, Sizing.of([Node(4)], Limits(), None, 0), Limits())


def test_short_trainings_share_a_trial_and_a_death_costs_only_the_unfinished():
    work, dispatch = dispatcher([Job(name, cost=0.3) for name in range(40)])
    assert [job.name for job in dispatch.open_trial("a")[0].values()] == [0, 1, 2]
    dispatch.on_message("a", Finished(0, [], [Result({})]))
    dispatch.on_death("a", "killed")
    later = [
        job.name
        for trial in range(40)
        for job in (dispatch.open_trial(str(trial)) or [{}])[0].values()
    ]
    assert sorted(later) == list(range(1, 40)) and list(work.rows) == [0] and not work.errors


@pytest.mark.parametrize(
    ("fail", "tiers"),
    [
        (lambda dispatch: dispatch.on_death("a", "killed"), [1, 1, 2, 4, 4][:MOST_DEATHS]),
        (lambda dispatch: dispatch.on_message("a", Crashed(0, "no memory", True)), [1, 2, 4]),
        (lambda dispatch: dispatch.on_message("a", Crashed(0, "a bug", False)), [1]),
    ],
)
def test_retries_get_more_room_and_end_in_a_failed_row(fail, tiers):
    work, dispatch = dispatcher([Job(0)])
    seen = []
    while opened := dispatch.open_trial("a"):
        seen.append(opened[1].cpus)
        fail(dispatch)
    assert seen == tiers and list(work.errors) == [0]


def test_a_message_reaches_the_job_that_it_names_in_any_order():
    work, dispatch = dispatcher([Job(name, cost=0.3) for name in range(40)])
    jobs, _ = dispatch.open_trial("a")
    for id_ in reversed(jobs):
        dispatch.on_message("a", Finished(id_, [], [Result({"of": jobs[id_].name})]))
    assert work.rows == {name: {"of": name} for name in (0, 1, 2)}
