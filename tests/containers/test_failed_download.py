"""Tests the reason of a trial whose verifier cannot download its test runner."""

import pytest

from tests.support import write_files

FAILURE = "curl: (6) Could not resolve host: downloads.test"
# Stand-ins print what apt and curl would, so that nothing is asked of any network.
VERIFIER = f"""#!/bin/bash
apt-get() {{
    for n in $(seq 40); do echo "Get:$n http://mirror.test/debian Packages [404 kB]"; done
    echo "W: Failed to fetch http://mirror.test/extra/InRelease" >&2
}}
curl() {{ echo "{FAILURE}" >&2; return 6; }}
apt-get update
curl -LsSf https://downloads.test/install.sh | sh
if downloaded-runner /tests; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
"""


@pytest.mark.parametrize("solution", [{}, {"solution/solve.sh": "touch done.txt"}])
def test_the_reason_quotes_the_download_that_failed(airlock, solution):
    toml = '[environment]\ndocker_image = "airlock-base"\nworkdir = "/app"\nallow_internet = false\n'
    files = {"task.toml": toml, "instruction.md": "Create done.txt.", "tests/test.sh": VERIFIER}
    task = write_files(airlock.folder / "task", files | solution)
    trial = airlock.trial(task, "touch done.txt", "--retries=0", code=125)
    assert FAILURE in trial.reason and "mirror.test" not in trial.reason
