sed -i 's/\bPORT\b/LEDGER_PORT/' settings.py deploy/production.env README.md
