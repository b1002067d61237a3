"""Runs the scripts of the agents that have never been installed, with stand-ins for their programs.

The stand-ins follow the sources of Cline 3.0.56 and Gemini CLI 0.56.0, and Kiro's docs and bug reports.
"""

import json
import os
import subprocess
import sys

import pytest

from runner.agents.agent_file import load_agent_spec
from runner.agents.mcp_config import McpConfig
from runner.task.model import McpServer
from tests.support import write_files

PREAMBLE = f"""#!{sys.executable}
import argparse, json, os, pathlib, re, sys
home = pathlib.Path.home()
parser = argparse.ArgumentParser(allow_abbrev=False)
if sys.argv[1:] == ["--version"]:
    sys.exit()
"""
CLINE = """
if sys.argv[1] == "auth":
    sys.exit(print("Provider configured"))
for flag in ("--yolo", "--json"):
    parser.add_argument(flag, action="store_true")
for flag in ("--provider", "--model", "--retries"):
    parser.add_argument(flag, nargs="?")
parser.add_argument("words", nargs="*")
flags = parser.parse_args()
if not flags.words:
    sys.exit("JSON output mode requires a prompt argument")
if len(flags.words) > 1 or not re.search(r"\\s", flags.words[0]):
    sys.exit("Unknown command or unquoted prompt")
default = home / ".cline/data/settings/cline_mcp_settings.json"
mcp = pathlib.Path(os.getenv("CLINE_MCP_SETTINGS_PATH", default))
servers = json.loads(mcp.read_text())["mcpServers"] if mcp.exists() else {}
prompt = f"{flags.words[0]}\\n\\n{sys.stdin.read()}".strip()
print(json.dumps(vars(flags) | {"prompt": prompt, "servers": servers}))
"""
GEMINI = """
settings = json.loads((home / ".gemini/settings.json").read_text())
flags = json.loads(open(os.environ["GEMINI_EXP"]).read())["flags"] if "GEMINI_EXP" in os.environ else []
timeout = {flag["flagId"]: flag for flag in flags}.get(45773134, {"intValue": "60"})
print(json.dumps(settings | {"timeout": int(timeout["intValue"]), "prompt": sys.stdin.read()}))
"""
KIRO = """
default_model = home / "default-model"
if sys.argv[1:3] == ["settings", "chat.defaultModel"]:
    default_model.write_text(sys.argv[3])
    sys.exit(print("Saved"))
for flag in ("--no-interactive", "--trust-all-tools"):
    parser.add_argument(flag, action="store_true", required=True)
parser.add_argument("--model", action="append", default=[])
parser.add_argument("prompt", nargs="?")
assert sys.argv[1] == "chat"
flags = parser.parse_args(sys.argv[2:])
model = default_model.read_text() if default_model.exists() else "auto"
print(json.dumps({"flag": flags.model, "model": model, "prompt": flags.prompt or sys.stdin.read()}))
"""
STAND_INS = {"cline": CLINE, "gemini": GEMINI, "kiro": KIRO}
# These put the stand-in where each download would put the real program.
INSTALLERS = {
    "python3": """echo "$*" >> "$HOME/fetched"; mkdir -p kirocli/bin; cp "$STAND_IN" kirocli/bin/kiro-cli""",
    "sha256sum": "",
    "tar": """bin=${2%.tar.gz}/bin; mkdir -p $bin; echo 'exec "$@"' > $bin/node; chmod +x $bin/node""",
    "npm": """
        echo "$*" >> "$HOME/fetched"
        for path in bin/gemini node_modules/@cline/cli-linux-x64/bin/cline; do
          mkdir -p "$PREFIX/npm/${path%/*}"; cp "$STAND_IN" "$PREFIX/npm/$path"
        done
    """,
}
PROMPTS = {
    "one word": "Go",
    "a flag": "--help me",
    "a subcommand": "auth",
    "shell syntax": "$(touch made) `touch made` $HOME * \\n 'a' \"b\" @c\n\nDéjà vu.",
    "too long for an argument": "word " * 40_000 + "end",
}
# Ralph starts these backends with commands of its own.
RALPHS_GEMINI = "gemini --yolo -p 'Do it.'"
RALPHS_KIRO = "kiro-cli chat --no-interactive --trust-all-tools {} 'Do it.'"


class InstalledAgent:
    """Installs an agent's stand-in with the agent's own script, and runs commands as a trial would."""

    def __init__(self, folder, name):
        self.spec = load_agent_spec(name)
        self.home = folder
        programs = {f"tools/{tool}": f"#!/bin/sh\n{script}\n" for tool, script in INSTALLERS.items()}
        programs["stand-in"] = PREAMBLE + STAND_INS[name]
        write_files(folder, programs)
        for path in programs:
            (folder / path).chmod(0o755)
        (folder / "prefix").mkdir()
        variables = {"PREFIX": f"{folder}/prefix", "VERSION": "9.8.7", "STAND_IN": f"{folder}/stand-in"}
        self._shell(f"set -e\n{self.spec.install}", "tools", variables)

    def run(self, command=None, prompt="Do it.", **variables):
        """Returns what the stand-in says that it was given."""
        file = self.home / "prompt.md"
        file.write_text(prompt)
        variables = self.spec.env | {"AIRLOCK_PROMPT_FILE": str(file), "AIRLOCK_MODEL": "m"} | variables
        with file.open() as stdin:
            return json.loads(self._shell(command or self.spec.command, "prefix/bin", variables, stdin))

    def _shell(self, script, programs, variables, stdin=subprocess.DEVNULL):
        path = f"{self.home / programs}:{os.defpath}"
        env = {"HOME": str(self.home), "TMPDIR": str(self.home), "PATH": path} | variables
        done = subprocess.run(["sh", "-c", script], stdin=stdin, cwd=self.home, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.mark.parametrize("name", STAND_INS)
def test_the_install_fetches_the_version_that_it_is_given(tmp_path, name):
    InstalledAgent(tmp_path, name)
    assert "9.8.7" in (tmp_path / "fetched").read_text()


@pytest.mark.parametrize("name", STAND_INS)
def test_the_check_starts_the_program_without_a_prompt(tmp_path, name):
    agent = InstalledAgent(tmp_path, name)
    assert agent.run(f"{agent.spec.check} && echo true") is True


@pytest.mark.parametrize("name", STAND_INS)
@pytest.mark.parametrize("kind", PROMPTS)
def test_any_prompt_arrives_unchanged(tmp_path, name, kind):
    assert InstalledAgent(tmp_path, name).run(prompt=PROMPTS[kind])["prompt"] == PROMPTS[kind]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("arguments", "retries"), [("--retries, '5'", "5"), ("--retries", None)])
def test_a_variants_arguments_reach_cline_and_do_not_swallow_its_prompt(tmp_path, arguments, retries):
    write_files(tmp_path, {"variant.yaml": f"extends: cline\nargs: [{arguments}]\n"})
    seen = InstalledAgent(tmp_path, "cline").run(load_agent_spec(str(tmp_path / "variant.yaml")).command)
    assert (seen["retries"], seen["prompt"]) == (retries, "Do it.")


def test_cline_gets_the_values_of_an_mcp_servers_headers(tmp_path):
    headers = {"Authorization": 'Bearer a&b\\c"d $(e)', "X-Team": "blue"}
    config = McpConfig([McpServer(name="s", transport="sse", url="http://s/sse", headers=headers)])
    agent = InstalledAgent(tmp_path, "cline")
    write_files(tmp_path, {agent.spec.mcp_path.removeprefix("~/"): config.text("cline")})
    assert agent.run(**config.variables())["servers"]["s"]["headers"] == headers


@pytest.mark.parametrize("command", [None, RALPHS_GEMINI])
def test_gemini_waits_half_an_hour_for_a_reply(tmp_path, command):
    assert InstalledAgent(tmp_path, "gemini").run(command)["timeout"] == 1800


def test_an_own_build_of_gemini_waits_as_long(tmp_path):
    agent = InstalledAgent(tmp_path, "gemini")
    (tmp_path / "stand-in").replace(tmp_path / "prefix/bin/gemini")
    assert agent.run()["timeout"] == 1800


def test_gemini_retries_once_and_has_no_model_to_fall_back_on(tmp_path):
    seen = InstalledAgent(tmp_path, "gemini").run()
    assert seen["general"]["maxAttempts"] == 2
    chains = ["preview", "default", "auto-preview", "auto-default", "lite"]
    assert seen["modelConfigs"]["modelChains"] == {name: [] for name in chains}


@pytest.mark.parametrize("model", ["gemini-2.5-flash", "gemini-3-pro-preview", "gemini-3.1-pro-preview"])
def test_gemini_runs_the_model_that_was_named(tmp_path, model):
    resolutions = InstalledAgent(tmp_path, "gemini").run()["modelConfigs"]["modelIdResolutions"]
    assert resolutions[model] == {"default": model, "contexts": []}


@pytest.mark.parametrize(
    ("command", "model"),
    [
        (None, "m"),
        (RALPHS_KIRO.format(""), "m"),
        (RALPHS_KIRO.format("--model own"), "own"),
        (RALPHS_KIRO.format("--model=own"), "own"),
    ],
)
def test_kiro_gets_the_model_once_as_a_flag_and_also_as_its_default(tmp_path, command, model):
    seen = InstalledAgent(tmp_path, "kiro").run(command)
    assert seen == {"flag": [model], "model": model, "prompt": "Do it."}


@pytest.mark.parametrize("command", [None, RALPHS_KIRO.format("")])
def test_without_a_model_kiro_chooses_its_own(tmp_path, command):
    seen = InstalledAgent(tmp_path, "kiro").run(command, AIRLOCK_MODEL="")
    assert (seen["flag"], seen["model"]) == ([], "auto")
