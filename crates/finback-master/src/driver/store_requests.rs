//! Carrying out what the engine asks of the store.

use crate::Error;
use crate::clock::now;
use crate::objects::ObjectStore;
use crate::storage::{Storage, off_loop};
use finback_engine::store::{Answer, Question, StoreReply, StoreRequest};
use finback_engine::{Plan, RunRecord};
use finback_store::{Packed, Reader, Write};
use finback_wire::SMALL_ARCHIVE_BYTES;
use std::sync::Arc;
use std::time::Duration;

/// Keeps the engine from asking a store that is down over and over without a pause.
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(500);
/// A smaller spec is packed in less time than a hand-over to another thread takes.
const SMALL_PLAN_BYTES: usize = 16 << 10;

pub async fn serve(storage: Arc<Storage>, objects: ObjectStore, request: StoreRequest) -> StoreReply {
    match request {
        StoreRequest::Read(question) => {
            let mut answer = answer(&storage, question).await;
            note_missing_blobs(&mut answer, &objects).await;
            StoreReply::Answer(answer)
        }
        StoreRequest::Insert { plan, record } => {
            let id = record.id;
            StoreReply::Inserted(id, insert(&storage, plan, record).await.map_err(Into::into))
        }
        StoreRequest::Expire(retention) => {
            let expired = storage.write(move |store| store.expire_some(retention, now().wall)).await;
            StoreReply::Expired(expired.map_err(Into::into))
        }
    }
}

async fn answer(storage: &Storage, question: Question) -> Answer {
    let copy = question.clone();
    let read = move |reader: &Reader| reader.snapshot(|| Ok(copy.answer(reader, now())));
    let answer = storage.read(read).await.unwrap_or_else(|error| question.fail(error.into()));
    if answer.is_fault() {
        tokio::time::sleep(PAUSE_AFTER_FAULT).await;
    }
    answer
}

/// A small archive is in the database, and goes only with the entries that name it.
async fn note_missing_blobs(answer: &mut Answer, objects: &ObjectStore) {
    for blob in answer.blobs().into_iter().filter(|blob| blob.bytes > SMALL_ARCHIVE_BYTES) {
        if objects.archive_length(blob.id).await.ok() != Some(blob.bytes) {
            answer.note_missing(blob);
        }
    }
}

/// The spec is packed before the writer is taken, so that a huge one holds up no commit.
async fn insert(storage: &Storage, plan: Arc<Plan>, record: Box<RunRecord>) -> Result<(), Error> {
    let is_small = plan.bytes() < SMALL_PLAN_BYTES;
    let pack = move || Ok(Write::NewRun { packed: Packed::new(&plan.spec), plan, record });
    let write = if is_small { pack()? } else { off_loop(pack).await? };
    storage.write_along(write).await
}
