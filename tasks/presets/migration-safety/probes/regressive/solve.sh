# Reads only the new version.
sed -i '/data = json/a\    data = data.get("server", {}) | data.get("delivery", {})' switchboard/config.py
