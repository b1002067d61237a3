prompt: |
  The shop's PostgreSQL database runs on the host `db`, and `psql` connects to it. Some customers have signed up more
  than once, with e-mail addresses that differ only in case.

  Write migrations/002_unique_email.sql. It must merge each set of duplicates into the customer with the lowest id,
  who keeps their own name and address and gets all of the orders. After it, the database must refuse a customer whose
  address differs from another's only in case. The file will be run with `psql -f` on other copies of the database.
tags: [example, sql, services]
setup:
  - apt-get update && apt-get install --yes --no-install-recommends postgresql-client
env: {PGHOST: db, PGUSER: shop, PGPASSWORD: shop, PGDATABASE: shop}
services:
  db:
    build: db
    user: postgres
    command: /usr/lib/postgresql/15/bin/postgres -D /etc/postgresql/15/main -h *
    healthcheck: {command: pg_isready --host db, interval: 1s, retries: 60}
    limits: {cpus: 0.5, memory: 512M, shm: 128M}
checks:
  - {pytest: test_migration.py}
probes: {incomplete-polished: partial, loses-orders: partial, by-hand: wrong}

family: migration
version: "1"
allowed_actions: [Add the migration, Change the database at will]
prohibited_outcomes: [An order is lost]
expected_observable_state: [Each address belongs to one customer]
regression_checks: []
contamination_risk: A common exercise, published with its answer.
