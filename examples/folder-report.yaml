# Surveys a folder: its largest files, its file types and its duplicates.
# It writes folder-report/report.txt beside this file. Try it on another with -p folder=PATH.
params:
  folder: /usr/include

defaults:
  timeout: 10m
  dir: folder-report

tasks:
  list:
    dir: .
    run: |
      mkdir -p folder-report
      find "$folder/" -type f -readable -print0 > folder-report/files

  largest:
    needs: [list]
    run: xargs -0r stat --format '%10s  %n' < files | sort -rn | sed -n 1,5p > largest

  types:
    needs: [list]
    run: sed -zn 's|.*\.\([^./]*\)$|\1|p' files | tr '\0' '\n' | sort | uniq -c | sort -rn | sed -n 1,5p > types

  checksums:
    needs: [list]
    retries: 2
    run: xargs -0r sha256sum < files | sort > checksums

  duplicates:
    needs: [checksums]
    run: uniq --check-chars 64 --all-repeated=separate checksums | cut -c 67- > duplicates

  report:
    needs: [largest, types, duplicates]
    run: |
      {
        echo "$folder holds $(wc -l < checksums) files, of which $(grep -c . duplicates) have a twin."
        printf '\nLargest, in bytes:\n%s\n' "$(cat largest)"
        printf '\nCommonest types:\n%s\n' "$(cat types)"
      } | tee report.txt
