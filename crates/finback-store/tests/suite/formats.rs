//! The JSON in the database. Each line of `formats.txt` is a table's name and a record. Users have stored such
//! records, so a line may be added, but one that changes needs a migration.

use finback_engine::{
    Alert, CacheEntry, EventRecord, FailureScope, Maintenance, PeriodRecord, ProjectRecord, RunOfDay,
    RunRecord, RunSpec, TaskRecord, VersionRecord, WorkerRecord, WorkflowRecord,
};
use finback_store::{CredentialRecord, UserRecord};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[test]
fn stored_records_are_written_as_they_were_read() {
    for line in include_str!("formats.txt").lines() {
        let (table, json) = line.split_once(' ').unwrap();
        let rewrite = match table {
            "alerts" => rewritten::<Alert>,
            "cache" => rewritten::<CacheEntry>,
            "credentials" => rewritten::<CredentialRecord>,
            "events" => rewritten::<EventRecord>,
            "failures" => rewritten::<FailureScope>,
            "ledger" => rewritten::<RunOfDay>,
            "maintenance" => rewritten::<Maintenance>,
            "periods" => rewritten::<PeriodRecord>,
            "projects" => rewritten::<ProjectRecord>,
            "runs" => rewritten::<RunRecord>,
            "specs" => rewritten::<RunSpec>,
            "tasks" => rewritten::<TaskRecord>,
            "users" => rewritten::<UserRecord>,
            "versions" => rewritten::<VersionRecord>,
            "workers" => rewritten::<WorkerRecord>,
            "workflows" => rewritten::<WorkflowRecord>,
            other => panic!("unknown table: {other}"),
        };
        assert_eq!(rewrite(json), serde_json::from_str::<Value>(json).unwrap());
    }
}

fn rewritten<T: Serialize + DeserializeOwned>(json: &str) -> Value {
    serde_json::to_value(serde_json::from_str::<T>(json).expect(json)).unwrap()
}
