# Counts the visits in the log that a web server leaves each hour, such as ~/visits/logs/2026-03-01T05.log.
# `finback apply examples/visits` stores this workflow and the two that follow it.
schedule:
  cron: "5 * * * *"
  timezone: UTC
  missed: all

tasks:
  count:
    dir: ~/visits
    env:
      HOUR: "{{ scheduled_at | format('%Y-%m-%dT%H') }}"
    run: |
      visits=$(wc -l < "logs/$HOUR.log")
      mkdir -p hours
      echo "$visits" > "hours/$HOUR"
