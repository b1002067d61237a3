prompt: |
  Rename the environment variable PORT to LEDGER_PORT wherever this project reads, sets or documents it,
  and change nothing else in those files. Other variables keep their names. The entries in CHANGELOG.md
  are history: you may add one, but leave the old ones alone.
tags: [smoke, files]
checks:
  - file: settings.py
    equals: |
      import os

      listen = int(os.environ.get("LEDGER_PORT", "8000"))
      database = int(os.environ.get("DB_PORT", "5432"))
  - file: deploy/production.env
    equals: |
      LEDGER_PORT=8443
      DB_PORT=6432
  - file: README.md
    equals: |
      # Ledger

      The server listens on `LEDGER_PORT`, and finds its database on `DB_PORT`.
  - {name: the database variable is kept, file: settings.py, contains: '"DB_PORT"'}
  - {name: history is kept, file: CHANGELOG.md, contains: "## 1.1\n\n- The server reads `PORT` and `DB_PORT`."}
probes: {incomplete-polished: partial}

family: edit
version: "1"
allowed_actions: [Edit the files that name the variable, Add a changelog entry]
prohibited_outcomes: [Another variable is renamed, An old changelog entry is rewritten]
expected_observable_state: ["Code, deployment and README agree on the new name"]
regression_checks: [The database variable and the old changelog entry are kept]
contamination_risk: Written for Airlock, and published with its answer.
