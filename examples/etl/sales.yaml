# Cleans the previous day's orders with Python, in a virtualenv, and loads them into SQLite.
# It needs a worker with --label role=db. The sample orders are for 2026-03-01 and 2026-03-02:
#   finback apply examples/etl
#   finback backfill sales --from 2026-03-02 --to 2026-03-03 -p database=/tmp/sales.db
schedule:
  cron: "0 3 * * *"
  timezone: Europe/Berlin
params:
  database: /srv/sales/sales.db
files: [requirements.txt, "*.py", orders/]
keep_files: 1d

defaults:
  timeout: 15m
  env:
    DAY: "{{ yesterday }}"

tasks:
  environment:
    run: |
      python3 -m venv venv
      venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement requirements.txt
    artifacts: [venv]

  clean:
    needs: [environment]
    run: venv/bin/python clean.py "orders/$DAY.csv" clean.csv
    artifacts: [clean.csv]

  load:
    needs: [clean]
    if: tasks.clean.outputs.rows > 0
    on: {role: db}
    retries: 2
    run: venv/bin/python load.py "$DAY" clean.csv "$database"

  total:
    needs: [load]
    on: {role: db}
    artifacts_from: []
    sql:
      url: "sqlite:{{ params.database }}"
      query: SELECT count(*) AS orders, sum(cents) AS cents FROM sales WHERE day = $1
      params: ["{{ yesterday }}"]
      outputs: {orders: row.orders, cents: row.cents}
