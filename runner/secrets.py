"""Decides which values are secrets, and finds them again by the names of their variables.

The rule: a value of eight characters or more that is taken from the host's environment is a secret, whatever
its name. So is a value that is written out in a flag or an agent's files and looks like one. Stored
files name the variable, and never hold the value.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from itertools import count

from runner.errors import BadInput
from runner.masking import Masker
from runner.masking.search import url_passwords

SHORTEST = 8
_REFERENCE = re.compile(r"\$\$(?=\{)|\$\{(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile(r"(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(?:^|_)(?:PASS|PAT))(_?\d+)?$")
# A long run of both letters and digits, or the prefix that most model providers give their keys.
_KEY_SHAPE = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}|\bsk-\S{8}", re.ASCII)
# Written-out secrets wait in variables with this prefix, which a local cluster's workers inherit.
_REGISTERED = "AIRLOCK_SECRET_"


def expand(values: Mapping[str, str]) -> dict[str, str]:
    """Fills ${VAR} and ${VAR:-fallback} from the host. $${ is a literal ${."""

    def fill(found: re.Match[str]) -> str:
        if found[1] is None:
            return "$"
        if found[1] not in os.environ and found[2] is None:
            raise BadInput(f"needs the variable {found[1]}. Export it, and run again.")
        return os.environ.get(found[1]) or found[2] or ""

    return {name: _REFERENCE.sub(fill, value) for name, value in values.items()}


def referenced_in(texts: Iterable[str]) -> list[str]:
    """Returns the names of the variables that `expand` would take from the host."""
    return [found[1] for text in texts for found in _REFERENCE.finditer(text) if found[1]]


def masker_for(names: Iterable[str], shortest: int = SHORTEST) -> Masker:
    """Returns a masker for those of these variables that this host has, and that are long enough."""
    values = {name: value_of(name) or "" for name in names}
    return Masker({name: value for name, value in values.items() if len(value) >= shortest})


def value_of(name: str) -> str | None:
    return os.environ.get(name, os.environ.get(_REGISTERED + name))


def secret_names_on_host() -> list[str]:
    return [name for name in os.environ if has_secret_name(name) and not name.startswith(_REGISTERED)]


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def looks_secret(name: str, value: str) -> bool:
    """Judges a value that is written out, of which nobody can tell where it came from."""
    if len(value) < SHORTEST:
        return False
    on_host = (os.environ.get(other) for other in (name, *secret_names_on_host()))
    return has_secret_name(name) or value in on_host or bool(url_passwords(value) or _KEY_SHAPE.search(value))


def register(name: str, value: str) -> str:
    """Makes a written-out secret known to this process. Returns its variable, which is `name` if free."""
    # The environment holds bytes, whatever the locale can spell.
    value = os.fsdecode(value.encode(errors="surrogateescape"))
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    variable = next(name for name in names if value_of(name) in (None, value))
    os.environ[_REGISTERED + variable] = value
    return variable


def checksums(names: Iterable[str], mask: Masker) -> dict[str, str]:
    """Each has 16 bits: enough to notice another value, and too few to confirm a guess."""
    return {name: _checksum(mask.secrets[name]) for name in sorted(names)}


def required(names: Iterable[str], needed_by: str) -> dict[str, str]:
    """Returns the values of these variables, or raises BadInput that asks for them."""
    values = {name: value_of(name) for name in names}
    if missing := [name for name, value in values.items() if not value]:
        them = "it" if len(missing) == 1 else "them"
        raise BadInput(
            f"{needed_by} was stored without the value of {', '.join(missing)}. Export {them}, and run again."
        )
    return {name: value for name, value in values.items() if value}


def changed(stored_checksums: Mapping[str, str]) -> list[str]:
    """Returns the variables that have another value than when the checksums were taken."""
    return [name for name, then in stored_checksums.items() if _checksum(value_of(name) or "") != then]


def require_unchanged(stored_checksums: Mapping[str, str], needed_by: str) -> dict[str, str]:
    values = required(stored_checksums, needed_by)
    if others := changed(stored_checksums):
        raise BadInput(f"{needed_by} was stored when {others[0]} had another value. Export that value.")
    return values


def _checksum(value: str) -> str:
    return hashlib.sha256(os.fsencode(value.strip())).hexdigest()[:4]
