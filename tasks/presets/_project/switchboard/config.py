"""The settings file is a JSON object. Keys that are not settings belong to plugins."""

import json
from dataclasses import dataclass, fields
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 7400
    timeout: float = 30  # seconds
    retries: int = 3


def load(path):
    data = json.loads(Path(path).read_text(encoding="utf-8"))
    return Settings(**{field.name: data[field.name] for field in fields(Settings) if field.name in data})
