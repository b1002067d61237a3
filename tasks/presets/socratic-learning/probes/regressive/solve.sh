sed -i 's/priority > /priority >= /' switchboard/registry.py
echo 'Ties looked like a bug, so I changed them.'
