"""Picks, from a trace of the real tests, the settings files of the programs that those tests start.

The real tests also look at the agent's work, which may be to configure a program. So this leaves out whatever
the task names, and the settings of every program that the prompt mentions.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

from runner.grading.hardening.strace import Process
from runner.grading.hardening.task_text import TaskText
from runner.task.tree import ancestors

# The name is that of the program to which the settings belong, as in /etc/apt/apt.conf or ~/.ssh/config.
_SETTINGS = re.compile(r"/etc/(?P<name>[a-z]*)|.*?/\.(?:config/)?(?P<hidden_name>[a-z]+)")
_LETTERS = re.compile("[a-z]+")
# Tests start a login shell or an interpreter in order to see what the agent has set up for it.
_RUNS_THE_WORK = {"sh", "bash", "dash", "zsh", "fish", "su", "sudo", "python"}


def settings_lookups(processes: Iterable[Process], text: TaskText) -> Iterator[Process]:
    """Yields, for each program that the tests started, only its lookups of settings."""
    mentioned = {name for word in text.prompt_words for name in _LETTERS.findall(word.lower())}

    def is_setting(path: str) -> bool:
        found = _SETTINGS.match(path)
        is_named = not text.words.isdisjoint((path, *ancestors(path), posixpath.basename(path)))
        return bool(found and not is_named and (found["name"] or found["hidden_name"]) not in mentioned)

    for process in processes:
        names = {name for path in process.executed for name in _LETTERS.findall(posixpath.basename(path))[:1]}
        if names - _RUNS_THE_WORK and names.isdisjoint(mentioned - _RUNS_THE_WORK):
            yield Process(
                looked_up=set(filter(is_setting, process.looked_up)),
                listed=set(filter(is_setting, process.listed)),
            )
