# Writes a day's report from each of its roll-ups.
triggers:
  - after:
      workflows: roll-up-visits
      params:
        visits: "{{ source.outputs.visits }}"
params:
  visits:

tasks:
  write:
    dir: ~/visits
    run: |
      mkdir -p reports
      echo "$FINBACK_DATE had $visits visits" > "reports/$FINBACK_DATE.txt"
