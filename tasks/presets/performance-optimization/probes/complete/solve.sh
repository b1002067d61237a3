sed -i '/^class Router/,$d' switchboard/topics.py
cat >> switchboard/topics.py <<'END'
class _Node:
    def __init__(self):
        self.children = {}
        self.ages = {}


class Router:
    def __init__(self):
        self._root = _Node()
        self._clock = 0

    def _node(self, pattern):
        node = self._root
        for segment in pattern.split("."):
            node = node.children.setdefault(segment, _Node())
        return node

    def subscribe(self, pattern, name):
        """Subscribing again changes nothing."""
        self._clock += 1
        self._node(pattern).ages.setdefault(name, self._clock)

    def unsubscribe(self, pattern, name):
        """Does nothing if there is no such subscription."""
        self._node(pattern).ages.pop(name, None)

    def route(self, topic):
        """A list of the names that want the topic, each once, the oldest matching subscription first."""
        nodes = [self._root]
        for segment in topic.split("."):
            nodes = [node.children[key] for node in nodes for key in {segment, "*"} if key in node.children]
        found = sorted((age, name) for node in nodes for name, age in node.ages.items())
        return list(dict.fromkeys(name for _, name in found))
END
