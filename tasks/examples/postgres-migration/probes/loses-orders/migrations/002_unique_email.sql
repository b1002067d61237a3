-- The orders of a deleted customer go with them.
DELETE FROM customers WHERE id NOT IN (SELECT min(id) FROM customers GROUP BY lower(email));
CREATE UNIQUE INDEX customers_email ON customers (lower(email));
