-- The changes of sqlite-2.sql, which explains them.

ALTER TABLE runs ADD COLUMN words TEXT;
CREATE INDEX runs_without_words ON runs (sequence) WHERE words IS NULL;

CREATE TABLE item_words (
    run   BIGINT NOT NULL,
    task  TEXT COLLATE "C" NOT NULL,
    words TEXT NOT NULL,
    PRIMARY KEY (run, task)
);

CREATE TABLE failures (
    run    BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE outputs (
    run    BIGINT NOT NULL,
    key    BYTEA NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, key)
);

CREATE TABLE small_archives (
    blob  BYTEA PRIMARY KEY,
    bytes BYTEA NOT NULL
);
