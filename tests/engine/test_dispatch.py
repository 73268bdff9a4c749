"""The dispatcher, with workers that the tests play."""

import random
from collections import Counter
from itertools import count

import pytest

from study.engine import dispatch, placement
from study.engine.contract import Ending, Halt
from study.engine.dispatch import Dispatcher
from study.engine.faults import FIRST_TRAININGS, MOST_DEATHS
from study.engine.messages import Broken, Crashed, Finished, Ready, Returned, Saved, Unusable
from study.engine.resources import Limits, Node, Sizing
from study.errors import InputError
from study.records.rows import Result
from tests.engine.stand_in import GIB, Job, Work, card


class Bench:
    def __init__(self, jobs, *nodes, **limits):
        self.work, self._names = Work(jobs), count()
        self.dispatcher = Dispatcher(self.work, Sizing.of(nodes, Limits(**limits)))
        self.reserved, self.starting, self.held = {}, [], {}

    def ask(self):
        while reserved := self.dispatcher.add_worker(name := next(self._names)):
            self.reserved[name] = reserved
            self.starting.append(name)
        return self.starting

    def tell(self, name, message):
        self.dispatcher.on_message(name, message)
        for worker, assignment in self.dispatcher.assignments():
            assert assignment.job.name not in self.held
            self.held[assignment.job.name] = worker, assignment

    def start(self, message=None):
        name = self.ask().pop(0)
        self.tell(name, message or Ready(card() if self.reserved[name].gpus else None))
        return name

    def start_all(self):
        while self.ask():
            self.start()
        return self

    def end(self, job, **crash):
        name, own = self.held.pop(job)
        done = Finished(own.id, [], [Result({"job": job, "worker": name})])
        self.tell(name, Crashed(own.id, "it crashed", **crash) if crash else done)

    def kill(self, name):
        self.held = {job: own for job, own in self.held.items() if own[0] != name}
        self.dispatcher.on_death(name, "killed")

    def loads(self):
        return sorted(Counter(name for name, _ in self.held.values()).values())

    def neighbours(self, job):
        return {other for other, own in self.held.items() if own[0] == self.held[job][0]} - {job}

    def ending(self):
        try:
            return self.dispatcher.tick()
        except Halt as halt:
            return halt.ending


def jobs(number, **changes):
    """The longest first, as a study's queue gives them."""
    return [Job(name, cost=1000 - name, **changes) for name in range(number)]


def test_ten_trainings_use_all_of_eight_cards_and_the_shortest_share():
    bench = Bench(jobs(10), Node(64, 8)).start_all()
    assert bench.loads() == [1] * 6 + [2] * 2
    assert (bench.neighbours(7), bench.neighbours(6)) == ({8}, {9})


def test_a_card_that_others_hold_is_not_awaited_for_long(monkeypatch):
    bench = Bench(jobs(4), Node(16, 2))
    name = bench.start()
    assert bench.loads() == [1]
    monkeypatch.setattr(placement, "PATIENCE_SECONDS", -1)
    bench.end(0)
    assert bench.loads() == [3] and bench.held[3][0] == name


def test_trainings_move_from_a_shared_card_to_those_that_join_later(monkeypatch):
    bench = Bench(jobs(5), Node(8, 1)).start_all()
    assert bench.loads() == [5] and not list(bench.dispatcher.recalls())
    bench.dispatcher.resize(Sizing.of([Node(8, 1), Node(16, 2)], Limits()))
    joined = bench.start(), bench.start()
    recalls = list(bench.dispatcher.recalls())
    assert recalls == [(0, 0), (0, 1)] and not list(bench.dispatcher.recalls())
    monkeypatch.setattr(placement, "PATIENCE_SECONDS", -1)
    assert all(map(bench.dispatcher.keeps_worker, joined))
    for name, job in recalls:
        del bench.held[job]
        bench.tell(name, Saved(job, "its state"))
        bench.tell(name, Returned(job))
    assert bench.loads() == [1, 1, 3] and bench.held[1][1].snapshot == "its state"
    assert not list(bench.dispatcher.recalls())


@pytest.mark.parametrize(
    ("limits", "loads"),
    [
        ({}, [16, 16]),
        ({"gpus_per_training": 0.25}, [4, 4]),
        ({"gpus_per_training": 1}, [1, 1]),
        ({"workers": 5}, [2, 3]),
        ({"workers": 2, "gpus_per_training": 0.25}, [2]),
        ({"gpus_per_training": 0}, [1] * 16),
    ],
)
def test_workers_are_kept_full_within_the_users_limits(limits, loads):
    bench = Bench(jobs(100), Node(16, 2), **limits).start_all()
    assert bench.loads() == loads
    bench.end(0)
    assert bench.loads() == loads and bench.ending() is None
    assert bench.work.at_a_time == sum(loads)


def test_a_large_training_gets_its_room_while_the_other_cards_stay_full():
    sizes = [3] * 8 + [14] + [3] * 20
    bench = Bench([Job(n, memory=size * GIB) for n, size in enumerate(sizes)], Node(16, 2))
    assert bench.start_all().loads() == [4, 4]
    first, second = ([job, *bench.neighbours(job)] for job in (0, 4))
    bench.end(first.pop())
    for job in second:
        bench.end(job)
        assert bench.loads()[1] == 4 and 8 not in bench.held
    for job in first:
        bench.end(job)
    assert bench.neighbours(8) == set()


def test_a_training_too_large_for_a_small_card_waits_for_a_large_one():
    bench = Bench([Job(0), Job(1, memory=30 * GIB), Job(2)], Node(16, 2))
    large, small = bench.start(Ready(card(40 * GIB))), bench.start(Ready(card(8 * GIB)))
    assert (bench.held[1][0], bench.held[2][0]) == (large, small)


def test_small_cards_go_on_while_large_trainings_queue_for_a_large_one():
    queue = [Job(name, memory=(30 if name < 4 else 1) * GIB) for name in range(7)]
    bench = Bench(queue, Node(16, 2))
    bench.start(Ready(card(40 * GIB))), bench.start(Ready(card(8 * GIB)))
    assert sorted(bench.held) == [0, 4, 5, 6]


@pytest.mark.parametrize(("cpus", "is_on_card"), [(8, False), (1, True)])
def test_classical_attacks_take_spare_cores_if_there_are_any(cpus, is_on_card):
    queue = [Job(name, is_for_cpu=name < 2) for name in range(5)]
    bench = Bench(queue, Node(cpus, 1)).start_all()
    on_card = [bool(bench.reserved[bench.held[name][0]].gpus) for name in range(5)]
    assert on_card == [is_on_card] * 2 + [True] * 3


def test_a_bad_card_is_told_of_kept_from_others_and_gets_no_job():
    bench = Bench(jobs(2), Node(32, 4))
    bad = bench.start(Unusable("GPU 0 on old", "no kernel image"))
    bench.start_all()
    assert bench.loads() == [1, 1] and bad not in {name for name, _ in bench.held.values()}
    assert bench.work.notices[0].startswith("GPU 0 on old is left out")
    assert bench.dispatcher.keeps_worker(bad)
    assert bench.ending() is None and bench.work.at_a_time == 48


def test_a_study_with_none_but_bad_cards_is_refused():
    bench = Bench(jobs(1), Node(16, 2))
    bench.start(Unusable("GPU 0 on old", "no kernel image"))
    with pytest.raises(InputError, match=r"GPU 1 on old: no kernel image.*--gpus-per-training 0"):
        bench.start(Unusable("GPU 1 on old", "no kernel image"))


def test_when_its_nodes_are_lost_it_says_so_once_and_keeps_asking_for_gpus():
    bench, told = Bench(jobs(1), Node(4, 1)), []
    for nodes in ([Node(0)], [Node(0)], [Node(4, 1)], [Node(8)]):
        bench.dispatcher.resize(Sizing.of(nodes, Limits()))
        told.append(sum("lost every node" in each for each in bench.work.notices))
    assert told == [1, 1, 1, 2] and bench.reserved[bench.ask()[0]].gpus == 1


def test_after_a_replay_has_ruined_a_worker_the_next_does_without():
    bench = Bench(jobs(1), Node(4, 1))
    bench.start(Broken("illegal memory access"))
    assert not bench.dispatcher.tries_replay and bench.start_all().loads() == [1]


def test_workers_that_die_as_they_start_end_the_study_but_one_dead_node_does_not():
    bench = Bench(jobs(20), Node(20))
    for _ in range(MOST_DEATHS - 1):
        names, bench.starting = bench.ask(), []
        for name in names:
            bench.kill(name)
    with pytest.raises(InputError, match="Workers die as they start"):
        bench.kill(bench.ask()[0])


def run_off(bench, fail):
    """Job 0 meets `fail` whenever it runs. Returns its CPUs and neighbours each time."""
    seen = []
    while not bench.work.finished:
        bench.start_all()
        if 0 in bench.held:
            seen.append((bench.reserved[bench.held[0][0]].cpus, len(bench.neighbours(0))))
            fail(bench)
        else:
            bench.end(next(iter(bench.held)))
    assert list(bench.work.errors) == [0]
    return seen


FAILURES = {
    "death": lambda bench: bench.kill(bench.held[0][0]),
    "memory": lambda bench: bench.end(0, out_of_memory=True),
    "bug": lambda bench: bench.end(0, kind="ValueError"),
}


@pytest.mark.parametrize(
    ("failure", "cpus"), [("death", [1, 1, 2, 4, 4]), ("memory", [1, 2, 4]), ("bug", [1])]
)
def test_on_cpus_retries_get_more_room_and_end_in_a_failed_row(failure, cpus):
    assert [each for each, _ in run_off(Bench(jobs(1), Node(4)), FAILURES[failure])] == cpus


@pytest.mark.parametrize(("failure", "tries"), [("death", MOST_DEATHS), ("memory", 3), ("bug", 1)])
def test_on_a_card_one_bad_training_costs_the_others_no_row(failure, tries):
    bench = Bench(jobs(40), Node(8, 1))
    neighbours = [each for _, each in run_off(bench, FAILURES[failure])]
    assert len(neighbours) == tries and neighbours[0] == 15 and (tries == 1 or not neighbours[-1])
    assert sorted(bench.work.rows) == list(range(1, 40))


def test_a_training_that_gets_on_between_deaths_goes_on_from_its_snapshot_for_ever():
    bench = Bench(jobs(1), Node(4))
    for epoch in range(2 * MOST_DEATHS):
        name, assignment = bench.start_all().held[0]
        assert assignment.snapshot == (f"epoch {epoch - 1}" if epoch else None)
        bench.tell(name, Saved(assignment.id, f"epoch {epoch}"))
        bench.kill(name)
    assert not bench.work.errors and {each.cpus for each in bench.reserved.values()} == {1}


@pytest.mark.parametrize(
    ("failing", "crash", "failed_before", "ending"),
    [
        (range(FIRST_TRAININGS), lambda job: {"kind": "same"}, (), Ending.FAILING),
        (range(1, 16), lambda job: {"kind": "same"}, (), None),
        (range(16), lambda job: {"kind": f"kind {job % 2}"}, (), None),
        (range(16), lambda job: {"kind": "same"}, range(12), None),
    ],
    ids=["alike", "the first is still at work", "unlike", "they are retries"],
)
def test_a_study_stops_if_its_first_trainings_fail_alike(failing, crash, failed_before, ending):
    bench = Bench(jobs(100), Node(8, 1))
    bench.work.failed_before = set(failed_before)
    bench.start_all()
    for job in failing:
        assert bench.ending() is None
        bench.end(job, **crash(job))
    assert bench.ending() is ending


def test_an_idle_worker_makes_way_for_a_larger_one_and_ends_in_any_case(monkeypatch):
    bench = Bench(jobs(2), Node(2)).start_all()
    first, second = bench.held[0][0], bench.held[1][0]
    bench.end(0)
    assert bench.dispatcher.keeps_worker(first)
    bench.end(1, out_of_memory=True)
    assert bench.reserved[bench.ask()[0]].cpus == 2
    assert not bench.dispatcher.keeps_worker(first) and not bench.dispatcher.keeps_worker(second)
    large = bench.start()
    monkeypatch.setattr(placement, "PATIENCE_SECONDS", -1)
    assert bench.dispatcher.keeps_worker(large)
    bench.end(1)
    assert not bench.dispatcher.keeps_worker(large)


def test_a_retry_does_not_wait_for_ever_for_cores_that_others_hold(monkeypatch):
    bench = Bench(jobs(1), Node(2)).start_all()
    small = bench.held[0][0]
    bench.end(0, out_of_memory=True)
    assert bench.reserved[bench.ask().pop()].cpus == 2 and not bench.dispatcher.keeps_worker(small)
    assert bench.ending() is None and not bench.ask() and not bench.work.notices
    for module in (dispatch, placement):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", -1)
    assert bench.ending() is None
    assert "Ray has yet to start a worker with 2 CPU" in bench.work.notices[0]
    assert bench.reserved[bench.start_all().held[0][0]].cpus == 1


@pytest.mark.parametrize("seed", range(40))
def test_whatever_happens_each_job_ends_once_and_no_card_is_overfilled(seed):
    rng = random.Random(seed)
    queue = [
        Job(n, rng.random(), rng.choice([0, 1, 9, 30]) * GIB, rng.random() < 0.2) for n in range(60)
    ]
    nodes = [Node(rng.choice([1, 4, 16]), rng.choice([0, 1, 3])) for _ in range(2)]
    bench = Bench(queue, *nodes, workers=rng.choice([None, 1, 5]))
    while not bench.work.finished:
        assert bench.ask() or bench.held, "stuck"
        if bench.starting and (not bench.held or rng.random() < 0.3):
            bench.start()
        elif (luck := rng.random()) < 0.05:
            bench.kill(rng.choice(list(bench.held.values()))[0])
            bench.tell(None, None)
        else:
            bench.end(
                rng.choice(list(bench.held)), **({"out_of_memory": True} if luck < 0.2 else {})
            )
        for job in bench.held:
            sizes = [queue[each].memory for each in (job, *bench.neighbours(job))]
            assert len(sizes) == 1 or sum(sizes) <= card().memory
    assert sorted([*bench.work.rows, *bench.work.errors]) == list(range(60))
    assert all(row["job"] == name for name, row in bench.work.rows.items())
