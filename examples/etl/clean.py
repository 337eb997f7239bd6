"""Drops cancelled orders, and turns prices into cents."""

import csv
import os
import sys
from decimal import Decimal


def main(source: str, target: str) -> None:
    with open(source, newline="", encoding="utf-8-sig") as orders:
        rows = [
            (order["id"], order["region"].strip().lower(), int(Decimal(order["price"]) * 100))
            for order in csv.DictReader(orders)
            if order["status"] != "cancelled"
        ]
    with open(target, "w", newline="", encoding="utf-8") as clean:
        csv.writer(clean).writerows(rows)
    with open(os.environ["FINBACK_OUTPUT"], "a", encoding="utf-8") as outputs:
        print(f"rows={len(rows)}", file=outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
