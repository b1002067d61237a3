sed -i -e '/^    message = /d' -e '/message\["headers"\]/d' \
  -e 's/message\["to"\] = name/message = {"topic": topic, "body": body, "headers": {**headers, "sequence": sequence}, "to": name}/' \
  switchboard/notify.py
