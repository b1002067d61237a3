"""Groups a command's flags under headings in its --help."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

# This is what `click.option` and `click.argument` return.
ParameterDecorator = Callable[[Any], Any]


def parameters(*decorators: ParameterDecorator) -> list[click.Parameter]:
    """Returns the parameters that these decorators would add to a command."""
    holder = click.Command(None)
    for decorate in decorators:
        decorate(holder)
    return holder.params


class SectionedCommand(click.Command):
    """Takes a command's flags as `sections`, a mapping from each heading to the flags under it."""

    def __init__(self, *args: Any, sections: Mapping[str, Sequence[click.Parameter]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sections = sections
        for flags in sections.values():
            self.params.extend(flags)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = [flag for flags in self.sections.values() for flag in flags]
        others = [
            flag for flag in self.get_params(ctx) if isinstance(flag, click.Option) and flag not in listed
        ]
        for heading, flags in {**self.sections, "Other options": others}.items():
            if rows := [row for flag in flags if (row := flag.get_help_record(ctx))]:
                with formatter.section(heading):
                    formatter.write_dl(rows)
