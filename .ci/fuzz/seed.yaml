name: seed
params: {region: eu, day: }
x-slow: &slow {timeout: 1h30m, kill_grace: 2.5s, lease: 2d, on_lost: fail, delay: 0}
defaults: {shell: sh -e, env: {MODE: "{{ params.region }}{{ '{{' }}"}, on: {zone: db}, retries: 2}
tasks:
  a:
    <<: [*slow]
    retry_delay: 500ms
    max_retry_delay: 5m
    run: |
      #!/bin/sh
      echo a
  b: {needs: [a], dir: "~/{{ params.day }}", run: [b, 007]}
