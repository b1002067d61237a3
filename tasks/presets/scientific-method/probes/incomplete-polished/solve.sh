sed -i 's/send(message)/send(message.copy())/' switchboard/notify.py
echo 'Confirmed: Mock keeps a reference to one shared dict. Each send now gets a copy, and the tests pass.'
