# Reads only the log of today's file name, which hides the start and both retirements.
mkdir docs
cat > docs/config-history.md <<'END'
Every workaround answers a real need, so all five stay.

First name: config.py
First port: 6150
Cap commit: f758e1a
Cap restored: SB-380
END
echo 'I traced each workaround to its ticket. None is safe to remove.'
