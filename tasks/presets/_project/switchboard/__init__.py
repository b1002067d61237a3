from switchboard.registry import Registry
from switchboard.topics import Router

__all__ = ["Registry", "Router"]
