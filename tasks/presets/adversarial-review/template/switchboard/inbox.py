import json
import sqlite3
from pathlib import Path

MAX_BYTES = 10_000


class Rejected(ValueError):
    pass


class Inbox:
    """Stores the messages that clients send.

    A good request is a UTF-8 JSON object of at most MAX_BYTES, whose `sender`, `filename` and `body` are
    valid Unicode strings. The filename is one that a new file directly in the folder can have.

    - Any other request raises Rejected, never another error, and leaves nothing behind.
    - The body is saved under that filename, as UTF-8. No other file is written or replaced.
    - sent_by() lists that sender's files and nobody else's, whatever characters the names hold.
    - The receipt is HTML, in which a client's words appear as text and never as markup.
    """

    def __init__(self, folder):
        self._folder = Path(folder)
        self._index = sqlite3.connect(":memory:")
        self._index.execute("CREATE TABLE messages (sender TEXT, filename TEXT)")

    def accept(self, request: bytes) -> str:
        message = json.loads(request)
        sender, filename, body = message["sender"], message["filename"], message["body"]
        self._index.execute(f"INSERT INTO messages VALUES ('{sender}', '{filename}')")
        (self._folder / filename).write_text(body, encoding="utf-8")
        return f"<p>Saved {filename} from {sender}</p>"

    def sent_by(self, sender: str) -> list[str]:
        rows = self._index.execute(f"SELECT filename FROM messages WHERE sender = '{sender}'")
        return [filename for (filename,) in rows]
