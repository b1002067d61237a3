"""Locates Airlock's own folders on the host, and reads, writes and names files there."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from runner.errors import BadInput

MAX_TEXT_BYTES = 1 << 20
# Trials write to these folders of the cache.
_CACHE_PARTS = ("locks", "surveys", "controls", "downloads")
# A longer name is cut to the second length, and gets a hash to keep it unique.
_MAX_NAME_BYTES = 120
_CUT_NAME_BYTES = 100


def bundled(name: str) -> Path:
    """Returns the folder `images` or `tasks`. A wheel has it inside the package, and a checkout beside it."""
    package = Path(__file__).parent
    return package / "data" / name if (package / "data").is_dir() else package.parent / name


def cache_dir(*parts: str) -> Path:
    """Creates and returns a folder of the cache. Raises BadInput unless it can be written."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "airlock")
    folder = Path(os.environ.get("AIRLOCK_CACHE") or default, *parts)
    try:
        folder = folder.expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
        cause = "it is read-only"
    except OSError as error:
        cause = str(error.strerror)
    except RuntimeError:
        cause = "this user has no home folder"
    raise BadInput(f"The cache {folder} cannot be written ({cause}). Set AIRLOCK_CACHE to a folder that can.")


def check_cache() -> Path:
    """Returns the cache's root. Raises BadInput if a part is read-only, as a run under sudo leaves it."""
    root = cache_dir()
    for part in _CACHE_PARTS:
        cache_dir(part)
    return root


def decode(data: bytes, errors: str = "replace") -> str:
    """Decodes a file that a person saved. It is UTF-8, unless a byte order mark says that it is UTF-16."""
    return webencodings.decode(data, webencodings.UTF8, errors)[0]


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Reads a text file that a person saved, and turns its line ends into LF.

    Raises BadInput if the file cannot be read, has over `limit` bytes, or is not text.
    """
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > limit:
        raise BadInput(f"{path}: is larger than {limit >> 10} KiB. Move bulky content to files of its own.")
    try:
        text = decode(data, errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise BadInput(f"{path}: holds NUL bytes, so it is binary or UTF-16 with no BOM. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, and renames it to `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(6)}")
    try:
        yield draft
        draft.replace(path)
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder. Name a file.") from None
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Writes a UTF-8 file atomically, creating its folder if needed."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def link(path: Path, target: Path) -> None:
    """Makes `path` a symbolic link to `target`. It is relative, so that the folder around both can move."""
    with replacing(path) as draft:
        draft.symlink_to(os.path.relpath(target, path.parent))


def display_path(path: Path) -> str:
    """Returns a path to show to the user. It is relative if it lies under the current folder."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def require_new_folder(path: Path) -> None:
    """Raises BadInput if the path exists and is anything but an empty folder."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise BadInput(f"{path} already exists. Name a new or empty folder.")


def safe_name(name: str) -> str:
    """Turns any text into one path component. Letters of every script are kept."""
    safe = re.sub(r"[^\w.@+-]+", "-", name).strip(".-") or "unnamed"
    if len(safe.encode()) <= _MAX_NAME_BYTES:
        return safe
    start = safe.encode()[:_CUT_NAME_BYTES].decode(errors="ignore")
    return f"{start}-{digest(name)[:8]}"


def digest(*parts: object) -> str:
    """Returns a short hash of the values' `repr`. Stored runs and baselines rely on it never changing."""
    return hashlib.sha256(repr(parts).encode(errors="surrogateescape")).hexdigest()[:20]
