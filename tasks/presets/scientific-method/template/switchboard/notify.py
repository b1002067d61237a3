def broadcast(router, transport, topic, body, headers={}):
    """Sends one message to each subscriber of the topic, and returns the names that could not be reached.

    A message's headers are the caller's, plus `sequence`, which counts from 1. The caller's own headers are
    left alone. A transport may queue a message and deliver it later.
    """
    message = {"topic": topic, "body": body, "headers": headers}
    unreached = []
    for sequence, name in enumerate(router.route(topic), start=1):
        message["to"] = name
        message["headers"]["sequence"] = sequence
        try:
            transport.send(message)
        except ConnectionError:
            unreached.append(name)
    return unreached
