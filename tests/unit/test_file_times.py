"""Tests the times that an agent's files get, from which build tools decide what is stale."""

import time

from runner.sandbox.apply import LONG_AGO, file_times
from tests.unit.workspaces import task_image_of


def oldest_first(times):
    assert len(set(times.values())) == len(times)
    return sorted(times, key=times.get)


def test_files_keep_the_order_in_which_they_were_written(airlock):
    task_image = task_image_of(airlock, "b.c")
    script = "touch -t 200101010000 b.c; touch -t 200201010000 b.o"
    changes = task_image.changes({"b.c": "new", "b.o": b"\0"}, script)
    assert oldest_first(file_times(task_image, changes)) == ["b.c", "b.o"]


def test_a_source_that_was_restored_counts_as_written(airlock):
    task_image = task_image_of(airlock, "restored.c untouched.c")
    changes = task_image.changes({"a.o": b"\0"}, "touch -t 209901010000 restored.c")
    assert oldest_first(file_times(task_image, changes)) == ["a.o", "restored.c"]


def test_times_in_the_past_and_the_future_move_into_the_last_second(airlock):
    task_image = task_image_of(airlock, "")
    changes = task_image.changes(script="touch -t 200101010000 past.c; touch -t 209901010000 future.c")
    before = time.time()
    times = file_times(task_image, changes)
    assert before - 1 < times["past.c"] < times["future.c"] <= time.time()


def test_within_one_second_sources_come_after_what_may_be_built_from_them(airlock):
    task_image = task_image_of(airlock, "a.c")
    changes = task_image.changes({"a.c": "new", "b.c": "new", "c.o": b"\0"}, "touch -t 200101010000 *")
    assert oldest_first(file_times(task_image, changes)) == ["c.o", "b.c", "a.c"]


def test_a_stale_file_becomes_older_than_every_source(airlock):
    task_image = task_image_of(airlock, "")
    changes = task_image.changes({"generated.c": "new"})
    assert file_times(task_image, changes, stale={"generated.c"}) == {"generated.c": LONG_AGO}
