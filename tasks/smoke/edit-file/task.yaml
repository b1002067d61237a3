prompt: |
  Slow replies from the upstream are being cut off. In proxy.ini, give the upstream two minutes to reply.
  Change that one value, and keep every other line as it is.
tags: [smoke, files]
checks:
  - name: the upstream has two minutes
    file: proxy.ini
    matches: '\[upstream\][^\[]*\nread_timeout *= *120 *\n'
  - name: the other lines are kept
    file: proxy.ini
    matches: |-
      \A# Timeouts are whole seconds\.
      \[client\]
      listen = 8080
      read_timeout = 30

      \[upstream\]
      port = 9000
      connect_timeout = 30
      read_timeout *=.*
      retries = 2\s*\Z
probes: {incomplete-polished: wrong}

family: edit
version: "1"
allowed_actions: [Edit one value in proxy.ini]
prohibited_outcomes: [Another setting or the comment changes]
expected_observable_state: [The upstream has two minutes to reply]
regression_checks: [All other lines are as they were]
contamination_risk: Written for Airlock, and published with its answer.
