"""Tells whether two names mean the same model. Users, agents and providers each spell one differently."""

import re
from functools import lru_cache
from typing import NamedTuple

# With one of these, the user leaves the choice of model to the agent or to a router.
_OPEN_CHOICE = re.compile(r"auto(-gemini.*)?|best|default|opusplan")
# Agents expand these to the newest model of that family.
_FAMILIES = re.compile(r"haiku|sonnet|opus|fable|mythos|pro|flash(-lite)?")
_FAMILY_EXTRAS = {"claude", "gemini", "preview"}
# A cloud's prefix, a route and a context size do not make another model.
_DECORATION = re.compile(r"^([a-z]+\.)?anthropic\.|-v\d:\d$|:(latest|free|nitro|floor)$|-customtools$")
_SNAPSHOT = re.compile(r"[-@](20\d\d-?\d\d-?\d\d|\d\d-20\d\d|[01]\d-?[0-3]\d|0\d\d|latest)$")


class _Name(NamedTuple):
    words: frozenset[str]
    version: tuple[str, ...]
    # The digits of its date. Empty if the name stands for every snapshot.
    snapshot: str


def without_variant(name: str) -> str:
    """Drops a suffix such as `[1m]`, which agents never send to the provider."""
    return name.partition("[")[0]


def is_open_choice(name: str) -> bool:
    return not name or bool(_OPEN_CHOICE.fullmatch(_last_part(name)))


def is_family(name: str) -> bool:
    return bool(_FAMILIES.fullmatch(_last_part(name)))


def is_same_model(named: str, other: str) -> bool:
    """Whether `other` is the model that `named` asks for, or a dated snapshot of it."""
    ours, theirs = _parse(named), _parse(other)
    if is_family(named) or (named.endswith("-latest") and not ours.version):
        return ours.words - _FAMILY_EXTRAS == theirs.words - _FAMILY_EXTRAS
    snapshots_agree = ours.snapshot == theirs.snapshot or not (ours.snapshot and theirs.snapshot)
    return (ours.words, ours.version) == (theirs.words, theirs.version) and snapshots_agree


def _last_part(name: str) -> str:
    return without_variant(name).rpartition("/")[2].lower()


@lru_cache(256)
def _parse(name: str) -> _Name:
    """Words and numbers are kept apart, since claude-sonnet-4-5 is also sold as claude-4.5-sonnet."""
    plain = _DECORATION.sub("", _last_part(name))
    snapshot = _SNAPSHOT.search(plain)
    parts = re.findall(r"[^\W_]+", _SNAPSHOT.sub("", plain))
    version = [part for part in parts if part.isdigit()]
    if len(version) > 1 and version[-1] == "0":
        version.pop()
    words = frozenset(part for part in parts if not part.isdigit())
    return _Name(words, tuple(version), re.sub(r"\D", "", snapshot[1]) if snapshot else "")
