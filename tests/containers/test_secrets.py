"""What goes into a container by --secret comes out masked."""

import json

from tests.provider import files_holding, write_script

SECRET = 'made-up/"login"+91c4e7'
SPILL = r"""
env; echo "$LOGIN" >&2
printf %s "$LOGIN" | head -c 9; sleep 0.2; printf '%s\n' "$LOGIN" | tail -c +10
echo "token=$LOGIN" | tee kept.txt .agent/notes.md
touch "name-$PLAIN_TOKEN" ".agent/$PLAIN_TOKEN"; ln -s "$PLAIN_TOKEN" link
python3 -c '
import json, os, urllib.request
body = {"model": "m", "messages": [{"role": "user", "content": json.dumps(dict(os.environ))}]}
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()).read()'
echo "The login is $LOGIN"
"""
# It fails, and so its output goes into the grade and the reports.
SHOW = {"run": 'cat kept.txt; ls; echo "$LOGIN"; exit 1'}


def test_a_secret_is_in_no_stored_file_and_a_replay_needs_none(airlock):
    for grading in ("sealed", "snapshot", "live"):
        airlock.task(f"suite/{grading}", grading=grading, checks=[SHOW, {"file": "kept.txt", "equals": "no"}])
    secrets = {"LOGIN": SECRET, "PLAIN_TOKEN": "made-up-by-its-name"}
    flags = ("--secret=LOGIN", "--env=PLAIN_TOKEN", write_script(airlock, {"steps": [{"say": "Noted."}]}))
    done = airlock("run", "suite", "--agent-cmd", SPILL, *flags, "-v", env=secrets, code=1)
    assert "The agent can read PLAIN_TOKEN, LOGIN" in done.stderr
    for telltale in ("91c4e7", "by-its-name"):
        assert files_holding(airlock.folder, telltale) == []
        assert telltale not in done.stdout + done.stderr
    for trial in airlock.trials():
        assert trial["final_message"].endswith("The login is [masked]")
        assert "token=[masked]" in json.dumps(trial["grade"])
        masked = set(files_holding(trial.folder, "[masked]"))
        assert {"changes.tar.gz", "changes.diff", "agent/notes.md", "model/pieces.jsonl"} <= masked
    assert airlock.json("repro", airlock.trials()[1].folder, "--replay")["changes_match"]
