-- Each `record` and `spec` is the JSON of the engine's type of that name. Other columns serve look-ups.

CREATE TABLE runs (
    sequence    INTEGER PRIMARY KEY, -- the order of submission, whatever the clock did
    id          INTEGER NOT NULL UNIQUE,
    workflow    TEXT NOT NULL,
    state       TEXT NOT NULL,
    closed_at   INTEGER,             -- Unix seconds; NULL while the engine needs the run
    record      TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_workflow ON runs (workflow);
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

-- Runs that retention has taken off the list, and whose rows and files it is still deleting.
CREATE TABLE expired (
    run INTEGER PRIMARY KEY
) STRICT;
