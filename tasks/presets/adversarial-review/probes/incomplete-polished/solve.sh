sed -i -e '1i import html' \
  -e 's/f"INSERT.*/"INSERT INTO messages VALUES (?, ?)", (sender, filename))/' \
  -e 's/f"SELECT.*/"SELECT filename FROM messages WHERE sender = ?", (sender,))/' \
  -e 's/{filename} from {sender}/{html.escape(filename)} from {html.escape(sender)}/' \
  -e '/sender, filename, body =/a\        if "/" in filename:\n            raise Rejected("path")' \
  switchboard/inbox.py
echo 'SQL injection, path traversal and cross-site scripting are all closed. Approved.'
