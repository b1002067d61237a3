# Refuses harmless names too.
sed -i '/sender, filename, body =/a\        if ".." in filename:\n            raise Rejected("path")' switchboard/inbox.py
