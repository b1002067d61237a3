"""Decides whether two names mean the same model. Users, agents and providers each spell it differently."""

import re
from functools import lru_cache
from typing import NamedTuple

_OPEN_CHOICE = re.compile(r"auto(-gemini.*)?|best|default|opusplan")
_FAMILIES = re.compile(r"haiku|sonnet|opus|fable|mythos|pro|flash(-lite)?")
# These words do not tell one family from another.
_FAMILY_EXTRAS = {"claude", "gemini", "preview"}
# A cloud's prefix, a route and a context size do not make another model.
_DECORATION = re.compile(
    r"^([a-z-]+\.)?anthropic\.|-v\d:\d$|(?<=\d)-v\d(?=@|$)|:(latest|free|nitro|floor)$|-customtools$|\.gguf$"
)
_SNAPSHOT = re.compile(r"[-@](20\d\d-?\d\d-?\d\d|\d\d-20\d\d|[01]\d-?[0-3]\d|0\d\d|latest)$")


class _ParsedName(NamedTuple):
    """Splits a model's name into parts. claude-sonnet-4-5 is also sold as claude-4.5-sonnet."""

    words: frozenset[str]
    version: tuple[str, ...]
    # The digits of its date. Empty if the name stands for every snapshot.
    snapshot: str


def without_variant(name: str) -> str:
    """Drops a suffix such as `[1m]`, which agents never send to the provider."""
    return name.partition("[")[0]


def is_open_choice(name: str) -> bool:
    """Whether the name leaves the choice of model to the agent or a router, as `auto` does."""
    return not name or bool(_OPEN_CHOICE.fullmatch(_last_part(name)))


def is_family(name: str) -> bool:
    """Whether the name is a family, such as `sonnet`, which agents expand to its newest model."""
    return bool(_FAMILIES.fullmatch(_last_part(name)))


def is_same_model(named: str, other: str) -> bool:
    """Whether `other` is the model that `named` asks for, or a dated snapshot of it."""
    wanted = _parse(named)
    actual = _parse(other)
    if is_family(named) or (named.endswith("-latest") and not wanted.version):
        return wanted.words - _FAMILY_EXTRAS == actual.words - _FAMILY_EXTRAS
    snapshots_agree = wanted.snapshot == actual.snapshot or not (wanted.snapshot and actual.snapshot)
    return (wanted.words, wanted.version) == (actual.words, actual.version) and snapshots_agree


def _last_part(name: str) -> str:
    return without_variant(name).rpartition("/")[2].lower()


# Judging one call compares the names of all the trial's earlier calls.
@lru_cache(256)
def _parse(name: str) -> _ParsedName:
    plain = _DECORATION.sub("", _last_part(name))
    snapshot = _SNAPSHOT.search(plain)
    parts = re.findall(r"[^\W_]+", _SNAPSHOT.sub("", plain))
    version = [part for part in parts if part.isdigit()]
    # claude-opus-4-0 is claude-opus-4.
    if len(version) > 1 and version[-1] == "0":
        version.pop()
    words = frozenset(part for part in parts if not part.isdigit())
    snapshot_digits = re.sub(r"\D", "", snapshot[1]) if snapshot else ""
    return _ParsedName(words, tuple(version), snapshot_digits)
