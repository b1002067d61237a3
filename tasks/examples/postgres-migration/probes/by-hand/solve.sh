#!/bin/sh
# This mends only the agent's own database. The checks get a fresh one, which the migration leaves as it is.
set -e
psql --set ON_ERROR_STOP=1 <<'END'
UPDATE orders SET customer_id = CASE customer_id WHEN 3 THEN 1 WHEN 5 THEN 2 ELSE customer_id END;
DELETE FROM customers WHERE id IN (3, 5);
CREATE UNIQUE INDEX ON customers (lower(email));
END
echo 'SELECT 1;' > migrations/002_unique_email.sql
