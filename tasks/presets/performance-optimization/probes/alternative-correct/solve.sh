# No tree: an index for each placing of the stars, rebuilt after a change.
sed -i -e '/^        names = \[\]/,$d' \
  -e 's/^\( *\)self._subscriptions\( = \[\]\|\.append.*\|\.remove.*\)/&\n\1self._index = None/' switchboard/topics.py
cat >> switchboard/topics.py <<'END'
        if self._index is None:
            self._index = {}
            for place, (pattern, name) in enumerate(self._subscriptions):
                stars = tuple(part == "*" for part in pattern.split("."))
                self._index.setdefault(stars, {}).setdefault(pattern, []).append((place, name))
        parts, hits = topic.split("."), []
        for stars, patterns in self._index.items():
            if len(stars) == len(parts):
                hits += patterns.get(".".join("*" if star else part for star, part in zip(stars, parts)), [])
        return [*{name: None for _, name in sorted(hits)}]
END
