"""Tells an agent that cannot start from one that gave up, by starting it again in a fresh sandbox."""

import re

from runner.agents.context import AgentOutcome
from runner.agents.install import AgentInstall
from runner.agents.registry import load_agent
from runner.agents.spec import AgentSpec
from runner.agents.start import trial_variables
from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.model import ExecResult
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.text import one_line, printable, tail

# This matches what a shell, a loader or an interpreter says about a program that it cannot run.
_CANNOT_RUN = re.compile(
    r"(?i): (?:command )?not found$|' not found \(required by|format error|can(?:no|')t (?:execute|cd )"
    r"|error while loading|error relocating|symbol lookup error|bad interpreter|failed to (?:run|execute) "
    r"|^sh: (?:0: )?can(?:no|')t open |File .?/opt/.*\n(?:.*\n){0,3}(?:Syntax|Indentation|Import)Error"
    r"|^env: .*no such file|syntax error: .*unexpected|can't open file|no module named|cannot find module",
    re.MULTILINE,
)
# A shell exits with these for a program that it cannot execute, and for one that it cannot find.
_CANNOT_RUN_CODES = (126, 127)
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_SECONDS = 20


def start_fault(task_image: TaskImage, install: AgentInstall, outcome: AgentOutcome) -> Fault | None:
    """Returns a Fault if one of the agent's programs cannot start in this image.

    Call it only for an agent that changed nothing and called no model.
    """
    agent = load_agent(install.config.kind)
    may_be_hidden = agent.hides_start_errors and outcome.exit_code is not None
    message = outcome.final_message.encode(errors="replace")
    for program in install.config.programs:
        if not (
            may_be_hidden
            or _looks_unstarted(program.command, outcome.exit_code, outcome.stderr, message)
            or _objection_to_arguments(program, outcome.exit_code, outcome.stderr)
        ):
            continue
        command = agent.start_command(program)
        done = _run_in_fresh_sandbox(task_image, install, program, command)
        if _looks_unstarted(command, done.code, bytes(done.stderr), bytes(done.stdout)):
            cause = one_line(tail(done.output, 180)) or f"it exits with {done.code}"
            return Fault(
                "agent_start",
                f"{program.name} cannot be executed in this image: {cause}. "
                "Check its path, run bit and line ends, and that the image has its libraries, libc and CPU "
                "architecture. Then start a new run.",
            )
        if objection := _objection_to_arguments(program, done.code, bytes(done.stderr)):
            return Fault(
                "agent_start",
                f"{program.name} refuses the `args` of {program.title} ({objection}). "
                "Correct them, with one entry for each word. Then start a new run.",
            )
    return None


def _objection_to_arguments(program: AgentSpec, code: int | None, stderr: bytes) -> str | None:
    """Returns the first line in which a failed program names a variant's flag, or quotes its value."""
    if not (code and program.variant and program.variant.args):
        return None
    spellings = [
        rf"(?<![\w-]){re.escape(word.partition('=')[0])}(?![\w-])"
        if re.match(r"--?\w", word)
        else f"['\"`]{re.escape(word)}['\"`]"
        for word in program.variant.args
    ]
    lines = printable(stderr).splitlines()
    return next((one_line(line, 180) for line in lines if re.search("|".join(spellings), line)), None)


def _looks_unstarted(command: str, code: int | None, stderr: bytes, stdout: bytes) -> bool:
    if code in _CANNOT_RUN_CODES:
        return True
    # A pipeline exits as its last command does, so an earlier one may have failed behind a 0.
    may_have_failed = bool(code) or (code == 0 and _PIPE.search(command) is not None)
    return may_have_failed and any(_CANNOT_RUN.search(tail(output, 600)) for output in (stderr, stdout))


def _run_in_fresh_sandbox(
    task_image: TaskImage, install: AgentInstall, program: AgentSpec, command: str
) -> ExecResult:
    """The sandbox has no network, so a program that does start reaches no model and soon ends."""
    env = program.env | {"AIRLOCK_AGENT_PREFIX": program.prefix}
    env |= trial_variables(install.config, trial_number=0) | install.config.variables()
    files = {PROMPT_FILE: task_image.task.spec.prompt}
    spec = task_image.sandbox_spec(_SECONDS, volumes=install.volumes, files=files)
    with task_image.backend.start_one(spec) as sandbox:
        sandbox.env = install.sandbox_env(task_image, sandbox.env | env)
        return sandbox.exec(command, Deadline(_SECONDS), stdin=PROMPT_FILE, quick_exit=True)
