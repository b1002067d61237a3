UPDATE orders SET customer_id = (
    SELECT min(same.id) FROM customers own JOIN customers same ON upper(same.email) = upper(own.email)
    WHERE own.id = orders.customer_id
);
DELETE FROM customers WHERE id NOT IN (SELECT min(id) FROM customers GROUP BY upper(email));
ALTER TABLE customers ADD EXCLUDE (upper(email) WITH =);
