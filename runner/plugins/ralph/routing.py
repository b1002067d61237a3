"""Diagnoses the routing of a Ralph run: whether each hat had its own iteration, and published one event."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from runner.plugins.ralph.logs import SAME_MOMENT_MS, RalphIteration, RalphRun
from runner.plugins.ralph.preset import REJECTIONS
from runner.report.model import Routing, RoutingStep
from runner.text import counted

Diagnosis = Literal["good", "several_hats", "recovery_loops", "no_events"]

# This share of the iterations may go wrong in one way before that becomes the diagnosis.
_TOLERANCE = 0.25
# The evidence quotes at most this many iterations, and this many phrases of each.
_MAX_EXAMPLES = 3
_MAX_TOPICS_SHOWN = 10
_ADVICE: dict[Diagnosis, str] = {
    "good": "Routing works: about one event an iteration.",
    "several_hats": (
        "One iteration plays several hats, so they share a context. Check that each hat's instructions end "
        "with one `ralph emit` and say to stop there."
    ),
    "recovery_loops": (
        "Iterations end without an event, and Ralph spends more on waking the loop again. Check that each "
        "hat names the exact `ralph emit` to run on every outcome, or give it `default_publishes`."
    ),
    "no_events": (
        "No hat ever handed on. Check in output.log that the backend starts and can run `ralph emit`, and in "
        "the preset that `starting_event` wakes a hat whose instructions say what to emit."
    ),
}


def diagnose(run: RalphRun, promise: str) -> Routing:
    """Returns the diagnosis of a run, which metrics.json stores under the key `routing`."""
    diagnosis = _classify(run)
    return Routing(
        diagnosis=diagnosis,
        evidence=list(_evidence(run)),
        advice=_ADVICE[diagnosis],
        timeline=_timeline(run, promise),
    )


def _classify(run: RalphRun) -> Diagnosis:
    if not run.hat_events:
        return "no_events"
    tolerated = _TOLERANCE * len(run.iterations)
    extra_hats = sum(_hats_played(iteration) - 1 for iteration in run.iterations)
    recoveries = max(_topic_counts(run)["task.resume"], len(_silent_iterations(run)))
    if recoveries > max(extra_hats, tolerated, 1):
        return "recovery_loops"
    if extra_hats >= tolerated:
        return "several_hats"
    return "good"


def _timeline(run: RalphRun, promise: str) -> list[RoutingStep]:
    timeline = [
        RoutingStep(iteration=iteration.number, hat=iteration.hat, events=iteration.topics)
        for iteration in run.iterations
    ]
    if timeline and run.reached(promise):
        timeline[-1].events.append(promise)
    return timeline


def _evidence(run: RalphRun) -> Iterator[str]:
    topic_counts = _topic_counts(run)
    totals = f"{counted(len(run.hat_events), 'event')} in {counted(len(run.iterations), 'iteration')}"
    yield f"{totals}, not counting {run.bookkeeping_count} of Ralph's own."
    if silent := _silent_iterations(run):
        hats = ", ".join(dict.fromkeys(iteration.hat for iteration in silent))
        yield (
            f"{counted(len(silent), 'iteration')} before the last published nothing ({hats}), "
            f"and Ralph sent task.resume {counted(topic_counts['task.resume'], 'time')}."
        )
    with_several_hats = [iteration for iteration in run.iterations if _hats_played(iteration) > 1]
    for iteration in with_several_hats[:_MAX_EXAMPLES]:
        yield from _evidence_of_several_hats(iteration)
    for claim, rejection in REJECTIONS.items():
        if times := topic_counts[rejection]:
            yield f"{rejection} came {counted(times, 'time')}: see if {claim} lacks evidence."
    if malformed := topic_counts["event.malformed"]:
        yield f"Ralph could not read {counted(malformed, 'line')} of its events file."


def _evidence_of_several_hats(iteration: RalphIteration) -> Iterator[str]:
    subject = f"Iteration {iteration.number} ({iteration.hat})"
    if _handoff_count(iteration) > 1:
        topics = ", ".join(iteration.topics[:_MAX_TOPICS_SHOWN])
        gaps = [later.time_ms - earlier.time_ms for earlier, later in pairwise(iteration.events)]
        if max(gaps) == 0:
            yield f"{subject} published {topics}, with equal timestamps."
        elif max(gaps) <= SAME_MOMENT_MS:
            yield f"{subject} published {topics}, within {sum(gaps)} ms."
        else:
            yield f"{subject} published {topics}."
    if iteration.switch_phrases:
        phrases = ", ".join(f'"{phrase}"' for phrase in iteration.switch_phrases[:_MAX_EXAMPLES])
        yield f"{subject} said {phrases}, with no banner between."


def _hats_played(iteration: RalphIteration) -> int:
    """Estimates how many hats an iteration played, from its events and from the backend's own words."""
    return max(_handoff_count(iteration), len(iteration.switch_phrases), 1)


def _handoff_count(iteration: RalphIteration) -> int:
    """Counts how often an iteration passed work to another hat. All the events of a wave count as one."""
    count = sum(not event.in_wave for event in iteration.events)
    if any(event.in_wave for event in iteration.events):
        count += 1
    return count


def _silent_iterations(run: RalphRun) -> list[RalphIteration]:
    """Returns the iterations that published nothing, other than the last, which has no hat to pass to."""
    return [iteration for iteration in run.iterations[:-1] if not iteration.events]


def _topic_counts(run: RalphRun) -> Counter[str]:
    return Counter(event.topic for event in run.all_events)
