"""Passes the host's proxies, package mirrors and certificates to builds, so that they can download.

The settings are there only while a build runs. No finished image holds them.
"""

import os
import re
import ssl
from collections.abc import Iterable
from pathlib import Path

from runner.host_proxy import proxy_addresses
from runner.masking import Masker
from runner.masking.search import url_passwords
from runner.secrets import SHORTEST
from runner.task.tree import Entry, Tree

DEBIAN_SUITE = "bookworm"
# A build's container has the files of `files()` in this folder.
FOLDER = "/.airlock-site"
# apt names its lists after the mirror, so they must not stay in the image either.
_APT_LISTS = "/tmp/.airlock-lists"
# This command removes every trace of the settings from a build's container.
REMOVE_COMMAND = f"rm -rf {FOLDER} {_APT_LISTS}"

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY")
_INDEX_VARIABLES = (
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_PYTHON_INSTALL_MIRROR",
    "NPM_CONFIG_REGISTRY",
    "GOPROXY",
)
# The host's certificates are looked for in the first of these lists, and a build gets all of the second.
_HOST_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
_BUILD_CA_VARIABLES = (
    *_HOST_CA_VARIABLES,
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
)
_UNTRUSTED = re.compile(r"(?i)certificate verif|local issuer|self.signed|unknown (authority|issuer)|SSL peer")
_UNREACHABLE = re.compile(
    r"(?i)resolv(e|ing) |name resolution|name or service|unreachable|timed out|(not|to) connect"
)


def proxies() -> dict[str, str]:
    """Returns the host's proxy variables, in every spelling that some tool of a build needs."""
    values = _host_values([*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES)])
    if exempt := values.get("no_proxy") or values.get("NO_PROXY"):
        values = {"no_proxy": exempt, "NO_PROXY": exempt} | values
    # apt reads only these two names, in lower case and with a scheme.
    for scheme, address in proxy_addresses().items():
        values[f"{scheme}_proxy"] = values[f"{scheme.upper()}_PROXY"] = address
    return values


def debian_mirror() -> str | None:
    return os.environ.get("AIRLOCK_DEBIAN_MIRROR")


def ca_bundle() -> str | None:
    """Returns the file of the certificates that the host trusts, if it has one."""
    for path in _host_values(_HOST_CA_VARIABLES).values():
        if Path(path).is_file():
            return path
    return ssl.get_default_verify_paths().cafile


def variables() -> dict[str, str]:
    """Returns the variables that make a build's tools use the host's settings."""
    values = proxies() | _host_values(_INDEX_VARIABLES)
    # uv does not read pip's settings.
    if "PIP_INDEX_URL" in values:
        values.setdefault("UV_DEFAULT_INDEX", values["PIP_INDEX_URL"])
    if ca_bundle():
        values |= dict.fromkeys(_BUILD_CA_VARIABLES, f"{FOLDER}/ca.pem")
    values["APT_CONFIG"] = f"{FOLDER}/apt.conf"
    return values


def files() -> Tree:
    """Returns the files that `variables()` refers to, by their paths in FOLDER."""
    tree = {}
    apt_config = ""
    if bundle := ca_bundle():
        tree["ca.pem"] = Entry(Path(bundle).resolve())
        apt_config += f'Acquire::https::CaInfo "{FOLDER}/ca.pem";\n'
    if mirror := debian_mirror():
        tree["sources.list"] = Entry(f"deb {mirror} {DEBIAN_SUITE} main\n".encode())
        apt_config += f'Dir::Etc::sourcelist "{FOLDER}/sources.list";\n'
        apt_config += 'Dir::Etc::sourceparts "-";\n'
        apt_config += f'Dir::State::lists "{_APT_LISTS}";\n'
    tree["apt.conf"] = Entry(apt_config.encode())
    return tree


def masker() -> Masker:
    """Returns a masker for the passwords in the addresses of the host's proxies and mirrors."""
    addresses = " ".join([*variables().values(), debian_mirror() or ""])
    # A short password is masked only between : and @, and not wherever it occurs by chance.
    return Masker(word if len(word) >= SHORTEST else f":{word}@" for word in url_passwords(addresses))


def might_fix(output: str) -> bool:
    """Returns True if a build that failed with this output might pass with the host's settings."""
    if ca_bundle() and _UNTRUSTED.search(output):
        return True
    has_mirror = debian_mirror() or _host_values(_INDEX_VARIABLES)
    return bool(has_mirror and _UNREACHABLE.search(output))


def network_advice(output: str, build_network: str) -> str:
    """Returns a line to add to a failed build's output if it could not connect, and otherwise nothing."""
    if build_network != "host" and _UNREACHABLE.search(output):
        return "\nIf only the host reaches your mirror or proxy, pass --build-network host."
    return ""


def _host_values(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}
