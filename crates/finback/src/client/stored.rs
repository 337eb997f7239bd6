//! The routes of stored workflows, pools, secrets, alerts and archives.

use super::endpoint::Connection;
use super::transport::ApiRequest;
use super::{Client, ClientError, json, with_query};
use axum::body::Body;
use axum::http::Method;
use finback_api::{
    AlertsFile, AlertsStatus, AlertsTest, Application, Applied, ArchivedFile, Backfill, BackfillPlan,
    CalendarQuery, DayStatus, Dependants, PoolSize, PoolStatus, RunSummary, SecretStatus, SecretValue, Start,
    Version, WorkflowStatus, WorkflowsQuery,
};
use finback_core::{Blob, BlobId, SecretString};
use finback_files::Draft;
use finback_protocol::to_json;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

const PIECE_BYTES: u64 = 256 << 10;

pub(super) type Reply<T> = Result<T, ClientError>;

pub(super) fn named(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

impl Client {
    pub async fn apply(&self, application: &Application) -> Reply<Vec<Applied>> {
        let mut all: Vec<Applied> = self.post("workflows", to_json(application)).await?;
        for warning in all.iter_mut().flat_map(|applied| &mut applied.warnings) {
            *warning = self.hinted(warning);
        }
        Ok(all)
    }

    pub async fn workflows(&self, query: &WorkflowsQuery) -> Reply<Vec<WorkflowStatus>> {
        self.read(&with_query("workflows", query)).await
    }

    pub async fn workflow(&self, name: &str) -> Reply<WorkflowStatus> {
        self.read(&named("workflows", name)).await
    }

    pub async fn versions(&self, name: &str) -> Reply<Vec<Version>> {
        self.read(&format!("{}/versions", named("workflows", name))).await
    }

    pub async fn version(&self, name: &str, number: u32) -> Reply<Version> {
        self.read(&format!("{}/versions/{number}", named("workflows", name))).await
    }

    pub async fn set_paused(&self, name: &str, paused: bool) -> Reply<WorkflowStatus> {
        let action = if paused { "pause" } else { "resume" };
        self.post(&format!("{}/{action}", named("workflows", name)), "").await
    }

    pub async fn dependants(&self, name: &str) -> Reply<Dependants> {
        self.read(&format!("{}/dependants", named("workflows", name))).await
    }

    pub async fn delete_workflow(&self, name: &str) -> Reply<()> {
        self.delete(&named("workflows", name)).await
    }

    pub async fn start(&self, name: &str, start: &Start) -> Reply<RunSummary> {
        self.post(&format!("{}/start", named("workflows", name)), to_json(start)).await
    }

    pub async fn backfill(&self, name: &str, backfill: &Backfill) -> Reply<RunSummary> {
        self.post(&format!("{}/backfill", named("workflows", name)), to_json(backfill)).await
    }

    pub async fn backfill_plan(&self, name: &str, backfill: &Backfill) -> Reply<BackfillPlan> {
        self.post(&format!("{}/backfill/plan", named("workflows", name)), to_json(backfill)).await
    }

    pub async fn calendar(&self, name: &str, query: &CalendarQuery) -> Reply<Vec<DayStatus>> {
        self.read(&with_query(&format!("{}/calendar", named("workflows", name)), query)).await
    }

    pub async fn pools(&self) -> Reply<Vec<PoolStatus>> {
        self.read("pools").await
    }

    pub async fn set_pool(&self, name: &str, size: u32) -> Reply<PoolStatus> {
        self.put(&named("pools", name), &PoolSize { size, only_new: false }).await
    }

    pub async fn delete_pool(&self, name: &str) -> Reply<()> {
        self.delete(&named("pools", name)).await
    }

    pub async fn secrets(&self) -> Reply<Vec<SecretStatus>> {
        self.read("secrets").await
    }

    pub async fn set_secret(&self, name: &str, value: SecretString) -> Reply<SecretStatus> {
        self.put(&named("secrets", name), &SecretValue { value, only_new: false }).await
    }

    pub async fn delete_secret(&self, name: &str) -> Reply<()> {
        self.delete(&named("secrets", name)).await
    }

    pub async fn alerts(&self) -> Reply<AlertsStatus> {
        self.read("alerts").await
    }

    pub async fn set_alerts(&self, source: String) -> Reply<AlertsStatus> {
        self.put("alerts", &AlertsFile { source }).await
    }

    pub async fn test_alerts(&self, workflow: Option<String>) -> Reply<usize> {
        self.post(&with_query("alerts/test", &AlertsTest { workflow, route: None }), "").await
    }

    /// Uploads an archive, unless the master has it already.
    pub async fn upload(&self, draft: &Draft) -> anyhow::Result<()> {
        let Blob { id, bytes } = draft.blob();
        let path = draft.path()?.to_owned();
        let is_stored: bool = self.post(&format!("blobs/{id}/refresh"), "").await?;
        if is_stored {
            return Ok(());
        }
        let pieces = (0..bytes)
            .step_by(PIECE_BYTES as usize)
            .map(move |offset| finback_files::read_range(&path, offset, PIECE_BYTES));
        let request = ApiRequest {
            method: Method::PUT,
            route: format!("blobs/{id}"),
            body: reqwest::Body::wrap_stream(futures_util::stream::iter(pieces)),
            body_bytes: bytes,
            connection: Connection::New,
        };
        json::<Blob>(self.send(request).await?).await?;
        Ok(())
    }

    pub async fn blob(&self, id: BlobId) -> Reply<Body> {
        self.open(&format!("blobs/{id}")).await
    }

    pub async fn blob_files(&self, id: BlobId) -> Reply<Vec<ArchivedFile>> {
        self.read(&format!("blobs/{id}/files")).await
    }

    pub(super) async fn put<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Reply<T> {
        self.change(Method::PUT, route, to_json(body)).await
    }

    pub(super) async fn delete<T: DeserializeOwned>(&self, route: &str) -> Reply<T> {
        self.change(Method::DELETE, route, "").await
    }
}
