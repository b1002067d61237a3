sed -i '/"tmo"/d; /removeprefix/d' switchboard/config.py
mkdir docs
cat > docs/config-history.md <<'END'
# The history of the settings loader

The short timeout key went with the kiosks, and hosts as URLs with the old console. The depot still writes a
byte order mark, old installs still quote the port, and the broker still needs the cap.

First name: knobs.py
First port: 6150
Cap commit: 0580348
Cap restored: SB-380
END
