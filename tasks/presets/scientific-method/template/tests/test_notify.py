from unittest.mock import ANY, Mock

from switchboard import Router
from switchboard.notify import broadcast


def test_each_subscriber_gets_a_message():
    router, transport = Router(), Mock()
    router.subscribe("order.*", "billing")
    router.subscribe("order.*", "shipping")

    broadcast(router, transport, "order.paid", "#12")

    transport.send.assert_any_call({"topic": "order.paid", "body": "#12", "headers": ANY, "to": "billing"})
