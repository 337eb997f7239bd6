-- Each `record` and `spec` is the JSON of the engine's type of that name. Other columns serve look-ups.

CREATE TABLE runs (
    sequence    INTEGER PRIMARY KEY, -- the order of submission, whatever the clock did
    id          INTEGER NOT NULL UNIQUE,
    workflow    TEXT NOT NULL,
    stored      INTEGER NOT NULL,    -- 0 for a submitted file, which may have a stored workflow's name
    cause       TEXT NOT NULL,       -- its trigger
    state       TEXT NOT NULL,
    date        TEXT NOT NULL,       -- the day that it is for
    key         TEXT,
    closed_at   INTEGER,             -- Unix seconds; NULL while the engine needs the run
    record      TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_workflow ON runs (workflow);
CREATE INDEX runs_by_outcome ON runs (stored, workflow, state);
CREATE INDEX runs_by_date ON runs (workflow, date);
CREATE INDEX runs_by_key ON runs (workflow, key) WHERE key IS NOT NULL;
CREATE INDEX runs_by_state ON runs (state);
CREATE INDEX runs_by_closing ON runs (closed_at);

CREATE TABLE specs (
    run  INTEGER PRIMARY KEY,
    spec BLOB NOT NULL -- its length in 4 bytes, little-endian, and then an LZ4 block
) STRICT;

-- Only tasks to which something has happened.
CREATE TABLE tasks (
    run           INTEGER NOT NULL,
    name          TEXT NOT NULL,
    position      INTEGER, -- in the spec; NULL if a later spec has dropped the task
    owner         TEXT,    -- for an item, the name of its task
    item          INTEGER, -- and its number, from 1
    plain_success INTEGER NOT NULL,
    record        TEXT NOT NULL,
    PRIMARY KEY (run, name)
) STRICT, WITHOUT ROWID;

-- Where tasks left files.
CREATE TABLE folders (
    run    INTEGER NOT NULL,
    worker TEXT NOT NULL,
    path   TEXT NOT NULL,
    PRIMARY KEY (run, worker, path)
) STRICT, WITHOUT ROWID;

-- Logs that came with their results. Others are files.
CREATE TABLE small_logs (
    run    INTEGER NOT NULL,
    ticket INTEGER NOT NULL,
    bytes  BLOB NOT NULL,
    PRIMARY KEY (run, ticket)
) STRICT, WITHOUT ROWID;

CREATE TABLE workers (
    id     INTEGER PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- The files and artifacts that runs need. Their bytes are in files, named by this hash.
CREATE TABLE blob_uses (
    run  INTEGER NOT NULL,
    blob BLOB NOT NULL,
    PRIMARY KEY (run, blob)
) STRICT, WITHOUT ROWID;
CREATE INDEX blob_uses_by_blob ON blob_uses (blob);

CREATE TABLE workflows (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE versions (
    name     TEXT NOT NULL,
    number   INTEGER NOT NULL,
    files    BLOB,
    source   TEXT NOT NULL,
    record   TEXT NOT NULL, -- without the source
    workflow BLOB NOT NULL, -- packed like a spec, so that it means the same to a later parser
    PRIMARY KEY (name, number)
) STRICT;
CREATE INDEX versions_by_files ON versions (files) WHERE files IS NOT NULL;

-- So that a workflow which is deleted and applied again gives no version's number a second meaning.
CREATE TABLE last_versions (
    name   TEXT PRIMARY KEY,
    number INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE pools (
    name TEXT PRIMARY KEY,
    size INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE secrets (
    name   TEXT PRIMARY KEY,
    set_at INTEGER NOT NULL,
    sealed BLOB NOT NULL -- a nonce of 12 bytes, and then ChaCha20-Poly1305 with the name as associated data
) STRICT, WITHOUT ROWID;

CREATE TABLE settings (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Workflows whose next success is a recovery.
CREATE TABLE failing (
    workflow TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE alerts (
    sequence    INTEGER PRIMARY KEY,
    id          INTEGER NOT NULL UNIQUE,
    destination TEXT NOT NULL,
    raised_at   INTEGER NOT NULL,
    state       TEXT NOT NULL DEFAULT 'pending',
    tries       INTEGER NOT NULL DEFAULT 0,
    error       TEXT,
    record      TEXT NOT NULL
) STRICT;
CREATE INDEX pending_alerts ON alerts (destination, sequence) WHERE state = 'pending';

-- Runs that retention has taken off the list, and whose rows and files it is still deleting.
CREATE TABLE expired (
    run INTEGER PRIMARY KEY
) STRICT;

CREATE TABLE users (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE credentials (
    id        INTEGER PRIMARY KEY,
    digest    BLOB NOT NULL UNIQUE, -- the SHA-256 of its secret
    user_name TEXT NOT NULL,
    record    TEXT NOT NULL
) STRICT;

CREATE TABLE audit (
    number INTEGER PRIMARY KEY,
    at     INTEGER NOT NULL,
    words  TEXT NOT NULL, -- its fields in lower case, for searching
    record TEXT NOT NULL
) STRICT;
