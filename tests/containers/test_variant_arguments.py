"""Tests that a program which refuses its variant's arguments is not scored."""

import yaml

from tests.support import write_files

COMPLAINTS = {
    "unknown option '--efort'": ["--efort", "high"],
    "bad value for --effort <LEVEL>": ["--effort=hihg"],
    "no level 'hihg'": ["-c", "hihg"],
    "the load is too high for --effortless": ["--effort", "high"],
}


def test_only_a_complaint_about_an_argument_is_an_error(airlock):
    files = {"base.yaml": {"command": ': "$@"; test $# = 0 || { echo "$SAY" >&2; exit 2; }'}}
    for number, (complaint, args) in enumerate(COMPLAINTS.items()):
        files[f"new{number}.yaml"] = {"extends": "base.yaml", "args": args, "env": {"SAY": complaint}}
    write_files(airlock.folder, {name: yaml.safe_dump(keys) for name, keys in files.items()})
    done = airlock("run", airlock.task(), *(f"--agent={name}" for name in files), code=125)
    trials = airlock.trials()[1:]
    assert [trial["status"] for trial in trials] == ["error", "error", "error", "fail"]
    for trial, complaint in zip(trials[:3], COMPLAINTS, strict=False):
        assert f"refuses the `args` of {trial['agent']} ({complaint})" in trial["error"]["message"]
    assert "The new agent crashed in 1 trial, and the base in 0." in done.stdout
