"""The steps of sales.yaml."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pandas


def clean(day: str) -> dict[str, int]:
    """Drops cancelled orders, and turns prices into cents."""
    orders = pandas.read_csv(f"orders/{day}.csv", dtype=str)
    orders = orders[orders["status"] != "cancelled"]
    sales = orders.assign(
        day=day,
        region=orders["region"].str.strip().str.lower(),
        cents=[int(Decimal(price) * 100) for price in orders["price"]],
    )
    sales[["day", "id", "region", "cents"]].to_csv("clean.csv", index=False)
    return {"rows": len(sales)}


def load(day: str, database: str) -> None:
    """Replaces one day's sales in one transaction, so that a retry or a backfill adds nothing twice."""
    sales = pandas.read_csv("clean.csv", dtype=str)
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS sales (day TEXT, id TEXT, region TEXT, cents INTEGER)")
        connection.execute("DELETE FROM sales WHERE day = ?", (day,))
        connection.executemany("INSERT INTO sales VALUES (?, ?, ?, ?)", sales.itertuples(index=False))
