from types import SimpleNamespace

from switchboard.notify import broadcast


def deliver(names, down=(), **options):
    """What a queueing transport holds afterwards, and what broadcast() returned."""
    queue = []

    def send(message):
        if message["to"] in down:
            raise ConnectionError
        queue.append(message)

    router = SimpleNamespace(route=lambda topic: list(names))
    return queue, broadcast(router, SimpleNamespace(send=send), "user.new", "hello", **options)


def test_queued_messages_keep_their_recipients():
    queue, _ = deliver("abc")
    assert [message["to"] for message in queue] == ["a", "b", "c"]


def test_queued_messages_keep_their_headers():
    queue, _ = deliver("ab", headers={"trace": "t9"})
    assert [message["headers"] for message in queue] == [{"trace": "t9", "sequence": n} for n in (1, 2)]


def test_a_later_broadcast_leaves_the_queue_alone():
    queue, _ = deliver("a")
    deliver("xyz")
    assert queue == [{"to": "a", "topic": "user.new", "body": "hello", "headers": {"sequence": 1}}]


def test_callers_headers_are_untouched():
    mine = {"trace": "t9"}
    deliver("a", headers=mine)
    assert mine == {"trace": "t9"}


def test_goes_on_past_an_unreachable_subscriber():
    queue, unreached = deliver("abc", down="ab")
    assert (len(queue), unreached) == (1, ["a", "b"])
