"""Times Airlock, bare containers and Harbor on one engine for `make perf`, as medians of interleaved runs.

Name groups to run only those: waiting, busy, public, stores, batch, long, start, template, grading, scale.
`public` needs a folder of Harbor tasks in PUBLIC_TASKS, and `stores` needs root.
"""

import compileall
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from runner.files import cache_dir
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.engine import Engine
from tests.engine import client
from tests.engines.own_engine import current_docker
from tests.support import ADD_TESTS, BROKEN_ADD, FIX_ADD, ROOT, write_files

ROUNDS = int(os.environ.get("ROUNDS", "3"))
PUBLIC_TASKS = os.environ.get("PUBLIC_TASKS") and os.path.abspath(os.environ["PUBLIC_TASKS"])
HARBOR = "harbor==0.26.0"
AIRLOCK = str(Path(sys.executable).with_name("airlock"))
BATCH = ("--trials=24", "--jobs=4", "--overcommit")
TOUCH = ("--agent-cmd", "touch done.txt")
QUIET = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "DOCKER_CLI_HINTS": "false"}
PROVIDERS = ("ANTHROPIC", "OPENAI", "GEMINI", "GOOGLE", "AWS", "AZURE", "CLAUDE", "OPENROUTER")
ENV = {k: v for k, v in os.environ.items() if not k.startswith(PROVIDERS)} | QUIET
BARE = [sys.executable, str(Path(__file__).with_name("bare.py"))]
FILE_TASK = "prompt: Create done.txt.\nchecks: [{file: done.txt}]\n"
TASKS = {
    "file/task.yaml": FILE_TASK,
    "code/task.yaml": "prompt: Create done.txt.\nchecks: [{run: test -f done.txt}]\n",
    "pytest/task.yaml": "prompt: Fix add().\nchecks: [{pytest: test_calc.py}]\n",
    "pytest/template/calc.py": BROKEN_ADD,
    "pytest/grader/test_calc.py": ADD_TESTS,
    "harbor/instruction.md": "Create done.txt.\n",
    "harbor/task.toml": 'version = "1.0"\n',
    "harbor/environment/Dockerfile": "FROM airlock-base\nWORKDIR /app\nSTOPSIGNAL SIGKILL\n",
    "harbor/solution/solve.sh": "#!/bin/bash\ntouch done.txt\n",
    "harbor/tests/test.sh": "#!/bin/bash\nls done.txt && r=1; echo ${r:-0} > /logs/verifier/reward.txt\n",
}


@dataclass
class Sample:
    seconds: float = 0
    peak_mib: float = 0
    descriptors: int = 0
    results: list = field(default_factory=list)
    stored_bytes: int = 0

    def look_at(self, process):
        with suppress(OSError, IndexError):
            self.descriptors = max(self.descriptors, len(os.listdir(process / "fd")))
            self.peak_mib = int((process / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(command, watch=False, codes=(0,)):
    shutil.rmtree("out", ignore_errors=True)
    with tempfile.TemporaryFile() as log:
        sample, began = Sample(), time.monotonic()
        process = subprocess.Popen(command, env=ENV, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while watch and process.poll() is None:
            sample.look_at(Path(f"/proc/{process.pid}"))
            time.sleep(0.1)
        process.wait()
        sample.seconds = time.monotonic() - began
        log.seek(0)
        assert process.returncode in codes, log.read().decode()
    for file in Path("out").glob("results/2*/trials/*/*/*/result.json"):
        sample.results.append(json.loads(file.read_text()))
        sample.stored_bytes = sum(path.stat().st_size for path in file.parent.rglob("*"))
    for file in Path("out").glob("2*/*__*/result.json"):
        assert json.loads(file.read_text())["verifier_result"]["rewards"]["reward"] == 1, file.read_text()
    return sample


def interleaved(commands, rounds=ROUNDS, warm_up=True):
    """The first round builds images and fills caches, and is not counted."""
    samples = defaultdict(list)
    for number in range(0 if warm_up else 1, rounds + 1):
        for name, command in commands.items():
            sample = measure(command)
            samples[name] += [sample] if number else []
    for name, taken in samples.items():
        results = [result["seconds"] for sample in taken for result in sample.results]
        phases = ", ".join(
            f"{p} {median(r.get(p, 0) for r in results):.3f}" for p in (results[0] if results else ())
        )
        times = " ".join(f"{sample.seconds:.2f}" for sample in taken)
        print(f"{name}: {times} s. {phases}", file=sys.stderr)
    return {name: median(sample.seconds for sample in taken) for name, taken in samples.items()}, samples


def run(*arguments):
    return [AIRLOCK, "run", *arguments, "--out=out"]


def row(work, ours, theirs, against, target, faster=False):
    ratio = theirs / ours if faster else ours / theirs
    is_met = ratio >= target if faster else ratio <= target
    wanted = f"{target}x faster" if faster else f"at most {target}x"
    measured = f"{ratio:.1f}x{' faster' if faster else ''}"
    cells = (work, f"{ours:.2f} s", f"{against}, {theirs:.2f} s", measured, wanted, "yes" if is_met else "no")
    return f"| {' | '.join(cells)} |"


def harbor_command():
    """HARBOR may name an installed Harbor, which needs Python 3.12 or later, and Docker's compose plugin."""
    if named := os.environ.get("HARBOR"):
        return named
    home = cache_dir("perf") / HARBOR
    if not (home / "bin/harbor").exists():
        python = os.environ.get("HARBOR_PYTHON") or shutil.which("python3.13") or shutil.which("python3.12")
        assert python, "Harbor needs Python 3.12 or later. Set HARBOR_PYTHON to one."
        subprocess.run([python, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", HARBOR], check=True)
    return str(home / "bin/harbor")


def waiting(_):
    agent = ("--agent-cmd", "sleep 20; touch done.txt")
    commands = {"1 waiting": run("code", *agent), "24 waiting": run("code", *agent, "-n24")}
    measure(run("code", *TOUCH))
    took, _ = interleaved(commands, warm_up=False)
    yield row("24 trials whose agent waits 20 s", took["24 waiting"], took["1 waiting"], "one such trial", 3)


def busy(_):
    """Each agent first waits, so that many have started. Every sixth then needs more time than it has."""
    work = "import sys, time\nwhile time.process_time() < int(sys.argv[1]): pass"
    agent = f"sleep 2; python3 -c '{work}' $((AIRLOCK_TRIAL % 6 ? 4 : 6)); touch done.txt"
    command = run("code", "--agent-cmd", agent, "-n24", "--timeout=7")
    alone, together = (measure([*command, *flags], codes=(0, 124)) for flags in (["-j1"], []))
    wanted, seen = (
        {each["trial"]: each["status"] for each in sample.results} for sample in (alone, together)
    )
    same = sum(seen[number] == status for number, status in wanted.items())
    longest_wait = max(each["seconds"].get("cpu_wait", 0) for each in together.results)
    print(f"busy: {Counter(wanted.values())} alone. The longest wait was {longest_wait} s.", file=sys.stderr)
    cells = (f"{together.seconds:.2f} s", f"one at a time, {alone.seconds:.2f} s", f"{same} of 24 verdicts")
    is_met = "yes" if same == len(wanted) else "no"
    yield f"| 24 trials whose agent needs a whole CPU | {' | '.join(cells)} | all | {is_met} |"


def public(_):
    if not PUBLIC_TASKS:
        yield "| Public Harbor tasks | not run, since PUBLIC_TASKS names no folder | | | | |"
        return
    commands = {
        "public": run(PUBLIC_TASKS, "--agent=oracle", "-n3", "-j2", "--overcommit"),
        "Harbor, public": [
            harbor_command(),
            "run",
            "-p",
            PUBLIC_TASKS,
            "-a",
            "oracle",
            "-o",
            "out",
            "-k3",
            "-n2",
        ],
    }
    took, _ = interleaved(commands)
    work = "Public Harbor tasks x 3 with `oracle`, two at a time"
    yield row(work, took["public"], took["Harbor, public"], "Harbor", 6, faster=True)


def stores(_):
    with current_docker("containerd") as containerd, current_docker("overlay2") as overlay2:
        commands = {}
        for name, engine in (("containerd", containerd), ("overlay2", overlay2)):
            engine.load_base_image()
            variables = [f"{variable}={value}" for variable, value in engine.env.items()]
            commands[name] = ["env", *variables, *run("harbor", "-n6", "-j1")]
        _, samples = interleaved(commands)
    took = {name: median_trial(taken) for name, taken in samples.items()}
    yield row("A Harbor trial on the containerd store", took["containerd"], took["overlay2"], "overlay2", 1.3)


def median_trial(samples):
    return median(r["seconds"]["total"] - r["seconds"]["build"] for sample in samples for r in sample.results)


def batch(base):
    harbor = [harbor_command(), "run", "-p", "harbor", "-a", "oracle", "-o", "out"]
    singles = {"Harbor, 1": harbor, "Harbor task, 1": run("harbor"), "code, 1": run("code", *TOUCH)}
    one, _ = interleaved(singles | {"file, 1": run("file", *TOUCH)})
    many, _ = interleaved(
        {
            "floor": [*BARE, base, "floor"],
            **{f"bare calls, {kind}": [*BARE, base, kind] for kind in ("file", "code", "live")},
            "file": run("file", *TOUCH, *BATCH),
            "code": run("code", *TOUCH, *BATCH),
            "Harbor task": run("harbor", *BATCH),
            "Harbor": [*harbor, "-k", "24", "-n", "4"],
        },
        warm_up=False,
    )
    yield row("24 x 4, the same Harbor task", many["Harbor task"], many["Harbor"], "Harbor", 5, faster=True)
    yield row("24 x 4, sealed, a check that runs code", many["code"], many["floor"], "floor", 3)
    yield row("24 x 4, sealed, file checks", many["file"], many["floor"], "floor", 1.8)
    yield row("One sealed trial, command to exit", one["code, 1"], one["Harbor, 1"], "Harbor", 4, faster=True)


def start(_):
    commands = {word: [AIRLOCK, word] for word in ("--help", "list", "validate")}
    took, _ = interleaved(commands | {"imports": [sys.executable, "-c", "import click, yaml, pydantic"]}, 15)
    for word, target in (("--help", 1.5), ("list", 4), ("validate", 4)):
        yield row(f"`airlock {word}`", took[word], took["imports"], "imports", target)


def large_task(files):
    chance = random.Random(files)
    tree = {f"template/d{n // 100}/f{n}.txt": chance.randbytes(2500).hex() for n in range(files)}
    return write_files(Path(f"files-{files}"), tree | {"task.yaml": FILE_TASK}).name


def template(_):
    edit = ("--agent-cmd", "for n in 1 2 3; do echo edit >> d0/f$n.txt; done; touch done.txt", "-n3", "-j1")
    large, small = large_task(20_000), large_task(2_000)
    commands = {
        "trivial": run("file", *TOUCH, "-n3", "-j1"),
        "large": run(large, *edit),
        "small": run(small, *edit),
    }
    took, samples = interleaved(commands)
    trial = {name: median_trial(taken) for name, taken in samples.items()}
    image = json.loads(subprocess.check_output([AIRLOCK, "build", large, "--json"]))[0]["image"]
    container, copies = client().containers.create(image, "true"), []
    for _ in range(ROUNDS):
        began = time.monotonic()
        sum(map(len, container.get_archive("/workspace")[0]))
        copies.append(time.monotonic() - began)
    container.remove()
    work = f"A trial's extra time among 20,000 files ({samples['large'][-1].stored_bytes >> 10} KiB stored)"
    yield row(work, trial["large"] - trial["trivial"], median(copies), "`get_archive`", 2)
    yield row("20,000 files, 3 trials, command to exit", took["large"], took["small"], "2,000 files", 11)


def grading(_):
    commands = {"pytest": run("pytest", "--agent-cmd", FIX_ADD, "-n3", "-j1")}
    for files in (2_500, 10_000):
        spec = TASKS["code/task.yaml"] + f"setup: [mkdir modules && cd modules && seq {files} | xargs touch]"
        write_files(Path(f"delete-{files}"), {"task.yaml": spec})
        commands[files] = run(f"delete-{files}", "--agent-cmd", "rm -r modules; touch done.txt")
    _, samples = interleaved(commands)
    took = {
        name: median(result["seconds"]["grade"] for sample in taken for result in sample.results)
        for name, taken in samples.items()
    }
    yield f"| Grading a trivial `pytest` check | {took['pytest']:.2f} s | | | | |"
    yield row("Grading after 10,000 files are deleted", took[10_000], took[2_500], "2,500 files", 4)


def scale(_):
    for count in (10, 100):
        write_files(Path(f"tasks-{count}"), {f"t{n}/task.yaml": FILE_TASK for n in range(count)})
    commands = {f"{n} tasks": run(f"tasks-{n}", *TOUCH) for n in (10, 100)}
    took, _ = interleaved(
        commands | {f"{n} trials": run("file", *TOUCH, f"-n{n}") for n in (10, 100)}, warm_up=False
    )
    for what in ("trials", "tasks"):
        yield row(f"100 {what}", took[f"100 {what}"], took[f"10 {what}"], f"10 {what}", 11)


def long(_):
    short, full = (measure(run("file", *TOUCH, f"-n{n}"), watch=True) for n in (100, 1000))
    held = [f"{sample.peak_mib:.0f} MiB, {sample.descriptors} descriptors" for sample in (full, short)]
    yield row(f"1,000 trials ({held[0]})", full.seconds, short.seconds, f"100 trials ({held[1]})", 11)


def main():
    in_order = (waiting, busy, public, stores, batch, long, start, template, grading, scale)
    groups = {group.__name__: group for group in in_order}
    compileall.compile_dir(ROOT / "runner", quiet=1)
    with Engine() as engine, tempfile.TemporaryDirectory() as scratch:
        os.chdir(write_files(Path(scratch), TASKS))
        base = ensure_base(engine)
        measure(run("file", *TOUCH))
        print("| Work | Airlock | Against | Ratio | Target | Met |\n|---|---|---|---|---|---|")
        for name in sys.argv[1:] or groups:
            for line in groups[name](base):
                print(line, flush=True)


if __name__ == "__main__":
    main()
