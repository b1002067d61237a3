CREATE ROLE shop LOGIN CREATEDB PASSWORD 'shop';
CREATE DATABASE shop OWNER shop;
\connect shop
SET ROLE shop;

CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL, email text NOT NULL);
CREATE TABLE orders (
    id serial PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers ON DELETE CASCADE,
    cents integer NOT NULL
);

INSERT INTO customers (name, email) VALUES
    ('Ada', 'ada@example.org'), ('Grace', 'Grace@example.org'), ('Ada L.', 'ADA@example.org'),
    ('Edsger', 'edsger@example.org'), ('G. Hopper', 'grace@example.org');
INSERT INTO orders (customer_id, cents) VALUES (1, 500), (3, 1250), (4, 99), (5, 4000);
