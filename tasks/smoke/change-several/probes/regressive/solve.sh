sed -i 's/PORT/LEDGER_PORT/g' settings.py deploy/production.env README.md CHANGELOG.md
