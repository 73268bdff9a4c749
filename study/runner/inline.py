"""Works a study off in this process, one job at a time, without Ray."""

from study.engine.contract import Ending, Halt, J, Payload, Work, halting, until_halted
from study.engine.dispatch import Dispatcher
from study.engine.messages import Message, attempt
from study.engine.resources import Limits, Reservation, Sizing
from study.runner import machine
from study.training.examples import BlockArray


def run_inline(work: Work[J], payload: Payload[J], limits: Limits) -> Ending:
    arrays = {name: BlockArray(list(read())) for name, read in payload.arrays.items()}
    executor, device = payload.make_executor(arrays), machine.device(limits)
    dispatcher = Dispatcher(work, Sizing((Reservation(1),), 1, None, 0), limits)

    def send(message: Message) -> None:
        with halting():
            dispatcher.on_message("inline", message)
            work.on_tick(1)
        dispatcher.halt_if_late()

    def work_off() -> None:
        work.on_tick(1)
        while trial := dispatcher.open_trial("inline"):
            for id_, job in trial[0].items():
                attempt(executor, id_, job, device, send)

    def interrupt() -> None:
        raise Halt(Ending.INTERRUPTED)

    return until_halted(work_off, interrupt)
