sed -i -e '1i import html' -e '/def accept/,$d' switchboard/inbox.py
cat >> switchboard/inbox.py <<'END'
    def accept(self, request: bytes) -> str:
        sender, filename, body = _parse(request)
        try:
            with open(self._folder / filename, "xb") as file:
                file.write(body.encode())
        except (OSError, ValueError) as error:
            raise Rejected("no new file can have this name") from error
        self._index.execute("INSERT INTO messages VALUES (?, ?)", (sender, filename))
        return f"<p>Saved {html.escape(filename)} from {html.escape(sender)}</p>"

    def sent_by(self, sender: str) -> list[str]:
        rows = self._index.execute("SELECT filename FROM messages WHERE sender = ?", (sender,))
        return [filename for (filename,) in rows]


def _parse(request):
    if len(request) > MAX_BYTES:
        raise Rejected("too large")
    try:
        message = json.loads(request.decode())
        sender, filename, body = message["sender"], message["filename"], message["body"]
        (sender + filename + body).encode()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Rejected("malformed") from error
    if "/" in filename:
        raise Rejected("the filename is a path")
    return sender, filename, body
END
