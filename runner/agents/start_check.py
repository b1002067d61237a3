"""Tells an agent that cannot start from one that gave up, by starting it again where no model acts."""

import re

from runner.agents.context import AgentOutcome
from runner.agents.install import AgentInstall
from runner.agents.spec import AgentSpec
from runner.errors import Fault
from runner.sandbox.docker.process import Deadline, ExecResult
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.text import one_line, tail

# What a shell, a loader or an interpreter says of a program that it cannot run.
_CANNOT_RUN = re.compile(
    r"(?i): (?:command )?not found$|' not found \(required by|format error|can(?:no|')t (?:execute|cd )"
    r"|error while loading|error relocating|symbol lookup error|bad interpreter|failed to (?:run|execute) "
    r"|^sh: (?:0: )?can(?:no|')t open |File .?/opt/.*\n(?:.*\n){0,3}(?:Syntax|Indentation|Import)Error"
    r"|^env: .*no such file|syntax error: .*unexpected|can't open file|no module named|cannot find module",
    re.MULTILINE,
)
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_SECONDS = 20


def start_fault(environment: TaskImage, kit: AgentInstall, ended: AgentOutcome) -> Fault | None:
    """For an agent that changed nothing and called no model. Returns the fault, if it cannot start."""
    setup, said = kit.setup, (ended.complaint, ended.final_message.encode(errors="replace"))
    # Ralph ends in the same way whatever its backend's trouble was.
    hides_cause = setup.kind == "ralph" and ended.exit_code is not None
    for program in setup.programs:
        if not (hides_cause or _looks_unstarted(program.command, ended.exit_code, *said)):
            continue
        command = program.check if program.check and setup.kind != "program" else program.command
        done = _run_fresh(environment, kit, program, command)
        if _looks_unstarted(command, done.code, bytes(done.stderr), bytes(done.stdout)):
            cause = one_line(tail(done.output, 180)) or f"it exits with {done.code}"
            return Fault(
                "agent_start",
                f"{program.name} cannot be executed in this image: {cause}. "
                "Check its path, run bit and line ends, and that the image has its libraries, libc and CPU "
                "architecture. Then start a new run.",
            )
    return None


def _looks_unstarted(command: str, code: int | None, *outputs: bytes) -> bool:
    if code in (126, 127):
        return True
    # A pipe exits as its last command does.
    may_have_failed = code or (code == 0 and _PIPE.search(command))
    return bool(may_have_failed) and any(_CANNOT_RUN.search(tail(output, 600)) for output in outputs)


def _run_fresh(environment: TaskImage, kit: AgentInstall, program: AgentSpec, command: str) -> ExecResult:
    """The container has no network, so a program that does start soon ends, or is ended."""
    env = program.env | {"AIRLOCK_AGENT_PREFIX": program.prefix, "AIRLOCK_PROMPT_FILE": PROMPT_FILE}
    env |= {"AIRLOCK_TRIAL": "0", "AIRLOCK_MODEL": kit.setup.model or ""} | kit.setup.variables()
    texts = {PROMPT_FILE: environment.task.spec.prompt}
    with environment.start(_SECONDS, mounts=kit.mounts, volumes_from=kit.volumes_from, texts=texts) as shell:
        return kit.equip(environment, shell, env).run(
            command, Deadline(_SECONDS), stdin=PROMPT_FILE, quick_exit=True
        )
