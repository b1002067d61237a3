"""Debian packages from the host's package mirror, checked against the mirror's signed index."""

import hashlib
import io
import lzma
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import requests
from debian.deb822 import Deb822, Release
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from runner.errors import Fault
from runner.sandbox.docker import host_settings as site
from runner.text import one_line

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_FIX = "Set AIRLOCK_DEBIAN_MIRROR to a Debian mirror's URL, or `docker load` the base image's parent."
_FIELDS = ("Package", "Essential", "Depends", "Pre-Depends", "Provides", "Filename", "SHA256")


class Mirror:
    def __init__(self, architecture: str) -> None:
        self._url, release = _first_that_answers(_candidates())
        index = f"main/binary-{architecture}/Packages.xz"
        sums = {entry["name"]: entry["sha256"] for entry in Release(release)["SHA256"]}
        if index not in sums:
            raise Fault("build", f"the package mirror has nothing for {architecture}. {_FIX}")
        self._index = self._verified(f"dists/{site.SUITE}/{index}", sums[index])
        # Kept as text until needed: parsing all 60,000 entries would take a long time and much memory.
        self._entries: dict[str, str] = {}
        self.essential: list[str] = []
        self._read_index()

    def closure(self, names: Iterable[str]) -> set[str]:
        """The packages with all that they need. Of alternatives, one already chosen wins, else the first."""
        chosen: set[str] = set()
        provided: set[str] = set()
        wanted = [[name] for name in names]
        for options in wanted:
            if provided.isdisjoint(options):
                name = next((option for option in options if option in self._entries), None)
                if name is None:
                    raise Fault("build", f"the package mirror has no {options[0]}. {_FIX}")
                entry = Deb822(self._entries[name])
                chosen.add(name)
                provided |= {name, *(options[0] for options in _relations(entry.get("Provides", "")))}
                wanted += _relations(f"{entry.get('Pre-Depends', '')},{entry.get('Depends', '')}")
        return chosen

    def download(self, name: str) -> bytes:
        entry = Deb822(self._entries[name])
        return self._verified(entry["Filename"], entry["SHA256"])

    def _read_index(self) -> None:
        prefixes = tuple(f"{field}: " for field in _FIELDS)
        name = ""
        with io.TextIOWrapper(lzma.LZMAFile(io.BytesIO(self._index)), "utf-8") as lines:
            for line in lines:
                if line.startswith("Package: "):
                    name = line.split()[1]
                    self._entries[name] = ""
                if line.startswith(prefixes):
                    self._entries[name] += line
                if line == "Essential: yes\n":
                    self.essential.append(name)

    def _verified(self, path: str, sha256: str) -> bytes:
        try:
            data = _get_patiently(f"{self._url}/{path}")
        except requests.RequestException as error:
            raise Fault("build", f"the package mirror did not serve {path}: {one_line(str(error))}") from None
        if hashlib.sha256(data).hexdigest() != sha256:
            raise Fault("build", f"the package mirror's {path} does not match its index. Try again later.")
        return data


def _relations(field: str) -> list[list[str]]:
    return [
        re.findall(r"(?:^|\|)\s*([a-z0-9][a-z0-9+.-]*)", part) for part in field.split(",") if part.strip()
    ]


def _candidates() -> list[str]:
    if named := site.debian_mirror():
        return [named.rstrip("/")]
    apt = Path("/etc/apt")
    urls = []
    for file in (apt / "sources.list", *sorted(apt.glob("sources.list.d/*"))):
        with suppress(OSError):
            urls += re.findall(r"(?m)^(?:deb |URIs:).*?(https?://\S+/debian)/?(?:\s|$)", file.read_text())
    return list(dict.fromkeys(urls))


def _first_that_answers(urls: list[str]) -> tuple[str, bytes]:
    cause = "the host's apt sources name no Debian mirror"
    for url in urls:
        try:
            release = _get(f"{url}/dists/{site.SUITE}/InRelease")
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
    raise Fault("build", f"no registry and no package mirror can serve the base image ({cause}). {_FIX}")


def _get(url: str) -> bytes:
    response = requests.get(url, timeout=(10, 120), verify=site.ca_bundle() or True)
    response.raise_for_status()
    return response.content


_get_patiently = retry(
    retry=retry_if_exception_type(requests.RequestException),
    stop=stop_after_attempt(4),
    wait=wait_exponential(),
    reraise=True,
)(_get)
