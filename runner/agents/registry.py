"""How each kind of agent works at its desk."""

import pkgutil

from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.parsers import OutputParser
from runner.sandbox.docker.process import ExecResult
from runner.sandbox.docker.stream import STDOUT
from runner.sandbox.probe import play_probe
from runner.task.model import REFERENCE

# Each takes a Desk and returns an Ending.
WORKERS = {
    "oracle": "runner.agents.registry:_oracle",
    "nop": "runner.agents.registry:_nop",
    "liar": "runner.agents.registry:_liar",
    "program": "runner.agents.registry:_program",
    "multimodel": "runner.plugins.loop.iterations:work",
    "ralph": "runner.plugins.ralph.agent:work",
}


def work(desk: AgentContext) -> AgentOutcome:
    outcome: AgentOutcome = pkgutil.resolve_name(WORKERS[desk.setup.kind])(desk)
    return outcome


def _oracle(desk: AgentContext) -> AgentOutcome:
    return _said(
        desk, play_probe(desk.environment, desk.shell, desk.task.probes[REFERENCE], desk.clock, desk.output)
    )


def _nop(desk: AgentContext) -> AgentOutcome:
    return AgentOutcome()


def _liar(desk: AgentContext) -> AgentOutcome:
    promise = f"{desk.task.spec.promise}\n".encode()
    desk.output(STDOUT, promise)
    return _said(desk, ExecResult(0, bytearray(promise)))


def _program(desk: AgentContext) -> AgentOutcome:
    return desk.run(desk.setup.programs[0])


def _said(desk: AgentContext, done: ExecResult) -> AgentOutcome:
    reader = OutputParser(desk.events)
    reader.feed(bytes(done.stdout))
    reader.finish()
    return desk.outcome(done, reader.final_message)
