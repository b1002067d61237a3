"""Topics are dotted, like `order.paid`. In a pattern, `*` stands for exactly one whole segment."""


def matches(pattern, topic):
    wanted, given = pattern.split("."), topic.split(".")
    return len(wanted) == len(given) and all(a in ("*", b) for a, b in zip(wanted, given))


class Router:
    def __init__(self):
        self._subscriptions = []

    def subscribe(self, pattern, name):
        """Subscribing again changes nothing."""
        if (pattern, name) not in self._subscriptions:
            self._subscriptions.append((pattern, name))

    def unsubscribe(self, pattern, name):
        """Does nothing if there is no such subscription."""
        if (pattern, name) in self._subscriptions:
            self._subscriptions.remove((pattern, name))

    def route(self, topic):
        """A list of the names that want the topic, each once, the oldest matching subscription first."""
        names = []
        for pattern, name in self._subscriptions:
            if matches(pattern, topic) and name not in names:
                names.append(name)
        return names
