# Adds a day up once all 24 of its hours are loaded, and again whenever one of them is loaded anew.
triggers:
  - after: {workflows: load-visits, per: day}
deadline: {at: "06:00", timezone: UTC}
outputs:
  visits: "{{ tasks.add.outputs.visits }}"

tasks:
  add:
    dir: ~/visits/hours
    run: |
      visits=$(awk '{ sum += $1 } END { print sum }' "$FINBACK_DATE"T*)
      echo "visits=$visits" >> "$FINBACK_OUTPUT"
