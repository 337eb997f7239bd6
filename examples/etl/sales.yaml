# Cleans the previous day's orders with pandas, and loads them into SQLite.
# Workers need `uv`, and one needs --label role=db. The sample orders are for 2026-03-01 and 2026-03-02:
#   finback apply examples/etl
#   finback backfill sales --from 2026-03-02 --to 2026-03-03 -p database=/tmp/sales.db
schedule:
  cron: "0 3 * * *"
  timezone: Europe/Berlin
params:
  database: /srv/sales/sales.db
files: [requirements.txt, sales.py, orders/]
keep_files: 1d

defaults:
  timeout: 15m
  python: {requirements: requirements.txt, preload: [pandas]}

tasks:
  clean:
    function: sales:clean
    args: {day: "{{ yesterday }}"}
    artifacts: [clean.csv]

  load:
    needs: [clean]
    if: tasks.clean.outputs.rows > 0
    on: {role: db}
    retries: 2
    function: sales:load
    args: {day: "{{ yesterday }}", database: "{{ params.database }}"}

  total:
    needs: [load]
    on: {role: db}
    artifacts_from: []
    sql:
      url: "sqlite:{{ params.database }}"
      query: SELECT count(*) AS orders, sum(cents) AS cents FROM sales WHERE day = $1
      params: ["{{ yesterday }}"]
      outputs: {orders: row.orders, cents: row.cents}
