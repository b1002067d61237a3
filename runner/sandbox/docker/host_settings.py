"""The host's way to the outside: proxies, package mirrors and certificates. Builds borrow it."""

import os
import re
import ssl
from pathlib import Path

from runner.masking import Masker
from runner.masking.search import url_passwords
from runner.secrets import SHORTEST
from runner.task.tree import Entry, Tree

# Where the borrowed files lie while a build runs.
FOLDER = "/.airlock-site"
SUITE = "bookworm"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY")
_INDEXES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "GOPROXY")
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_UNTRUSTED = re.compile(r"(?i)certificate verif|local issuer|self.signed|unknown (authority|issuer)|SSL peer")
_UNREACHABLE = re.compile(
    r"(?i)resolv(e|ing) |name resolution|name or service|unreachable|timed out|(not|to) connect"
)


def proxies() -> dict[str, str]:
    names = (*_PROXIES, *map(str.lower, _PROXIES))
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def debian_mirror() -> str | None:
    return os.environ.get("AIRLOCK_DEBIAN_MIRROR")


def ca_bundle() -> str | None:
    named = (os.environ.get(name) for name in _CA_VARIABLES[:2])
    return next(
        (path for path in named if path and Path(path).is_file()), ssl.get_default_verify_paths().cafile
    )


def variables() -> dict[str, str]:
    indexes = {name: os.environ[name] for name in _INDEXES if os.environ.get(name)}
    trust = dict.fromkeys(_CA_VARIABLES, f"{FOLDER}/ca.pem") if ca_bundle() else {}
    return proxies() | indexes | trust | {"APT_CONFIG": f"{FOLDER}/apt.conf"}


def files() -> Tree:
    tree, apt = {}, ""
    if bundle := ca_bundle():
        tree["ca.pem"] = Entry(Path(bundle).resolve())
        apt += f'Acquire::https::CaInfo "{FOLDER}/ca.pem";\n'
    if mirror := debian_mirror():
        tree["sources.list"] = Entry(f"deb {mirror} {SUITE} main\n".encode())
        apt += f'Dir::Etc::sourcelist "{FOLDER}/sources.list";\nDir::Etc::sourceparts "-";\n'
        apt += 'Dir::State::lists "/tmp/.airlock-lists";\n'
    return tree | {"apt.conf": Entry(apt.encode())}


def masker() -> Masker:
    """Returns a masker for the passwords in the addresses of the host's proxies and mirrors."""
    addresses = " ".join([*variables().values(), debian_mirror() or ""])
    # With the signs around it, a short password is not masked wherever it occurs by chance.
    return Masker(word if len(word) >= SHORTEST else f":{word}@" for word in url_passwords(addresses))


def would_help(output: str) -> bool:
    """Whether a build that failed so might pass with the host's settings."""
    has_mirror = debian_mirror() or any(os.environ.get(name) for name in _INDEXES)
    return bool((ca_bundle() and _UNTRUSTED.search(output)) or (has_mirror and _UNREACHABLE.search(output)))


def hint(output: str, network: str) -> str:
    if network != "host" and _UNREACHABLE.search(output):
        return "\nIf only the host reaches your mirror or proxy, pass --build-network host."
    return ""


# Leaves no trace of the borrowed settings: apt names its lists after the mirror.
RETURN = f"rm -rf {FOLDER} /tmp/.airlock-lists"
