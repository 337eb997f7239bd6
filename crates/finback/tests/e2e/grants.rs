//! A worker writes only the logs, and reads only the files, of its own attempts.

use crate::harness::*;
use finback_core::{BlobId, Exit};
use finback_protocol::{BlobChunk, LogChunk, codes, from_json, to_json};
use finback_rpc::Message;
use finback_wire::*;

pub async fn read_blob(worker: &ScriptedWorker, id: BlobId) -> usize {
    let request = to_json(&BlobRequest { id, offset: 0, length: 100 });
    worker.peer.call(Message::new(codes::BLOB_GET, request), patience()).await.unwrap().len()
}

pub async fn write_log(worker: &ScriptedWorker, assignment: &Assignment, offset: u64, text: &'static str) {
    let chunk = LogChunk { id: assignment.id, offset, last: true, bytes: text.into() };
    worker.peer.call(chunk.encode(), patience()).await.unwrap();
}

async fn report(worker: &mut ScriptedWorker, assignment: &Assignment, log_bytes: u64, log: &'static str) {
    let ended = Report::new(assignment.id, Outcome::Finished(Exit::Code(0)), Duration::ZERO);
    worker.send(&ToMaster::Report(Box::new(Report { log_bytes, log: log.into(), ..ended })));
    while worker.next().await.unwrap() != ToWorker::ReportAck(assignment.id) {}
}

#[test]
fn a_worker_touches_only_the_logs_and_files_of_its_own_attempts() {
    let cluster = Cluster::with(&["--unreachable-after", "50s"]);
    cluster.write("payroll.csv", "rows");
    let run = cluster.submit("files: [payroll.csv]\ntasks: {t: {on: {worker: own}, run: x}}");
    block_on(async {
        let mut own = ScriptedWorker::join(&cluster.join_token(), "own", 1).await;
        let mut other = ScriptedWorker::join(&cluster.join_token(), "other", 1).await;
        let assignment = own.next_dispatch().await;
        let files = assignment.inputs[0].blob.id;
        assert_eq!(read_blob(&own, files).await, 100);
        assert_eq!(read_blob(&other, files).await, 0);

        write_log(&own, &assignment, 0, "one ").await;
        write_log(&other, &assignment, 0, "forged text").await;
        report(&mut other, &assignment, 6, "forged").await;
        assert_eq!(history(&cluster.status(&run), "t"), "assigned: assigned");

        // The rest of a log may follow its result.
        report(&mut own, &assignment, 13, "three").await;
        write_log(&own, &assignment, 4, "two ").await;
        write_log(&other, &assignment, 0, "late").await;
        assert_eq!(read_blob(&own, files).await, 0);
    });
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "t"), "one two three");
}

#[test]
fn knowing_the_hash_of_an_archive_gives_a_worker_no_right_to_it() {
    let cluster = Cluster::with(&["--unreachable-after", "50s"]);
    cluster.write("payroll.csv", "rows");
    cluster.submit("files: [payroll.csv]\ntasks: {t: {on: {worker: own}, run: x}}");
    let run = cluster.submit(
        "defaults: {on: {worker: other}}\ntasks: {t: {run: x, artifacts: [a]}, u: {run: x, artifacts: [b]}}",
    );
    block_on(async {
        let mut own = ScriptedWorker::join(&cluster.join_token(), "own", 1).await;
        let mut other = ScriptedWorker::join(&cluster.join_token(), "other", 2).await;
        let blob = own.next_dispatch().await.inputs[0].blob;
        let ids = [other.next_dispatch().await.id, other.next_dispatch().await.id];

        let chunk = BlobChunk { blob, offset: 0, bytes: Default::default() };
        let reply = other.peer.call(chunk.encode(), patience()).await.unwrap();
        assert_eq!(from_json::<u64>(&reply).unwrap(), 0);
        for (id, archive) in ids.into_iter().zip(["", "other bytes"]) {
            let ended = Report::new(id, Outcome::Finished(Exit::Code(0)), Duration::ZERO);
            other.send(&ToMaster::Report(Box::new(Report {
                artifacts: Some(blob),
                archive: archive.into(),
                ..ended
            })));
            while other.next().await.unwrap() != ToWorker::ReportAck(id) {}
        }
    });
    let status = cluster.wait(&run, "failed");
    for name in ["t", "u"] {
        assert_has(&task(&status, name)["reason"], "artifacts that it has not uploaded");
    }
}
