# Archives a folder on one machine each night, and keeps the checked archive on another.
# It needs a worker with --label role=app, and one with --label role=vault.
schedule:
  cron: "30 2 * * *"
deadline: 2h
keep_files: 0
params:
  source: /srv/app
  vault: /srv/backups
  keep_days: 14

defaults:
  timeout: 1h
  env:
    ARCHIVE: "backup-{{ date }}.tar.gz"

tasks:
  archive:
    on: {role: app}
    retries: 2
    run: |
      tar --create --gzip --file "$ARCHIVE" --directory "$source" .
      echo "sha256=$(sha256sum < "$ARCHIVE" | cut -c -64)" >> "$FINBACK_OUTPUT"
    artifacts: ["backup-{{ date }}.tar.gz"]

  store:
    needs: [archive]
    on: {role: vault}
    env:
      SHA256: "{{ tasks.archive.outputs.sha256 }}"
    run: |
      mkdir -p "$vault"
      cp "$ARCHIVE" "$vault/$ARCHIVE.part"
      echo "$SHA256  $vault/$ARCHIVE.part" | sha256sum --check --quiet
      sync "$vault/$ARCHIVE.part"
      mv "$vault/$ARCHIVE.part" "$vault/$ARCHIVE"

  prune:
    needs: [store]
    on: {role: vault}
    artifacts_from: []
    run: find "$vault" -maxdepth 1 -name 'backup-*.tar.gz' -mtime +"$keep_days" -print -delete
