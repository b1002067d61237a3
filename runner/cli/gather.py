"""Passes a command the values of related flags as one typed object, so that it needs no `**kwargs`."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Callback = Callable[..., None]


def gather(argument: str, into: type["DataclassInstance"]) -> Callable[[Callback], Callback]:
    """Passes a command one dataclass as `argument`, in the place of the flags named like its fields."""

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def call(**flags: Any) -> None:
            values = {field.name: flags.pop(field.name) for field in fields(into) if field.name in flags}
            callback(**flags, **{argument: into(**values)})

        return call

    return decorate
