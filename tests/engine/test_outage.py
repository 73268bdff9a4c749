"""A study whose nodes are all lost for a while."""

from study.engine import tuner
from study.engine.dispatch import Dispatcher
from study.engine.resources import Limits, Node, Sizing
from tests.engine.stand_in import Job, Work


def test_it_says_so_once_and_keeps_asking_for_gpus(monkeypatch, capsys):
    monkeypatch.setattr(tuner, "_RESIZE_SECONDS", -1)
    work, sizing = Work([Job(0)]), Sizing.of([Node(4, 1)], Limits(), None, 0)
    dispatcher, measured = Dispatcher(work, sizing, Limits()), iter([None, None, sizing, None])
    driver = tuner._Driver(work, dispatcher, lambda: next(measured))
    notices = []
    for step in range(4):
        driver.on_step_end(step, [])
        notices.append(capsys.readouterr().err.count("lost every node that can train"))
    assert notices == [1, 0, 0, 1]
    assert dispatcher.open_trial("first")[1].gpus == 1
