"""Tests that grading gets the real bytes, and that no stored byte holds a secret."""

import gzip
import io
import json
import random
import re
import string
import subprocess
import tarfile
import zlib
from contextlib import suppress

import yaml

from tests.engine import tiny_image
from tests.provider import write_script
from tests.support import statuses, write_files

POSTGRES = {"DB_PASSWORD": "postgres"}
# Each leaves the value of $v in one more place.
SPILLS = [
    'echo "$v"; echo "$v" >&2',
    'printf %s "$v" | head -c 9; sleep 0.1; printf "%s\\n" "$v" | tail -c +10',
    'echo "$v" | grep --color=always -F "$(printf %s "$v" | head -c 11)"',
    'echo "token=$v" >> kept.txt',
    'echo "token=$v" >> .agent/notes.md',
    'echo "$v" >> old.txt; git add old.txt; git -c user.name=a -c user.email=a@b commit -qm "for $v"',
    'touch "name-$v" ".agent/$v" 2>&-; ln -s "$v" link-$i',
    'echo "$v" > linked-$i; ln linked-$i twin-$i',
    'echo "$v" | gzip >> packed.gz',
    'echo "$v" >> /tmp/outside',
    """V=$v python3 -c '
import json, os, urllib.request
body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": json.dumps(os.environ["V"])}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(url, json.dumps(body).encode()).read()'""",
]


def contents(data):
    """Yields the bytes, and all that they hold in compressed form."""
    yield re.sub(rb"(\x1b|\\u001b)\[[\d;]*[mK]", b"", data)
    for unpack in (gzip.decompress, zlib.decompress):
        with suppress(OSError, EOFError, zlib.error):
            yield from contents(unpack(data)) if data else ()
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
        for member in tar:
            yield from contents(tar.extractfile(member).read()) if member.isreg() else ()


def leaks(folder, markers):
    return [
        (str(path.relative_to(folder)), marker)
        for path in folder.rglob("*")
        for data in (str(path).encode(), *(contents(path.read_bytes()) if path.is_file() else ()))
        for marker in markers
        if marker.encode() in data
    ]


def kept_on_engine(scope):
    """Returns the snapshots and the lasting volumes."""
    commands = (
        ["images", "-q", "--filter", f"label=airlock.image={scope}", "airlock-snapshot"],
        ["volume", "ls", "-q", "--filter", f"label=airlock.owner=cache-{scope}"],
    )
    return [sorted(subprocess.check_output(["docker", *command]).split()) for command in commands]


def test_secrets_that_come_in_by_every_way_are_in_no_stored_byte_and_change_no_verdict(airlock, own_scope):
    chance = random.Random(13)
    from_host = ["GH_PAT", "DATABASE_URL", "OPENAI_API_KEY_2", "LOGIN", "OF_TASK", "OF_GRADER", "OTHER_KEY"]
    written_out = ["IN_FLAG", "IN_DOT_ENV", "IN_AGENT_FILE"]
    markers = {name: "".join(chance.choices(string.ascii_letters, k=12)) for name in from_host + written_out}
    values = {name: f"sk-made-up{chance.choice(['-', '/+', '=&'])}{word}-1" for name, word in markers.items()}
    values["DATABASE_URL"] = f"mysql://app:{markers['DATABASE_URL']}@db/app"
    seen_by_agent = [name for name in values if name != "OF_GRADER"]
    steps = [f". /opt/agent/.env; OTHER_KEY='{values['OTHER_KEY']}'"]
    for number, name in enumerate(seen_by_agent):
        steps += [f'v="${name}" i={number}', *chance.sample(SPILLS, len(SPILLS))]
    agent = {"command": "\n".join([*steps, 'echo "The login is $LOGIN"']), "providers": ["openai"]}
    agent["env"] = {"IN_AGENT_FILE": values["IN_AGENT_FILE"]}
    write_files(airlock.folder, {"spill.yaml": yaml.safe_dump(agent)})
    write_files(airlock.folder, {"files/.env": f"export IN_DOT_ENV='{values['IN_DOT_ENV']}'\n"})
    checks = [
        {"file": "kept.txt", "equals": "".join(f"token={values[name]}\n" for name in seen_by_agent)},
        {"run": 'git fsck && gzip -dc packed.gz | cmp - old.txt && grep -qF "$OF_TASK" kept.txt'},
        {"run": 'echo "$OF_GRADER"; cat kept.txt; ls; test "$(cat "$GRADER_DIR/verdict")" = pass'},
    ]
    for grading, verdict in [("live", "pass"), ("sealed", "pass"), ("sealed", "fail"), ("snapshot", "fail")]:
        variables = {"env": {"OF_TASK": "${OF_TASK}"}, "grader_env": {"OF_GRADER": "${OF_GRADER}"}}
        files = {"grader/verdict": verdict}
        airlock.task(f"suite/{grading}-{verdict}", files, grading=grading, checks=checks, **variables)
    flags = [f"--env={name}" for name in from_host[:3]] + [
        "--secret=LOGIN",
        f"--env=IN_FLAG={values['IN_FLAG']}",
    ]
    flags += [write_script(airlock, {"steps": [{"say": f"I saw {values['GH_PAT']}."}]}), "--agent-dir=files"]
    host = {name: values[name] for name in from_host} | {"AIRLOCK_CACHE": str(airlock.folder / ".eval/cache")}
    before = kept_on_engine(airlock.env["AIRLOCK_SCOPE"])

    done = airlock("run", "suite", "--agent=spill.yaml", *flags, "-v", env=host, code=1)

    trials = airlock.trials()
    assert statuses(trials) == ["pass", "partial", "pass", "partial"]
    assert leaks(airlock.folder / ".eval", markers.values()) == []
    assert not [word for word in markers.values() if word in done.stdout + done.stderr]
    assert [trial["not_stored"] for trial in trials[2:]] == [["packed.gz"], ["the snapshot", "packed.gz"]]
    assert trials[3]["snapshot"] is None
    assert all(trial["final_message"].endswith("The login is [masked]") for trial in trials)
    assert kept_on_engine(airlock.env["AIRLOCK_SCOPE"]) == before


def test_right_work_that_happens_to_hold_a_secret_passes_and_repro_asks_for_the_variable(airlock):
    task = airlock.task(
        checks=[{"file": "url", "equals": "postgresql://db\n"}, {"run": "git log -p | grep resql"}]
    )
    commit = "git add url; git -c user.name=a -c user.email=a@b commit -qm url"
    trial = airlock.trial(
        task, f"echo postgre''sql://db > url; {commit}", "--env=DB_PASSWORD", env=POSTGRES, code=0
    )
    assert leaks(airlock.folder / ".eval", ["postgres"]) == []
    for command in (("repro", trial.folder), ("regrade",)):
        assert "DB_PASSWORD. Export it" in airlock(*command, code=2).stderr
    assert airlock.json("repro", trial.folder, env=POSTGRES)["repeats"]
    airlock("repro", trial.folder, "--export=out", env=POSTGRES)
    assert (airlock.folder / "out/url").read_text() == "postgresql://db\n"
    assert "had another value" in airlock("regrade", env={"DB_PASSWORD": "rotated-1"}, code=2).stderr
    airlock("regrade", env=POSTGRES, code=0)
    assert leaks(airlock.folder / ".eval", ["postgres"]) == []


def test_a_password_that_the_agent_was_to_remove_is_seen_by_the_checks(airlock):
    task = airlock.task(
        files={"template/db.py": "PASSWORD = 'hunter2hunter2'\n"}, checks=[{"run": "! grep hunter2 db.py"}]
    )
    flags, env = ("--env=DB_PASSWORD",), {"DB_PASSWORD": "hunter2hunter2"}
    assert airlock.trial(task, "echo 'import os' >> db.py", *flags, env=env)["status"] == "fail"
    assert leaks(airlock.folder / ".eval", ["hunter2hunter2"]) == []


def test_a_snapshot_without_a_secret_is_kept_and_its_repro_needs_no_variable(airlock):
    folder = write_files(airlock.folder / "files", {".env": "SERVICE=made-up-for-the-agent\n"})
    task = airlock.task(grading="snapshot", image=tiny_image())
    flags = ("--env=DB_PASSWORD", "--agent-dir", folder)
    trial = airlock.trial(task, "env; cat /opt/agent/.env; touch /tmp/x", *flags, env=POSTGRES, code=1)
    assert trial["snapshot"] and trial["not_stored"] == [] and "SERVICE=[masked]\n" in trial.text()
    assert airlock.json("repro", trial.folder)["repeats"]
    assert airlock.json("repro", trial.folder, "--rerun", env=POSTGRES)["repeats"]
    (folder / ".env").unlink()
    assert "SERVICE. Export it" in airlock("repro", trial.folder, "--rerun", env=POSTGRES, code=2).stderr


def test_a_replay_needs_no_secret_and_uses_one_that_it_has(airlock):
    ask = (
        SPILLS[-1]
        .replace('"stream": True, ', "")
        .replace("urllib.request.urlopen", "reply = urllib.request.urlopen")
    )
    agent = f"""v=$LOGIN; {ask[:-1]}; print(json.loads(reply)["choices"][0]["message"]["content"])' > said"""
    env = {"LOGIN": 'made-up/"login"+91c4e7'}
    script = write_script(airlock, {"steps": [{"say": f"It is {env['LOGIN']}"}]})
    trial = airlock.trial(airlock.task(), agent, "--secret=LOGIN", script, env=env, code=1)
    assert leaks(airlock.folder / ".eval", ["91c4e7"]) == []
    assert "+It is [masked]" in trial.text("changes.diff")
    for host in ({}, env):
        assert airlock.json("repro", trial.folder, "--replay", env=host)["changes_match"]


def test_a_failed_build_does_not_show_the_password_of_the_hosts_index(airlock):
    task = airlock.task(image=tiny_image(), setup=["echo $PIP_EXTRA_INDEX_URL; exit 1"])
    env = {"PIP_EXTRA_INDEX_URL": "http://me:made-up-91c4e7@127.0.0.1:9/simple"}
    trial = airlock.trial(task, "true", env=env, code=125)
    assert "http://me:[masked]@127.0.0.1" in json.dumps(trial["error"])
    assert leaks(airlock.folder / ".eval", ["91c4e7"]) == []
