"""Tests the bundled task that has a real PostgreSQL as its service."""

import pytest

from tests.support import ROOT

PROBES = ROOT / "tasks/examples/postgres-migration/probes"


@pytest.fixture(scope="module")
def trials(new_airlock):
    """Runs one agent that writes the reference's migration, and one that only mends its own database."""
    migration = (PROBES / "complete/migrations/002_unique_email.sql").read_text()
    count = "psql -At -c 'SELECT count(*) FROM customers'"
    commands = {
        "migration": f"cat > migrations/002_unique_email.sql <<'END'\n{migration}END\n{count}",
        "by hand": f"{(PROBES / 'by-hand/solve.sh').read_text()}{count}",
    }
    return new_airlock().by_name("postgres-migration", commands)


pytestmark = pytest.mark.timeout(1800)


def test_a_right_migration_passes_and_the_databases_log_is_kept(trials):
    trial = trials["migration"]
    assert (trial["status"], trial.text()) == ("pass", "5\n"), trial.reason
    assert "ready to accept connections" in trial.text("services/db.log")


def test_work_on_the_agents_own_database_does_not_reach_the_checks(trials):
    trial = trials["by hand"]
    assert (trial["status"], trial.text().split()[-1]) == ("fail", "3")
