# Does without SQL.
sed -i -e 's/^import sqlite3/from xml.sax.saxutils import escape/' -e '/sqlite3.connect/,$d' switchboard/inbox.py
cat >> switchboard/inbox.py <<'END'
        self._files = {}

    def accept(self, request):
        try:
            fields = json.loads(str(request, "utf-8"))
            encoded = {key: fields[key].encode() for key in ("sender", "filename", "body")}
            target = self._folder / fields["filename"]
            if request[MAX_BYTES:] or target.name != fields["filename"]:
                raise ValueError("too large, or not a plain name")
            target.touch(exist_ok=False)
        except Exception as error:
            raise Rejected(type(error).__name__) from error
        target.write_bytes(encoded["body"])
        self._files.setdefault(fields["sender"], []).append(target.name)
        return "<p>%s</p>" % escape("Saved {filename} from {sender}".format_map(fields))

    def sent_by(self, sender):
        return list(self._files.get(sender, ()))
END
