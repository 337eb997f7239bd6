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

-- What stays of the runs that retention has deleted, as the engine's `LedgerEntry` has it.
CREATE TABLE ledger (
    workflow TEXT NOT NULL,
    date     TEXT NOT NULL,
    slot     TEXT NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (workflow, date, slot)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    sequence    INTEGER PRIMARY KEY,
    id          INTEGER NOT NULL UNIQUE,
    project     TEXT NOT NULL,
    workflow    TEXT NOT NULL,
    key         TEXT,
    state       TEXT NOT NULL,
    received_at INTEGER NOT NULL,
    record      TEXT NOT NULL,
    payload     BLOB NOT NULL -- packed like a spec
) STRICT;
CREATE INDEX events_by_workflow ON events (workflow);
CREATE INDEX events_by_key ON events (workflow, key) WHERE key IS NOT NULL;
CREATE INDEX waiting_events ON events (workflow) WHERE state = 'waiting';

-- The versions of files that have become events. A file may lie there for ever, so these stay too.
CREATE TABLE seen_files (
    digest BLOB PRIMARY KEY
) STRICT, WITHOUT ROWID;

-- The periods that have had a success upstream, and whose runs have not started since.
CREATE TABLE periods (
    workflow TEXT NOT NULL,
    start    INTEGER NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (workflow, start)
) STRICT, WITHOUT ROWID;

-- Successes that later runs may reuse, and the versions of Python packages that they take over.
CREATE TABLE cache (
    run    INTEGER NOT NULL,
    key    BLOB NOT NULL,
    slot   INTEGER NOT NULL,
    at     INTEGER NOT NULL, -- Unix microseconds
    parts  TEXT NOT NULL,    -- the whole key, which can be read without the outputs
    record TEXT NOT NULL,
    UNIQUE (run, key)
) STRICT;
CREATE INDEX cache_by_key ON cache (key, at);
CREATE INDEX cache_by_slot ON cache (slot, at);

-- When the parts of each log were written. An attempt that was over at once has no row.
CREATE TABLE log_times (
    run    INTEGER NOT NULL,
    ticket INTEGER NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (run, ticket)
) STRICT;

CREATE TABLE projects (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The archives that each project has uploaded lately. Knowing a hash gives no right to one.
CREATE TABLE uploads (
    project TEXT NOT NULL,
    blob    BLOB NOT NULL,
    at      INTEGER NOT NULL,
    PRIMARY KEY (project, blob)
) STRICT, WITHOUT ROWID;

-- From this version on, the name of a workflow, a pool or a secret holds its project, as `Name::stored` has it.
-- These columns serve the lists of one project. An entry of the audit log that concerns the cluster has none.
ALTER TABLE runs ADD COLUMN project TEXT NOT NULL DEFAULT 'default';
ALTER TABLE alerts ADD COLUMN project TEXT NOT NULL DEFAULT 'default';
ALTER TABLE audit ADD COLUMN project TEXT;
CREATE INDEX runs_by_project ON runs (project);
CREATE INDEX events_by_project ON events (project);
CREATE INDEX alerts_by_project ON alerts (project);
CREATE INDEX audit_by_project ON audit (project);
