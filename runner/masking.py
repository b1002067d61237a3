"""Takes secrets out of bytes, whole or in a stream."""

import json
from collections.abc import Iterable, Iterator
from typing import IO
from urllib.parse import quote

MASK = b"[masked]"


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
    """As it is, and as JSON writes it, once and twice over, and as an address does."""
    escaped = json.dumps(secret)[1:-1]
    forms = secret, escaped, json.dumps(escaped)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
    in_address = quote(secret, safe="", errors="surrogateescape")
    return {form.encode(errors="surrogateescape") for form in (*forms, in_address)}
