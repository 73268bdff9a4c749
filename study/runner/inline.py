"""Works a study off in this process, one job at a time, without Ray."""

import platform

from study.engine.contract import Ending, Halt, J, Payload, Work, halting, until_halted
from study.engine.dispatch import Dispatcher
from study.engine.messages import Broken, Message
from study.engine.resources import Limits, Node, Reservation, Sizing
from study.engine.worker import Worker
from study.errors import InputError
from study.runner import machine
from study.training.devices import reproducible
from study.training.proof import prove_card
from study.training.turns import on_stream

_NAME = "inline"


def run_inline(work: Work[J], payload: Payload[J], limits: Limits) -> Ending:
    card = Reservation(1, 1) if machine.uses_gpu(limits) else None
    sizing = Sizing([Node(1, 1)], [Reservation(1)], card)
    dispatcher = Dispatcher(work, sizing, limits.deadline)

    def send(message: Message) -> None:
        with halting():
            if isinstance(message, Broken):
                raise InputError(
                    f"This process can no longer use the GPU ({message.error}). Repeat the command"
                    " without --inline, so that a new worker can take over."
                )
            dispatcher.on_message(_NAME, message)
            dispatcher.tick()

    def work_off() -> None:
        dispatcher.tick()
        dispatcher.add_worker(_NAME)
        worker = Worker(payload, send)
        worker.start(prove_card if card else None, f"GPU 0 on {platform.node()}")
        with reproducible(), on_stream(worker.device):
            while True:  # until the dispatcher halts it
                ((_, assignment),) = dispatcher.assignments()
                worker.carry_out(assignment)

    def interrupt() -> None:
        raise Halt(Ending.INTERRUPTED)

    return until_halted(work_off, interrupt)
