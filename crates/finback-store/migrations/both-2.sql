-- Version 1 counted a workflow's latest failed run as failing, unless a later one had succeeded. A backfill's runs
-- counted only by making up for their own day.
INSERT INTO failures
SELECT id, CASE WHEN EXISTS (
        SELECT 1 FROM failing WHERE failing.workflow IN (failed.workflow, failed.workflow || ' (submitted)')
    ) THEN '{"params":null,"audience":"all_routes"}' ELSE '{"params":null,"audience":"nobody"}' END
FROM runs AS failed
WHERE sequence IN (
        SELECT max(sequence) FROM runs WHERE state = 'failed' AND (cause <> 'backfill' OR stored = 0) GROUP BY stored, workflow
    )
    AND (stored = 0 OR workflow IN (SELECT name FROM workflows))
    AND NOT EXISTS (
        SELECT 1 FROM runs AS later
        WHERE (later.stored, later.workflow, later.state) = (failed.stored, failed.workflow, 'succeeded')
            AND later.sequence > failed.sequence AND (later.cause <> 'backfill' OR later.stored = 0 OR later.date = failed.date)
    );
DROP TABLE failing;

DROP INDEX runs_by_outcome;
CREATE INDEX runs_by_success ON runs (workflow, sequence) WHERE stored = 1 AND state = 'succeeded' AND cause <> 'backfill'
