"""Runs git, and keeps checkouts of the repositories that the user names in the host's cache."""

import io
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from runner.errors import BadInput
from runner.files import cache_dir, digest
from runner.task.model import NOTE_FOLDERS
from runner.text import one_line

# This keeps the hooks, filters and line-end conversion of the user's own config out of a checkout.
_NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
# This file marks a .git folder that holds nothing but one commit and its ancestors.
PRUNED_MARKER = "airlock-pruned"
# These would point git at another repository, as they do inside a git hook.
_REPO_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
# A mirror keeps the remote's HEAD under this name.
_REMOTE_HEAD = "refs/remote-head"
_NOTE_FOLDER = "|".join(map(re.escape, NOTE_FOLDERS))
# This matches a line of `git fast-export` that adds or edits a file of a note folder.
_NOTE_CHANGE = re.compile(rf'M \d+ \w+ "?({_NOTE_FOLDER})[/\n]'.encode())


def is_url(source: str) -> bool:
    """Returns whether git would read the text as a URL, such as https://host/path or user@host:path."""
    return re.match(r"[a-z+]+://|[\w.-]+@[\w.-]+:", source) is not None


def git(folder: Path, *arguments: str, stdin: bytes = b"", user_config: bool = False) -> bytes:
    """Runs git in a folder and returns its output. Raises BadInput if it fails.

    Set `user_config` to read the user's own repositories, which may need the credentials in their git config.
    """
    env = {name: value for name, value in os.environ.items() if name not in _REPO_VARIABLES}
    env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    if not user_config:
        env |= _NO_USER_CONFIG
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], input=stdin, capture_output=True, env=env)
    except FileNotFoundError:
        raise BadInput("git is not on the PATH, and this needs it. Install git.") from None
    if done.returncode:
        raise BadInput(f"git {arguments[0]} failed: {one_line(done.stderr, 400)}")
    return done.stdout


def locate(source: str, ref: str, relative_to: Path) -> tuple[Path, str]:
    """Returns a local repository that holds `ref`, and the full id of that commit.

    `source` is a URL, which is mirrored in the cache, or the path of a repository or a bundle.
    """
    if is_url(source):
        mirror = _update_mirror(source, ref)
        return mirror, _commit_id(mirror, source, _REMOTE_HEAD if ref == "HEAD" else ref)
    repo = relative_to / Path(source).expanduser()
    if repo.is_file():
        repo = _unpack_repository(repo.resolve())
    elif not repo.is_dir():
        raise BadInput(f"{repo} is not a folder. Name a git repository by its path or URL.")
    return repo, _commit_id(repo, source, ref)


def _update_mirror(url: str, ref: str) -> Path:
    """Returns the cache's copy of a remote repository, after fetching whatever `ref` may need."""
    mirror = cache_dir("git") / digest(url)
    with FileLock(f"{mirror}.lock"):
        if not mirror.exists():
            git(mirror.parent, "init", "--quiet", "--bare", mirror.name)
        # A commit id never moves, so a mirror that has it needs no network.
        is_commit_id = re.fullmatch(r"[0-9a-f]{7,64}", ref) is not None
        if is_commit_id and b"missing" not in git(mirror, "cat-file", "--batch-check", stdin=ref.encode()):
            return mirror
        refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD:{_REMOTE_HEAD}")
        try:
            git(mirror, "fetch", "--quiet", "--", url, *refspecs, user_config=True)
        except BadInput as error:
            raise BadInput(
                f"{str(error).rstrip('.')}. Check the URL, and that `git clone` can reach it."
            ) from None
    return mirror


def checkout(repo: Path, commit: str, history: bool = False) -> Path:
    """Returns a cached folder with the files of one commit.

    With `history`, the folder also has a .git that holds the commit's ancestors and no other object.
    """
    folder = cache_dir("histories" if history else "checkouts") / commit
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch, "tree")
                if history:
                    _copy_history(repo, commit, draft)
                else:
                    copy_commit(repo, commit, draft)
                draft.rename(folder)
    return folder


def _unpack_repository(file: Path) -> Path:
    """Returns a cached repository made from a git bundle, or from a `git fast-import` stream named *.fi."""
    content = file.read_bytes()
    repo = cache_dir("git") / digest(content)
    with FileLock(f"{repo}.lock"), tempfile.TemporaryDirectory(dir=repo.parent) as scratch:
        if not repo.exists():
            draft = Path(scratch, "repo")
            git(draft.parent, "init", "--quiet", "--bare", "--initial-branch=main", draft.name)
            if file.suffix == ".fi":
                git(draft, "fast-import", "--quiet", stdin=content)
            else:
                git(draft, "fetch", "--quiet", str(file), "+refs/*:refs/*")
            draft.rename(repo)
    return repo


def _commit_id(repo: Path, source: str, ref: str) -> str:
    try:
        found = git(repo, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", user_config=True)
    except BadInput as error:
        raise BadInput(
            f"'{ref}' is no commit of {source} ({error}). Name one that `git log` shows."
        ) from None
    return found.decode().strip()


def copy_commit(repo: Path, commit: str, folder: Path) -> None:
    """Writes the files of one commit to a new folder."""
    _fetch(repo, commit, folder, "--depth=1")
    git(folder, "reset", "--quiet", "--hard", commit)
    shutil.rmtree(folder / ".git")


def _copy_history(repo: Path, commit: str, folder: Path) -> None:
    """Makes a new repository with one commit and its ancestors, less any notes that agents committed."""
    _fetch(repo, commit, folder)
    commit_with_notes = git(folder, "rev-list", "-1", "--full-history", commit, "--", *NOTE_FOLDERS)
    if commit_with_notes:
        unfiltered = folder.rename(folder.with_name("unfiltered"))
        commit = _without_notes(unfiltered, commit)
        _fetch(unfiltered, commit, folder)
    git(folder, "-c", "core.logAllRefUpdates=false", "reset", "--quiet", "--hard", commit)
    (folder / ".git" / "FETCH_HEAD").unlink()
    # An index without this machine's inode numbers and times keeps the task's digest the same everywhere.
    (folder / ".git" / "index").unlink()
    git(folder, "read-tree", commit)
    (folder / ".git" / PRUNED_MARKER).touch()


def _fetch(repo: Path, commit: str, folder: Path, *options: str) -> None:
    """Creates a repository in `folder`, and fetches one commit into it."""
    git(folder.parent, "init", "--quiet", "--template=", "--initial-branch=main", folder.name)
    # A fetch packs only what the commit reaches, where a local clone would link every object.
    upload = "--upload-pack=git -c safe.directory='*' -c uploadpack.allowAnySHA1InWant=true upload-pack"
    source = repo.resolve().as_uri()
    git(folder, "fetch", "--quiet", "--no-tags", "--update-shallow", upload, *options, source, commit)


def _without_notes(repo: Path, commit: str) -> str:
    """Rewrites the history so that no commit holds an agent's notes, and returns the new id of `commit`."""
    git(repo, "update-ref", "refs/heads/original", commit)
    options = ("--no-data", "--reencode=no", "--refspec=refs/heads/original:refs/heads/filtered")
    exported = io.BytesIO(git(repo, "fast-export", *options, "refs/heads/original"))
    kept = []
    for line in iter(exported.readline, b""):
        if not _NOTE_CHANGE.match(line):
            kept.append(line)
        # A commit message follows as raw bytes, and must not be mistaken for commands.
        if line.startswith(b"data "):
            kept.append(exported.read(int(line.split()[1])))
    git(repo, "fast-import", "--quiet", stdin=b"".join(kept))
    return _commit_id(repo, str(repo), "refs/heads/filtered")
