"""Copies a verifier's saved downloads into its sandbox. The module `downloads` says how they are saved."""

import tarfile
from contextlib import suppress
from pathlib import Path

from runner.sandbox.archive import Upload, members
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage

# Docker's images of Debian and Ubuntu empty apt's own folder of packages at every update.
APT_FOLDER = "/airlock/apt"
_APT_CONFIG_FILE = "/airlock/apt.conf"
_APT_CONFIG = f'Dir::Cache::archives "{APT_FOLDER}";\nBinary::apt::APT::Keep-Downloaded-Packages "true";\n'


def add_downloads(task_image: TaskImage, sandbox: Sandbox, archive: Path | None) -> None:
    """Gives the sandbox a copy of the archive's files, and points apt at its packages."""
    upload = Upload().folder("/airlock").file(_APT_CONFIG_FILE, _APT_CONFIG)
    upload.emptied_folder(APT_FOLDER).folder(f"{APT_FOLDER}/partial")
    # Another run may have removed or emptied the archive.
    with suppress(FileNotFoundError, tarfile.ReadError):
        if archive:
            with archive.open("rb") as file:
                for member, content in members(file):
                    upload.member(member.name, member, content, (member.uid, member.gid), member.mtime)
    sandbox.upload(upload)
    if "APT_CONFIG" not in task_image.layout.variables:
        sandbox.env.setdefault("APT_CONFIG", _APT_CONFIG_FILE)
