"""`airlock audit .` passes."""

from runner.authoring.audit import audit
from tests.support import ROOT


def test_this_repository_passes():
    found = audit(ROOT)
    assert found.problems == []
    assert "tasks/smoke/fix-bug" in found.tasks
