# Writes a day's report from each of its roll-ups. Two runs for one day take turns.
triggers:
  - after:
      workflows: roll-up-visits
      params:
        visits: "{{ source.outputs.visits }}"
concurrency: {limit: 1, key: "{{ date }}"}
params:
  visits:

tasks:
  write:
    dir: ~/visits
    run: |
      mkdir -p reports
      echo "$FINBACK_DATE had $visits visits" > "reports/$FINBACK_DATE.txt"
