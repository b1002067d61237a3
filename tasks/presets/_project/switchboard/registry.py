from switchboard.text import slugify


class Registry:
    def __init__(self, parent=None):
        self._parent = parent
        self._entries = {}
        self._aliases = {}
        self._found = {}

    def register(self, name, handler, priority=0):
        key = slugify(name)
        if key not in self._entries or priority > self._entries[key][0]:
            self._entries[key] = (priority, handler)
            self._found.clear()

    def alias(self, name, target):
        self._aliases[slugify(name)] = slugify(target)

    def find(self, name):
        key = slugify(name)
        key = self._aliases.get(key, key)
        if key in self._entries:
            return self._entries[key][1]
        if self._parent and self._found.get(key) is None:
            self._found[key] = self._parent.find(key)
        return self._found.get(key)
