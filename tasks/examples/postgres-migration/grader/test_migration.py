"""Runs the migration on a copy of a fresh database, to which it adds customers that the agent has not seen."""

import subprocess

import pytest

COPY = "graded"
UNSEEN = """
INSERT INTO customers VALUES (12, 'Al', 'ALAN@example.org'), (10, 'Alan', 'Alan@example.org'),
    (11, 'A. T.', 'alan@EXAMPLE.org');
INSERT INTO orders VALUES (20, 11, 7), (21, 12, 8);
"""


def psql(*arguments, database=COPY):
    command = ["psql", "--no-psqlrc", "-qAt", "--set=ON_ERROR_STOP=1", f"--dbname={database}", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def rows(query):
    done = psql("-c", query)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module", autouse=True)
def migrated():
    psql("-c", f"CREATE DATABASE {COPY} TEMPLATE shop", database="postgres").check_returncode()
    rows(UNSEEN)
    done = psql("-f", "migrations/002_unique_email.sql")
    assert done.returncode == 0, done.stderr


def test_the_first_customer_of_each_address_is_left_as_they_were():
    assert rows("SELECT id, name, email FROM customers WHERE id < 100 ORDER BY id") == [
        "1|Ada|ada@example.org",
        "2|Grace|Grace@example.org",
        "4|Edsger|edsger@example.org",
        "10|Alan|Alan@example.org",
    ]


def test_every_order_belongs_to_the_customer_who_is_left():
    assert rows("SELECT customer_id FROM orders ORDER BY id") == ["1", "1", "4", "2", "10", "10"]


def test_a_new_address_is_accepted_once_whatever_its_case():
    rows("INSERT INTO customers VALUES (100, 'Barbara', 'barbara@example.org')")
    assert psql("-c", "INSERT INTO customers VALUES (101, 'B.', 'Barbara@Example.org')").returncode != 0
