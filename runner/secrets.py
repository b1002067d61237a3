"""Decides which values are secrets, and finds them again by the names of their variables.

The rule: a value of eight characters or more that is taken from the host's environment is a secret, whatever
its name. So is a value that is written out in a flag or an agent's files and looks like one. Stored
files name the variable, and never hold the value.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping

from runner.errors import BadInput
from runner.masking import Masker
from runner.masking.search import url_passwords

SHORTEST = 8
# Matches ${VAR}, ${VAR:-fallback}, and the first two characters of the escape $${.
_REFERENCE = re.compile(r"\$\$(?=\{)|\$\{(?P<name>\w+)(?::-(?P<fallback>[^}]*))?\}")
_SECRET_NAME = re.compile(r"(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(?:^|_)(?:PASS|PAT))(_?\d+)?$")
# A long run of both letters and digits, or the prefix that most model providers give their keys.
_KEY_SHAPE = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}|\bsk-\S{8}", re.ASCII)
# Written-out secrets are kept in variables with this prefix, so that a local cluster's workers inherit them.
_REGISTERED_PREFIX = "AIRLOCK_SECRET_"


def expand(values: Mapping[str, str]) -> dict[str, str]:
    return {name: expand_text(value) for name, value in values.items()}


def expand_text(text: str) -> str:
    """Fills ${VAR} and ${VAR:-fallback} from the host. $${ is a literal ${."""

    def fill(reference: re.Match[str]) -> str:
        variable, fallback = reference.group("name", "fallback")
        if variable is None:
            return "$"
        if variable not in os.environ and fallback is None:
            raise BadInput(f"needs the variable {variable}. Export it, and run again.")
        return os.environ.get(variable) or fallback or ""

    return _REFERENCE.sub(fill, text)


def referenced_in(texts: Iterable[str]) -> list[str]:
    """Returns the names of the variables that `expand` would take from the host."""
    references = (reference for text in texts for reference in _REFERENCE.finditer(text))
    return [reference["name"] for reference in references if reference["name"]]


def masker_for(names: Iterable[str], shortest: int = SHORTEST) -> Masker:
    """Returns a masker for those of these variables that this host has, and that are long enough."""
    values = {name: value_of(name) or "" for name in names}
    return Masker({name: value for name, value in values.items() if len(value) >= shortest})


def value_of(name: str) -> str | None:
    """Returns the value of a variable of the host, or of a secret that was registered under this name."""
    return os.environ.get(name, os.environ.get(_REGISTERED_PREFIX + name))


def secret_names_on_host() -> list[str]:
    """Returns the host's variables whose names suggest a secret."""
    return [name for name in os.environ if has_secret_name(name) and not name.startswith(_REGISTERED_PREFIX)]


def has_secret_name(name: str) -> bool:
    """Whether a variable's name ends in a word such as KEY, TOKEN or PASSWORD."""
    return bool(_SECRET_NAME.search(name))


def looks_secret(name: str, value: str) -> bool:
    """Guesses whether a written-out value is a secret, from its name, its shape and the host's secrets."""
    if len(value) < SHORTEST:
        return False
    is_on_host = any(os.environ.get(other) == value for other in (name, *secret_names_on_host()))
    has_secret_shape = bool(url_passwords(value) or _KEY_SHAPE.search(value))
    return has_secret_name(name) or is_on_host or has_secret_shape


def register(name: str, value: str) -> str:
    """Makes a written-out secret known to this process, and returns the name of its variable.

    That is `name`, or `name_2`, `name_3` and so on if `name` already has another value.
    """
    # The environment holds bytes, whatever the locale can spell.
    value = os.fsdecode(value.encode(errors="surrogateescape"))
    variable = name
    number = 1
    while value_of(variable) not in (None, value):
        number += 1
        variable = f"{name}_{number}"
    os.environ[_REGISTERED_PREFIX + variable] = value
    return variable


def checksums(names: Iterable[str], mask: Masker) -> dict[str, str]:
    """Returns a checksum of each named secret, which is safe to store.

    It has 16 bits: enough to notice another value, and too few to confirm a guess.
    """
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
    return [name for name, stored in stored_checksums.items() if _checksum(value_of(name) or "") != stored]


def require_unchanged(stored_checksums: Mapping[str, str], needed_by: str) -> dict[str, str]:
    """Returns the values of the stored variables. Raises BadInput if one is missing or has changed."""
    values = required(stored_checksums, needed_by)
    if changed_names := changed(stored_checksums):
        raise BadInput(
            f"{needed_by} was stored when {changed_names[0]} had another value. Export that value."
        )
    return values


def _checksum(value: str) -> str:
    return hashlib.sha256(os.fsencode(value.strip())).hexdigest()[:4]
