import random
import re
import sys

import pytest

from switchboard.topics import Router, matches


def lines_run(shape, size):
    router = Router()
    for number in range(size):
        router.subscribe(shape.format(number), f"s{number}")
    router.route("warm.up.call")
    topics = [shape.format(number).replace("*", "any") for number in range(5, 100, 20)]
    count = 0

    def tracer(frame, event, argument):
        nonlocal count
        count += event == "line"
        return tracer

    sys.settrace(tracer)
    try:
        found = [router.route(topic) for topic in topics]
    finally:
        sys.settrace(None)
    assert found == [[f"s{number}"] for number in range(5, 100, 20)]
    return count


@pytest.mark.parametrize("shape", ["eu.order.n{}", "n{}.order.*", "eu.*.n{}", "*.n{}.*"])
def test_cost_does_not_grow(shape):
    assert lines_run(shape, 2000) <= 2 * lines_run(shape, 100)


def test_random_use_gives_the_same_results():
    dice, router, live = random.Random(6), Router(), {}

    def dotted(segments):
        return ".".join(dice.choices(segments, k=dice.randint(1, 3)))

    for _ in range(1500):
        pair = dotted(["a", "b", "*"]), dice.choice("pqrst")
        if dice.random() < 0.5:
            router.subscribe(*pair)
            live.setdefault(pair, re.compile(re.escape(pair[0]).replace(r"\*", "[^.]*")))
        else:
            router.unsubscribe(*pair)
            live.pop(pair, None)
        topic = dotted(["a", "b", "ab", "*", ""])
        wanted = dict.fromkeys(name for (_, name), regex in live.items() if regex.fullmatch(topic))
        assert router.route(topic) == list(wanted)


def test_a_star_inside_a_segment_is_plain_text():
    router = Router()
    router.subscribe("a*", "p")
    assert (router.route("ab"), router.route("a*")) == ([], ["p"])
    assert not matches("a*", "ab")


def test_caller_may_change_the_result():
    router = Router()
    router.subscribe("a", "p")
    router.route("a").clear()
    assert router.route("a") == ["p"]
