//! What the store does beside the engine's own reads: lists, retention, users, alerts and the election.

use crate::databases::{Db, elect, new_postgres_database, on_both_databases};
use finback_api::{AuditEntry, AuditQuery, CredentialStatus, RunsQuery};
use finback_core::TaskState;
use finback_core::{
    AlertId, AttemptId, AuditOutcome, Blob, BlobId, CredentialId, CredentialKind, Delivery, Digest, Folder,
    Role, RunId, RunState, Ticket, Trigger,
};
use finback_engine::store::RunStore;
use finback_engine::{
    Alert, Changes, Due, Edit, Plan, Retention, RunChange, RunRecord, RunSpec, SealedSecret, SpecChange,
    VersionRecord,
};
use finback_engine::{TaskChange, TaskRecord};
use finback_store::{AccessEdit, CredentialRecord, StoreError, StoredAlert, UserRecord, Write};
use finback_workflow::alerts::{Destination, Event};
use finback_workflow::{Name, Project, TaskIndex};
use finback_workflow::{Variables, Workflow};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::sync::Arc;
use std::time::Duration;

on_both_databases!(
    a_commit_that_fails_stores_nothing,
    a_write_does_not_fail_for_another_in_its_transaction,
    large_outputs_are_read_only_when_they_are_wanted,
    a_small_archive_goes_with_the_last_run_that_uses_it,
    runs_are_filtered_and_paged,
    runs_are_found_by_their_words_parameters_and_items,
    retention_keeps_open_and_latest_runs_and_frees_the_rest,
    old_versions_go_and_numbers_are_never_reused,
    any_text_and_bytes_come_back,
    a_deleted_user_takes_its_credentials_along,
    the_audit_log_is_searched_paged_and_purged,
    alerts_wait_in_order_for_each_destination,
);

const DAY: Duration = Duration::from_secs(86_400);
const FILES: Blob = Blob { id: BlobId([7; 32]), bytes: 1 };
const TICKET: Ticket = Ticket::from_bits(1);

fn a_commit_that_fails_stores_nothing(open: fn() -> Db) {
    let mut db = open();
    commit_runs(&mut db, [run(1, "a", RunState::Running)]);
    let runs = [2, 1].map(|id| Arc::new(run(id, "a", RunState::Running))).into();
    let edits = vec![Edit::Pool(Name::in_default("db"), Some(1))];
    assert!(db.store.commit(&Changes { runs, edits, ..Changes::default() }).is_err());
    assert_eq!(listed(&db, &RunsQuery::default()), ids([1]));
    assert!(db.reader.recover().unwrap().pools.is_empty());
    commit_runs(&mut db, [run(2, "a", RunState::Running)]);
    assert_eq!(listed(&db, &RunsQuery::default()), ids([2, 1]));
}

fn a_write_does_not_fail_for_another_in_its_transaction(open: fn() -> Db) {
    let mut db = open();
    let write = |id| {
        let runs = vec![Arc::new(run(id, "a", RunState::Running))];
        Write::Changes(Arc::new(Changes { runs, ..Changes::default() }))
    };
    let outcomes = db.store.write_all(&[1, 1, 2].map(write));
    assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(listed(&db, &RunsQuery::default()), ids([2, 1]));
}

fn large_outputs_are_read_only_when_they_are_wanted(open: fn() -> Db) {
    let mut db = open();
    let record =
        TaskRecord { outputs: [("rows".into(), "\0x".repeat(5000))].into(), ..TaskRecord::default() };
    let mut change = run(1, "a", RunState::Running);
    let id = change.record.id;
    change.tasks.push(task_change(record.clone()));
    commit_runs(&mut db, [change]);
    assert!(db.reader.brief_tasks(id, None).unwrap().others[0].1.outputs.is_empty());
    assert_eq!(RunStore::tasks(&db.reader, id, None).unwrap().others[0].1, record);
}

fn a_small_archive_goes_with_the_last_run_that_uses_it(open: fn() -> Db) {
    let mut db = open();
    let mut maker = run(1, "a", RunState::Succeeded);
    maker.archives.push((FILES.id, "archive".into()));
    let mut caller = run(2, "a", RunState::Succeeded);
    caller.tasks.push(task_change(TaskRecord { artifacts: Some(Box::new(FILES)), ..TaskRecord::default() }));
    // So many rows take several steps to delete.
    caller.logs.extend((0..2500).map(|ticket| (Ticket::from_bits(ticket), "log".into())));
    commit_runs(&mut db, [maker, caller]);
    let [maker, caller] = [1, 2].map(RunId::from_bits);
    assert_eq!(db.store.purge_some(&[maker]).unwrap(), 1);
    assert_eq!(db.reader.small_archive(FILES.id).unwrap().unwrap(), b"archive");
    assert_eq!([(); 3].map(|()| db.store.purge_some(&[caller]).unwrap()), [0, 0, 1]);
    assert_eq!(db.reader.small_archive(FILES.id).unwrap(), None);
    assert_eq!(
        db.reader.small_log(AttemptId { run: caller, ticket: Ticket::from_bits(2499) }).unwrap(),
        None
    );
}

fn runs_are_filtered_and_paged(open: fn() -> Db) {
    let mut db = open();
    assert!(db.reader.is_empty().unwrap());
    let mut scheduled = run(2, "a", RunState::Succeeded);
    scheduled.record.version = Some(1);
    scheduled.record.trigger = Trigger::Schedule;
    // The order is that of submission, whatever the ids are.
    commit_runs(&mut db, [run(9, "a", RunState::Failed), scheduled, run(5, "b", RunState::Failed)]);
    let all = RunsQuery::default;
    for (query, expected) in [
        (all(), ids([5, 2, 9])),
        (RunsQuery { workflow: Some("a".into()), ..all() }, ids([2, 9])),
        (RunsQuery { state: Some(RunState::Failed), ..all() }, ids([5, 9])),
        (RunsQuery { stored: Some(false), ..all() }, ids([5, 9])),
        (RunsQuery { trigger: Some(Trigger::Schedule), ..all() }, ids([2])),
        (RunsQuery { date: "1970-01-02".parse().ok(), ..all() }, ids([])),
        (RunsQuery { before: Some(RunId::from_bits(5)), limit: Some(1), ..all() }, ids([2])),
    ] {
        assert_eq!(listed(&db, &query), expected);
    }
    assert_eq!(db.reader.names_of_runs(&Project::DEFAULT, 10).unwrap(), ["a", "b"].map(Name::in_default));
    assert_eq!(db.reader.latest_success(&Name::in_default("a")).unwrap().unwrap().id, RunId::from_bits(2));
    assert!(!db.reader.is_empty().unwrap());
}

fn runs_are_found_by_their_words_parameters_and_items(open: fn() -> Db) {
    let mut db = open();
    let with_params = |id, region: &str, path: String| {
        let mut change = run(id, "load", RunState::Running);
        let params = Variables::from([("region".into(), region.into()), ("path".into(), path)]);
        change.plan = Arc::new(Plan::new(RunSpec { params, ..change.plan.spec.clone() }));
        change
    };
    let long = format!("{}/Größe.csv", "/deep".repeat(100));
    let huge = "x".repeat(100_000);
    let mut third = with_params(3, "USA", huge.clone());
    let record = TaskRecord {
        items: Some([serde_json::from_str(r#""/in/100%_Ü""#).unwrap()].into()),
        ..TaskRecord::default()
    };
    third.tasks.push(task_change(record));
    commit_runs(&mut db, [with_params(1, "us", long), with_params(2, "eu", String::new()), third]);

    let find = |text: &str| listed(&db, &RunsQuery { find: Some(text.into()), ..RunsQuery::default() });
    assert_eq!(find("GRÖßE load"), ids([1]));
    assert_eq!(find("region=us"), ids([3, 1]));
    assert_eq!(find("100%_ü usa"), ids([3]));
    assert_eq!(find("100%_ü eu"), ids([]));
    assert_eq!(find("succeeded"), ids([]));
    let with = |pair: String| listed(&db, &RunsQuery { param: vec![pair], ..RunsQuery::default() });
    assert_eq!(with("region=us".into()), ids([1]));
    assert_eq!(with("region=usa".into()), ids([]));
    assert_eq!(with("path=".into()), ids([2]));
    assert_eq!(with(format!("path={huge}")), ids([3]));
}

fn retention_keeps_open_and_latest_runs_and_frees_the_rest(open: fn() -> Db) {
    let mut db = open();
    let mut old = run(2, "a", RunState::Failed);
    old.plan = Arc::new(Plan::new(RunSpec { files: Some(FILES), ..old.plan.spec.clone() }));
    old.logs.push((TICKET, "hello".into()));
    old.folders.push(Folder { worker: "w".into(), path: "/runs/2".into() });
    let log = AttemptId { run: old.record.id, ticket: TICKET };
    commit_runs(&mut db, [run(1, "a", RunState::Running), old, run(3, "a", RunState::Failed)]);
    assert_eq!(db.reader.small_log(log).unwrap().unwrap(), b"hello");
    assert_eq!(db.reader.folders(log.run).unwrap().len(), 1);

    let retention = Retention { keep_for: DAY, keep_latest: 1 };
    for (now, kept) in [(DAY, ids([3, 2, 1])), (DAY * 2, ids([3, 1]))] {
        while db.store.expire_some(retention, Timestamp::UNIX_EPOCH + now).unwrap().has_more {}
        assert_eq!(listed(&db, &RunsQuery::default()), kept);
    }
    assert_eq!(db.reader.expired_runs().unwrap(), [log.run]);
    assert!(db.reader.is_blob_used(FILES.id).unwrap());
    assert_eq!(db.store.purge_some(&[log.run]).unwrap(), 1);
    assert!(!db.reader.is_blob_used(FILES.id).unwrap());
    assert!(db.reader.expired_runs().unwrap().is_empty());
    assert!(db.reader.folders(log.run).unwrap().is_empty());
    assert_eq!(db.reader.spec(log.run).unwrap(), None);

    // A late log must not outlive its run.
    db.store.commit(&Changes { late_logs: vec![(log, "late".into())], ..Changes::default() }).unwrap();
    assert_eq!(db.reader.small_log(log).unwrap(), None);
}

fn old_versions_go_and_numbers_are_never_reused(open: fn() -> Db) {
    let mut db = open();
    let version = |number| VersionRecord {
        number,
        applied_at: Timestamp::UNIX_EPOCH,
        by: None,
        source: format!("# {number}"),
        timezone: None,
        commit: None,
        files: (number == 1).then_some(FILES),
    };
    commit_edits(&mut db, (1..=100).map(|number| Edit::Version(version(number), workflow("a"))));
    assert!(db.reader.is_blob_used(FILES.id).unwrap());
    commit_edits(&mut db, [Edit::Version(version(101), workflow("a"))]);
    assert!(!db.reader.is_blob_used(FILES.id).unwrap());
    assert!(
        db.reader
            .versions(&Name::in_default("a"))
            .unwrap()
            .iter()
            .map(|version| version.number)
            .eq((2..=101).rev())
    );
    assert_eq!(db.reader.version(&Name::in_default("a"), None).unwrap(), Some(version(101)));
    assert_eq!(db.reader.version(&Name::in_default("a"), Some(2)).unwrap(), Some(version(2)));
    commit_edits(&mut db, [Edit::Workflow(Name::in_default("a"), None)]);
    assert_eq!(db.reader.definition(&Name::in_default("a")).unwrap(), None);
    assert_eq!(db.reader.last_version(&Name::in_default("a")).unwrap(), 101);
}

fn any_text_and_bytes_come_back(open: fn() -> Db) {
    let mut db = open();
    let text = "a\0b\x01'; -- ?1 汇总";
    let mut keyed = run(1, "a", RunState::Running);
    keyed.record.key = Some(text.into());
    commit_runs(&mut db, [keyed]);
    assert_eq!(db.reader.run_with_key(&Name::in_default("a"), text).unwrap().unwrap().key.unwrap(), text);
    assert_eq!(db.reader.run_with_key(&Name::in_default("a"), "a").unwrap(), None);
    let sealed = SealedSecret { set_at: Timestamp::UNIX_EPOCH, bytes: (0..=255).collect() };
    commit_edits(&mut db, [Edit::Secret(Name::in_default(text), Some(sealed.clone()))]);
    assert_eq!(db.reader.secrets(None).unwrap(), [(Name::in_default(text), sealed)]);
    commit_edits(&mut db, [Edit::Secret(Name::in_default(text), None)]);
    assert_eq!(db.reader.secrets(None).unwrap(), []);
}

fn a_deleted_user_takes_its_credentials_along(open: fn() -> Db) {
    let mut db = open();
    let role = Role::Viewer;
    let created_at = Timestamp::UNIX_EPOCH;
    for (number, name) in [(1, "first"), (2, "second")] {
        let user = UserRecord {
            name: name.into(),
            role: None,
            projects: [(Project::DEFAULT, role)].into(),
            account: None,
            password_hash: None,
            created_at,
        };
        let status = CredentialStatus {
            id: CredentialId::from_bits(number.into()),
            kind: CredentialKind::Token,
            name: "ci".into(),
            user: name.into(),
            role,
            created_at,
            expires_at: None,
            used_at: None,
            limits: Default::default(),
        };
        let credential = CredentialRecord { digest: Digest([number; 32]), proof: None, status };
        db.store.edit_access(&[AccessEdit::PutUser(user), AccessEdit::PutCredential(credential)]).unwrap();
    }
    assert_eq!(db.reader.credentials(None).unwrap().len(), 2);
    assert_eq!(db.reader.credentials(Some("first")).unwrap().len(), 1);
    db.store.edit_access(&[AccessEdit::DeleteUser("first".into())]).unwrap();
    assert!(db.reader.user("first").unwrap().is_none());
    assert!(db.reader.credential(Digest([1; 32])).unwrap().is_none());
    assert_eq!(db.reader.credential(Digest([2; 32])).unwrap().unwrap().status.user, "second");
}

fn the_audit_log_is_searched_paged_and_purged(open: fn() -> Db) {
    let mut db = open();
    for (day, subject) in (1..).zip(["Nightly", "100%", "nightly"]) {
        let entry = AuditEntry {
            number: 0,
            at: Timestamp::UNIX_EPOCH + DAY * day,
            user: "owner".into(),
            token: None,
            address: None,
            project: Some(Project::DEFAULT),
            action: "start".into(),
            subject: subject.into(),
            detail: String::new(),
            outcome: AuditOutcome::Done,
            result: String::new(),
        };
        let opened = AuditEntry { number: db.store.last_audit_number().unwrap() + 1, ..entry };
        let closed = AuditEntry { result: format!("day{day}"), ..opened.clone() };
        let outcomes = db.store.write_all(&[opened, closed].map(|entry| Write::Audit(Box::new(entry))));
        assert!(outcomes.iter().all(Result::is_ok));
    }
    let found = |db: &Db, text: &str, before| -> Vec<u64> {
        let query = AuditQuery { find: Some(text.into()), before, limit: None };
        assert!(db.reader.audit(Some(&"other".parse().unwrap()), &query).unwrap().is_empty());
        db.reader.audit(Some(&Project::DEFAULT), &query).unwrap().iter().map(|entry| entry.number).collect()
    };
    assert_eq!(found(&db, " NIGHT ", None), [3, 1]);
    assert_eq!(found(&db, "%", None), [2]);
    assert_eq!(found(&db, "day", Some(3)), [2, 1]);
    while db.store.purge_audit(Timestamp::UNIX_EPOCH + DAY * 3).unwrap() {}
    assert_eq!(found(&db, "", None), [3]);
}

fn alerts_wait_in_order_for_each_destination(open: fn() -> Db) {
    let mut db = open();
    let alert = |(id, address): (u64, &str)| {
        Edit::Alert(Box::new(Alert {
            id: AlertId::from_bits(id),
            project: Project::DEFAULT,
            at: Timestamp::UNIX_EPOCH,
            event: Event::Failure,
            to: Destination::Email(vec![address.into()]),
            summary: id.to_string(),
            details: Vec::new(),
            workflow: None,
            run: None,
            worker: None,
            log: None,
        }))
    };
    commit_edits(&mut db, [(3, "a@example.org"), (2, "b@example.org"), (1, "a@example.org")].map(alert));
    let queues = db.reader.alert_queues().unwrap();
    let mut queued: Vec<_> = queues.iter().map(|queue| db.reader.queued_alerts(queue, 9).unwrap()).collect();
    queued.sort_by_key(Vec::len);
    let summaries =
        |alerts: &[StoredAlert]| alerts.iter().map(|it| it.alert.summary.as_str()).collect::<String>();
    assert_eq!([summaries(&queued[0]), summaries(&queued[1])], ["2", "31"]);

    for alert in &mut queued[1] {
        alert.state = Delivery::Delivered;
    }
    db.store.record_try(&queued[1]).unwrap();
    assert_eq!(db.reader.pending_alerts(None).unwrap(), 1);
    assert_eq!(summaries(&db.reader.latest_alerts(&Project::DEFAULT, 1).unwrap()), "12");
    db.store.purge_alerts(Timestamp::UNIX_EPOCH + DAY).unwrap();
    assert_eq!(summaries(&db.reader.latest_alerts(&Project::DEFAULT, 9).unwrap()), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_latest_leader_can_write() {
    let url = new_postgres_database();
    let (_election, former) = elect(&url, "one");
    let mut former = former.unwrap();
    former.put_setting("who", &"former").unwrap();
    assert!(elect(&url, "another").1.is_none());
    // The same name stands for the same data folder, whose earlier master must be dead.
    let (_election, successor) = elect(&url, "one");
    assert!(matches!(former.put_setting("who", &"former"), Err(StoreError::Deposed)));
    assert!(former.is_deposed());
    successor.unwrap().put_setting("who", &"successor").unwrap();
}

fn workflow(name: &str) -> Arc<Workflow> {
    Arc::new(finback_workflow::parse("tasks: {t: {run: x}}", name, &[]).unwrap())
}

/// A new run of a submitted file. Its times are all the start of 1970.
fn run(id: u64, name: &str, state: RunState) -> RunChange {
    let time = Timestamp::UNIX_EPOCH;
    let spec = RunSpec::new(workflow(name), Variables::new(), Due::new(time, &TimeZone::UTC));
    let mut record = RunRecord::new(RunId::from_bits(id), &spec, Trigger::Submit, time);
    record.state = state;
    record.finished_at = state.is_final().then_some(time);
    RunChange {
        plan: Arc::new(Plan::new(spec)),
        record,
        spec: SpecChange::New,
        replaced_items: Vec::new(),
        tasks: Vec::new(),
        logs: Vec::new(),
        archives: Vec::new(),
        folders: Vec::new(),
        cache_entries: Vec::new(),
        log_times: Vec::new(),
    }
}

fn task_change(record: TaskRecord) -> TaskChange {
    TaskChange { id: TaskIndex(0).into(), name: "t".into(), state: TaskState::Queued, record }
}

fn commit_runs(db: &mut Db, runs: impl IntoIterator<Item = RunChange>) {
    db.store
        .commit(&Changes { runs: runs.into_iter().map(Arc::new).collect(), ..Changes::default() })
        .unwrap();
}

fn commit_edits(db: &mut Db, edits: impl IntoIterator<Item = Edit>) {
    db.store.commit(&Changes { edits: edits.into_iter().collect(), ..Changes::default() }).unwrap();
}

fn listed(db: &Db, query: &RunsQuery) -> Vec<RunId> {
    db.reader.runs(&Project::DEFAULT, query).unwrap().iter().map(|run| run.id).collect()
}

fn ids<const N: usize>(numbers: [u64; N]) -> Vec<RunId> {
    numbers.map(RunId::from_bits).into()
}
