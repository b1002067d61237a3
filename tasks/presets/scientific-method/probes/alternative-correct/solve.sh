sed -i -e '1i from copy import deepcopy\n\n' -e 's/headers={}/headers=None/' \
  -e 's/"headers": headers/"headers": dict(headers or ())/' -e 's/send(message)/send(deepcopy(message))/' \
  switchboard/notify.py
