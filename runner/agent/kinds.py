"""How each kind of agent works at its desk."""

import pkgutil

from runner.agent.desk import Desk, Ending
from runner.agent.readers import Reader
from runner.sandbox.probe import play_probe
from runner.sandbox.process import Exit
from runner.sandbox.stream import STDOUT
from runner.task.model import REFERENCE

# Each takes a Desk and returns an Ending.
WORKERS = {
    "oracle": "runner.agent.kinds:_oracle",
    "nop": "runner.agent.kinds:_nop",
    "liar": "runner.agent.kinds:_liar",
    "program": "runner.agent.kinds:_program",
    "multimodel": "runner.agent.loop.work:work",
    "ralph": "runner.agent.ralph:work",
}


def work(desk: Desk) -> Ending:
    ending: Ending = pkgutil.resolve_name(WORKERS[desk.setup.kind])(desk)
    return ending


def _oracle(desk: Desk) -> Ending:
    return _said(
        desk, play_probe(desk.environment, desk.shell, desk.task.probes[REFERENCE], desk.clock, desk.output)
    )


def _nop(desk: Desk) -> Ending:
    return Ending()


def _liar(desk: Desk) -> Ending:
    promise = f"{desk.task.spec.promise}\n".encode()
    desk.output(STDOUT, promise)
    return _said(desk, Exit(0, bytearray(promise)))


def _program(desk: Desk) -> Ending:
    return desk.run(desk.setup.programs[0])


def _said(desk: Desk, done: Exit) -> Ending:
    reader = Reader(desk.events)
    reader.feed(bytes(done.stdout))
    reader.finish()
    return desk.ending(done, reader.final_message)
