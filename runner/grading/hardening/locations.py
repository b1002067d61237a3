"""Tells from an absolute path what kind of file it is, by the conventions of Linux and Python."""

import posixpath
import re

TESTS_FOLDER = "/tests"
# The engine or the reward check provides these afresh.
PROVIDED = re.compile(
    r"/(proc|sys|dev|airlock|tests|logs/verifier)(/|$)"
    r"|/etc/(hosts|hostname|resolv\.conf)$|(/usr)?/sbin/docker-init$"
)
PACKAGE_FOLDERS = ("/site-packages", "/dist-packages")
PYTHON_CODE = (".py", ".pyc", ".so")
_IN_PACKAGE_FOLDER = re.compile(r"(^|/)(site-packages|dist-packages|node_modules)/")
_SYSTEM_FILE = re.compile(r"(/usr)?/(s?bin|lib\w*)(/|$)|.*/lib/python[\d.]+/")
_LIBRARY_FOLDER = re.compile(r"(/usr(/local)?)?/lib\w*/")
_SHARED_LIBRARY = re.compile(r"lib[^/]*\.so\.\d+")
_PACKAGE_INFO = re.compile(r"(?P<name>[^-]+)(-.*)?\.(dist|egg)-info")
_SETTINGS_FOLDER = re.compile(r"/etc/.|/var/lib/.|.*\.d$")


def is_hidden(path: str) -> bool:
    return "/." in path


def is_in_installed_package(path: str) -> bool:
    """Tells whether a path, which may be relative, lies in a folder of installed packages."""
    return bool(_IN_PACKAGE_FOLDER.search(path))


def is_system_file(path: str) -> bool:
    """Tells whether a path is where a distribution keeps its programs and libraries, or Python its own."""
    return bool(_SYSTEM_FILE.match(path)) and not is_in_installed_package(path)


def is_settings_folder(path: str) -> bool:
    """Tells whether a program that lists this folder is likely to obey each file in it."""
    return bool(_SETTINGS_FOLDER.match(path)) or is_hidden(path)


def shared_library_name(path: str) -> str | None:
    """Returns a name such as libc.so.6 for a library that the system's loader could find."""
    found = _SHARED_LIBRARY.match(posixpath.basename(path))
    return found[0] if found and _LIBRARY_FOLDER.match(path) and not is_in_installed_package(path) else None


def module_name(path: str) -> str:
    """Returns the name under which Python would import a file or a folder."""
    return posixpath.basename(path).partition(".")[0]


def package_name(path: str) -> str | None:
    """Returns the normalised name of a Python package, if the path is its folder of metadata."""
    found = _PACKAGE_INFO.fullmatch(posixpath.basename(path))
    return re.sub(r"[_.]+", "-", found["name"]).lower() if found else None
