-- What a search looks through, in lower case. It is NULL until the master has worked it out for an earlier run.
ALTER TABLE runs ADD COLUMN words TEXT;
CREATE INDEX runs_without_words ON runs (sequence) WHERE words IS NULL;

-- The same for the values of each task's items.
CREATE TABLE item_words (
    run   INTEGER NOT NULL,
    task  TEXT NOT NULL,
    words TEXT NOT NULL,
    UNIQUE (run, task)
) STRICT;

-- The runs that count as failing.
CREATE TABLE failures (
    run    INTEGER PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- From this version on, `tasks.position` holds only while a run has its first spec.

-- Outputs that are too large for their tasks' rows, each set under its SHA-256.
CREATE TABLE outputs (
    run    INTEGER NOT NULL,
    key    BLOB NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (run, key)
) STRICT;

-- Archives of artifacts that came with their results. Each goes with its last row in `blob_uses`.
CREATE TABLE small_archives (
    blob  BLOB NOT NULL UNIQUE,
    bytes BLOB NOT NULL -- compressed like a spec
) STRICT;
