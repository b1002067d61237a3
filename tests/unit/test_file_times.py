"""The times that an agent's files get, by which build tools tell what is stale."""

import time

from runner.sandbox.file_times import LONG_AGO, file_times
from tests.unit.workspaces import environment_of


def oldest_first(times):
    assert len(set(times.values())) == len(times)
    return sorted(times, key=times.get)


def test_files_keep_their_order_and_a_restored_source_counts_as_written(airlock):
    environment = environment_of(airlock, "a.c b.c untouched.c")
    script = "touch -t 200101010000 b.c; touch -t 200201010000 b.o; touch -t 209901010000 a.c"
    changes = environment.changes({"b.c": "new", "b.o": b"\0"}, script)
    before, times = time.time(), file_times(environment, changes)
    assert oldest_first(times) == ["b.c", "b.o", "a.c"]
    assert before - 1 < times["b.c"] < times["a.c"] <= time.time()


def test_within_one_second_sources_come_after_what_may_be_built_from_them(airlock):
    environment = environment_of(airlock, "c.c")
    changes = environment.changes({"a.o": b"\0", "b.c": "new", "c.c": "new"}, "touch -t 200101010000 *")
    assert oldest_first(file_times(environment, changes)) == ["a.o", "b.c", "c.c"]
    assert file_times(environment, changes, stale={"b.c"})["b.c"] == LONG_AGO
