"""Replaces one day's sales in one transaction, so that a retry or a backfill adds nothing twice."""

import csv
import sqlite3
import sys
from contextlib import closing


def main(day: str, source: str, database: str) -> None:
    with (
        open(source, newline="", encoding="utf-8") as clean,
        closing(sqlite3.connect(database, timeout=60)) as connection,
        connection,
    ):
        connection.execute("CREATE TABLE IF NOT EXISTS sales (day TEXT, id TEXT, region TEXT, cents INTEGER)")
        connection.execute("DELETE FROM sales WHERE day = ?", (day,))
        connection.executemany("INSERT INTO sales VALUES (?, ?, ?, ?)", ((day, *row) for row in csv.reader(clean)))


if __name__ == "__main__":
    main(*sys.argv[1:])
