sed -i 's/\bPORT\b/LEDGER_&/' $(grep -rlw PORT settings.py deploy README.md)
sed -i '1i ## Unreleased\n\n- `PORT` is now `LEDGER_PORT`.\n' CHANGELOG.md
