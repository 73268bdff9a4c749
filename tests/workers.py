"""A worker in this process, whose jobs are functions of their host. It runs on a bare GPU host."""

from functools import partial

from study.engine.contract import Payload
from study.engine.messages import Ready
from study.engine.worker import Worker
from study.training.devices import reproducible
from study.training.turns import TrainingThreads


def ready_worker(proof, **settings):
    """The worker, and the list that gets its further messages. `settings` are the payload's."""
    messages, payload = [], Payload({}, 0, lambda _: lambda job, host: job(host), **settings)
    worker = Worker(payload, messages.append)
    worker.start(proof)
    first = messages.pop()
    assert isinstance(first, Ready), first
    return worker, messages


def carry_out_together(proof, *assignments, **settings):
    """All at once, in one worker. Returns its messages."""
    worker, messages = ready_worker(proof, **settings)
    threads = TrainingThreads(worker.device, len(assignments))
    with reproducible():
        for future in [threads.submit(partial(worker.carry_out, each)) for each in assignments]:
            future.result(timeout=300)
    threads.close()
    return messages
