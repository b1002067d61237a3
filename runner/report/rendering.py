"""Fills in the HTML and Markdown templates. Every value is escaped, so no text in it becomes markup."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jinja2
from markupsafe import Markup

from runner import __version__
from runner.errors import BadInput
from runner.files import cache_dir
from runner.report import formatting
from runner.text import backtick_fence, counted, printable

TEMPLATES = Path(__file__).with_name("templates")
_MARKDOWN_SYNTAX = re.compile(
    r"""
      [\\`*\[\]<>|&~$]              # These are syntax wherever they stand.
    | (?<![^\W_])_ | _(?![^\W_])    # An underscore is syntax unless it is inside a word.
    | ^[#+-]                        # These start a heading or a list.
    | (?<=\d)[.)](?=[ ])            # These end the number of a list item.
    """,
    re.VERBOSE,
)


def render_html(template: str, **values: object) -> str:
    return _environment(_printable_value).get_template(template).render(values)


def render_markdown(template: str, **values: object) -> str:
    return _environment(_escape_markdown).get_template(template).render(values).strip() + "\n"


def _environment(finalize: Callable[[object], object]) -> jinja2.Environment:
    """Returns an environment that passes the value of each {{ expression }} through `finalize`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        bytecode_cache=_bytecode_cache(),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=finalize,
    )
    environment.filters.update(
        percent=formatting.percent,
        percent_range=formatting.percent_range,
        reward=formatting.reward_text,
        code=_code_span,
    )
    environment.globals.update(
        counted=counted, dollars=formatting.dollars, duration=formatting.duration, axis_end=_axis_end
    )
    return environment


def _bytecode_cache() -> jinja2.BytecodeCache | None:
    """Keeps compiled templates, since compiling would be most of the time that a small run's reports take."""
    with suppress(BadInput):
        return jinja2.FileSystemBytecodeCache(str(cache_dir("pages", __version__)))
    return None


def _printable_value(value: object) -> object:
    # Markup, which is a subclass of str, must keep its type.
    return printable(value) if type(value) is str else value


def _escape_markdown(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    return Markup(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", formatting.plain_line(str(value))))


def _code_span(text: str) -> Markup:
    """Puts text in a Markdown code span, where even GitHub's @mentions and bare links stay text."""
    line = formatting.plain_line(text)
    if "`" not in line:
        return Markup(f"`{line}`")
    fence = backtick_fence(line)
    return Markup(f"{fence} {line} {fence}")


def _axis_end(value: float) -> float:
    """Rounds a chart's largest value up to a round number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    for step in (1, 2, 3, 4, 6, 8):
        if step * power >= value:
            return step * power
    return 10 * power
