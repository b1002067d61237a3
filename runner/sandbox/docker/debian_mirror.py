"""Downloads Debian packages from the host's package mirror, and checks them against its signed index."""

import hashlib
import io
import lzma
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import requests
from debian.deb822 import Deb822, Release
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from runner.errors import Fault
from runner.sandbox.docker import host_settings
from runner.sandbox.docker.host_settings import DEBIAN_SUITE
from runner.text import one_line

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_ADVICE = "Set AIRLOCK_DEBIAN_MIRROR to a Debian mirror's URL, or `docker load` the base image's parent."
_USED_FIELDS = ("Package", "Essential", "Depends", "Pre-Depends", "Provides", "Filename", "SHA256")
_MIRROR_IN_APT_SOURCES = re.compile(r"(?m)^(?:deb |URIs:).*?(https?://\S+/debian)/?(?:\s|$)")
_ALTERNATIVE_NAME = re.compile(r"(?:^|\|)\s*([a-z0-9][a-z0-9+.-]*)")
_CONNECT_SECONDS = 10
_READ_SECONDS = 120


class DebianMirror:
    """Finds a mirror that can be trusted, and reads its index of the packages for one architecture."""

    def __init__(self, architecture: str) -> None:
        self._url, release = _first_trusted_mirror(mirror_urls())
        index_path = f"main/binary-{architecture}/Packages.xz"
        checksums = {entry["name"]: entry["sha256"] for entry in Release(release)["SHA256"]}
        if index_path not in checksums:
            raise Fault("build", f"the package mirror has nothing for {architecture}. {_ADVICE}")
        # An entry stays text until it is needed. Parsing all 60,000 would take a long time and much memory.
        self._entries: dict[str, str] = {}
        # These are the packages that every Debian system has.
        self.essential: list[str] = []
        self._read_index(self._get_verified(f"dists/{DEBIAN_SUITE}/{index_path}", checksums[index_path]))

    def with_dependencies(self, names: Iterable[str]) -> set[str]:
        """Returns the packages with all that they need.

        Among alternatives, a package that is already chosen wins, and otherwise the first that exists.
        """
        chosen: set[str] = set()
        provided: set[str] = set()
        needs = deque([name] for name in names)
        while needs:
            alternatives = needs.popleft()
            if not provided.isdisjoint(alternatives):
                continue
            name = next((name for name in alternatives if name in self._entries), None)
            if name is None:
                raise Fault("build", f"the package mirror has no {alternatives[0]}. {_ADVICE}")
            entry = Deb822(self._entries[name])
            chosen.add(name)
            provided.add(name)
            provided.update(relation[0] for relation in _parse_relations(entry.get("Provides", "")))
            needs.extend(_parse_relations(entry.get("Pre-Depends", "")))
            needs.extend(_parse_relations(entry.get("Depends", "")))
        return chosen

    def download(self, name: str) -> bytes:
        """Returns a package's .deb file."""
        entry = Deb822(self._entries[name])
        return self._get_verified(entry["Filename"], entry["SHA256"])

    def _read_index(self, compressed: bytes) -> None:
        prefixes = tuple(f"{field}: " for field in _USED_FIELDS)
        name = ""
        with io.TextIOWrapper(lzma.LZMAFile(io.BytesIO(compressed)), "utf-8") as lines:
            for line in lines:
                if line.startswith("Package: "):
                    name = line.split()[1]
                    self._entries[name] = ""
                if line.startswith(prefixes):
                    self._entries[name] += line
                if line == "Essential: yes\n":
                    self.essential.append(name)

    def _get_verified(self, path: str, sha256: str) -> bytes:
        try:
            data = _get_with_retries(f"{self._url}/{path}")
        except requests.RequestException as error:
            raise Fault("build", f"the package mirror did not serve {path}: {one_line(str(error))}") from None
        if hashlib.sha256(data).hexdigest() != sha256:
            raise Fault("build", f"the package mirror's {path} does not match its index. Try again later.")
        return data


def _parse_relations(field: str) -> list[list[str]]:
    """Turns a field such as "a (>= 1) | b, c" into the names of its alternatives: [["a", "b"], ["c"]]."""
    return [_ALTERNATIVE_NAME.findall(relation) for relation in field.split(",") if relation.strip()]


def mirror_urls() -> list[str]:
    """Returns AIRLOCK_DEBIAN_MIRROR, or else the Debian mirrors in the host's apt sources."""
    if named := host_settings.debian_mirror():
        return [named.rstrip("/")]
    apt = Path("/etc/apt")
    urls = []
    for file in (apt / "sources.list", *sorted(apt.glob("sources.list.d/*"))):
        with suppress(OSError):
            urls += _MIRROR_IN_APT_SOURCES.findall(file.read_text())
    return list(dict.fromkeys(urls))


def _first_trusted_mirror(urls: list[str]) -> tuple[str, bytes]:
    """Returns the URL and the Release file of the first mirror that answers and can be trusted."""
    cause = "the host's apt sources name no Debian mirror"
    for url in urls:
        try:
            release = _get(f"{url}/dists/{DEBIAN_SUITE}/InRelease")
        except requests.RequestException as error:
            cause = one_line(str(error))
            continue
        if shutil.which("gpgv") and _KEYRING.exists():
            verify = ["gpgv", "--status-fd=2", f"--keyring={_KEYRING}", "--output=-"]
            done = subprocess.run(verify, input=release, capture_output=True)
            # The index has several signatures, and an older keyring knows only some.
            if b"[GNUPG:] GOODSIG" in done.stderr and b"[GNUPG:] BADSIG" not in done.stderr:
                return url, done.stdout
            cause = "the mirror's index is not signed by Debian"
        elif url.startswith("https://"):
            return url, release
        else:
            cause = "without gpgv and Debian's keyring, only an https mirror is trusted"
    raise Fault("build", f"no registry and no package mirror can serve the base image ({cause}). {_ADVICE}")


def _get(url: str) -> bytes:
    response = requests.get(
        url, timeout=(_CONNECT_SECONDS, _READ_SECONDS), verify=host_settings.ca_bundle() or True
    )
    response.raise_for_status()
    return response.content


@retry(
    retry=retry_if_exception_type(requests.RequestException),
    stop=stop_after_attempt(4),
    wait=wait_exponential(),
    reraise=True,
)
def _get_with_retries(url: str) -> bytes:
    return _get(url)
