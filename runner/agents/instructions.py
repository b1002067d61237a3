"""Reads a variant's instructions, with the files that they import as @PATH. A container lacks those."""

import os
import re
from functools import partial
from pathlib import Path

from runner.errors import BadInput
from runner.files import read_text

# Code is matched first, because an @ in a code block or a code span imports nothing.
_CODE_OR_IMPORT = re.compile(
    r"(?ms)^ *(?P<fence>```|~~~).*?^ *(?P=fence)|`[^`\n]*`|(?<!\S)@(?P<path>(?:\\ |[^\s\0])*[\w-])"
)


def read_instructions(file: Path) -> str:
    """Returns the file's text, followed by that of each file that it imports, directly or not."""
    root = next((folder for folder in file.parents if (folder / ".git").exists()), file.parent)
    files = [file]
    sections = []

    def take_import(found: re.Match[str], importer: Path) -> str:
        name = (found["path"] or "").replace("\\ ", " ")
        imported = Path(os.path.realpath(importer.parent / os.path.expanduser(name)))
        if not os.path.isfile(imported):
            return found[0]
        # Someone else's instructions must not send this machine's files to a model.
        if not imported.is_relative_to(root):
            raise BadInput(f"{importer} imports @{name}, which is outside {root}. Copy that file there.")
        if imported not in files:
            files.append(imported)
        return os.path.relpath(imported, file.parent)

    for each in files:
        text = _CODE_OR_IMPORT.sub(partial(take_import, importer=each), read_text(each))
        sections.append(
            text if each is file else f"Contents of {os.path.relpath(each, file.parent)}:\n\n{text}"
        )
    return "\n".join(sections)
