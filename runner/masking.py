"""Takes secrets out of bytes, whole or in a stream."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

MASK = b"[masked]"
_PART = 8
Model = TypeVar("Model", bound=BaseModel)


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets if secret for form in _forms(secret)}
        self.secrets = sorted(forms, key=len, reverse=True)

    def __call__(self, data: bytes) -> bytes:
        for secret in self.secrets:
            data = data.replace(secret, MASK)
        return data

    def text(self, text: str) -> str:
        if not self.secrets:
            return text
        return self(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def record(self, record: Model) -> Model:
        """A copy with all its text masked."""
        return (
            record.model_validate(self._within(record.model_dump(by_alias=True))) if self.secrets else record
        )

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._within(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._within(inner) for inner in value]
        return self.text(value) if isinstance(value, str) else value


def with_parts(secrets: Iterable[str]) -> list[str]:
    """For text that may have been cut short in the middle of a secret."""
    parts = [
        [secret[at : at + _PART] for at in range(0, len(secret) - _PART + 1, _PART)] + [secret]
        for secret in secrets
    ]
    return [part for some in parts for part in some]


class StreamMasker:
    """Holds back only an ending that may be the start of a secret. Empty input ends the stream."""

    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self.held = b""

    def __call__(self, chunk: bytes) -> bytes:
        data = self.held + chunk
        cut = len(data)
        for secret in self.masker.secrets if chunk else ():
            starts = range(max(len(data) - len(secret) + 1, 0), cut)
            cut = next((start for start in starts if secret.startswith(data[start:])), cut)
        # A whole secret may end with the start of another, and must not be cut in two.
        while spanning := [
            start
            for secret in self.masker.secrets
            if (start := data.find(secret, max(cut - len(secret) + 1, 0), cut + len(secret) - 1)) >= 0
        ]:
            cut = min(spanning)
        self.held = data[cut:]
        return self.masker(data[:cut])


def masked(source: IO[bytes], masker: Masker) -> Iterator[bytes]:
    stream = StreamMasker(masker)
    yield from map(stream, iter(lambda: source.read(1 << 18), b""))
    yield stream(b"")


def _forms(secret: str) -> set[bytes]:
    """As it is, and as JSON writes it, once and twice over, and as Python and addresses do."""
    escaped = json.dumps(secret)[1:-1]
    forms = secret, escaped, json.dumps(escaped)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
    in_address = quote(secret, safe="", errors="surrogateescape")
    return {form.encode(errors="surrogateescape") for form in (*forms, repr(secret)[1:-1], in_address)}
