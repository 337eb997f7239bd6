# Fits curves of several degrees to noisy points, and reports the best. Workers need `uv`.
# Run it, edit report.py, and run it again: only the report runs.
#   finback submit examples/sweep/sweep.yaml --wait
params:
  points: {default: 200, type: integer, description: How many points to draw}
files: [model.py, report.py]

defaults:
  python: {packages: [numpy], preload: [numpy]}
  # A function's own module always counts, and these read no other file.
  cache: {inputs: [], ignore: [time]}

tasks:
  prepare:
    function: model:prepare
    args: {count: "{{ params.points }}"}
    artifacts: [points.npz]

  train:
    needs: [prepare]
    matrix: {degree: [1, 3, 9], penalty: [0.1, 0.001]}
    function: model:train
    args: {degree: "{{ item.degree }}", penalty: "{{ item.penalty }}"}

  report:
    needs: [train]
    function: report:best
    args: {fits: "{{ tasks.train.result }}"}
