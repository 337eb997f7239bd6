# Counts the words of each file in texts/ on any worker, and merges the counts.
#   finback submit examples/word-counts/word-counts.yaml --wait
#   finback artifacts RUN merge --out counts
files: [texts/]
keep_files: 0

tasks:
  list:
    run: |
      { echo 'names<<END'; ls texts; echo END; } >> "$FINBACK_OUTPUT"

  count:
    needs: [list]
    foreach: tasks.list.outputs.names
    parallel: 8
    run: |
      mkdir -p counts
      tr -cs '[:alpha:]' '\n' < "texts/$FINBACK_ITEM" | tr '[:upper:]' '[:lower:]' | sort | uniq -c > "counts/$FINBACK_ITEM"
      echo "words=$(wc -w < "texts/$FINBACK_ITEM")" >> "$FINBACK_OUTPUT"
    artifacts: ["counts/{{ item }}"]

  merge:
    needs: [count]
    env:
      WORDS: "{{ tasks.count.outputs.words | sum }}"
    run: |
      awk '{ total[$2] += $1 } END { for (word in total) print total[word], word }' counts/* | sort -k1,1nr -k2 > all.txt
      echo "$WORDS words, of which the commonest is: $(head -1 all.txt)"
    artifacts: [all.txt]
