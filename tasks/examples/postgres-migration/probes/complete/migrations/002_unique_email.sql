BEGIN;
CREATE TEMPORARY TABLE merged AS
    SELECT id, min(id) OVER (PARTITION BY lower(email)) AS kept FROM customers;
UPDATE orders SET customer_id = merged.kept FROM merged WHERE merged.id = orders.customer_id;
DELETE FROM customers USING merged WHERE merged.id = customers.id AND merged.kept <> customers.id;
CREATE UNIQUE INDEX customers_email ON customers (lower(email));
COMMIT;
