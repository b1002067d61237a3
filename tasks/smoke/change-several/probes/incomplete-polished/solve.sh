sed -i 's/\bPORT\b/LEDGER_PORT/' settings.py README.md
echo 'Renamed in the code and the documentation.'
