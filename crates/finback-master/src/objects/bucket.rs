//! The client for an S3-compatible bucket.

use crate::Error;
use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStoreExt, RetryConfig};
use std::ops::Range;
use std::time::Duration;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const DELETES_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Bucket {
    url: String,
    store: AmazonS3,
    prefix: Path,
}

/// Hands the library our own HTTP client, so that the bucket's certificate is checked like every other server's.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

impl Bucket {
    /// `url` is `s3://BUCKET` or `s3://BUCKET/PREFIX`. All else comes from the `AWS_*` variables.
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let url = url.trim().trim_end_matches('/');
        let place =
            url.strip_prefix("s3://").filter(|place| !place.is_empty() && !place.contains(['@', '?', ':']));
        let place = place.context(
            "write --storage as s3://BUCKET or s3://BUCKET/PREFIX, and give the rest in AWS_* variables",
        )?;
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let builder = AmazonS3Builder::from_env();
        // Without one of these, the library would ask whatever answers at a cloud's metadata address.
        let sources = [
            Key::AccessKeyId,
            Key::WebIdentityTokenFile,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
            Key::MetadataEndpoint,
        ];
        let has = |key| builder.get_config_value(&key).is_some();
        let is_complete = |key: &Key| match key {
            Key::WebIdentityTokenFile => has(Key::RoleArn),
            Key::ContainerCredentialsFullUri => has(Key::ContainerAuthorizationTokenFile),
            _ => true,
        };
        ensure!(
            sources.into_iter().filter(is_complete).any(has),
            "{url} needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        );
        let client = finback_tls::web::http_client()?
            .connect_timeout(Duration::from_secs(5))
            .timeout(REQUEST_TIMEOUT)
            .build()?;
        let retry = RetryConfig { max_retries: 3, retry_timeout: REQUEST_TIMEOUT, ..RetryConfig::default() };
        let builder = builder.with_bucket_name(name).with_retry(retry).with_disable_bulk_delete(true);
        let store = builder
            .with_http_connector(Connector(client))
            .build()
            .with_context(|| format!("cannot use {url}"))?;
        Ok(Self {
            url: url.into(),
            store,
            prefix: Path::parse(prefix).with_context(|| format!("cannot use {url}"))?,
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Writes, reads and deletes a small object.
    pub async fn check(&self) -> Result<(), Error> {
        let key = format!("probe-{:016x}", finback_core::random_u64());
        self.put(&key, b"probe".into()).await?;
        self.get(&key, 0..1).await?;
        self.delete(&[key]).await
    }

    pub(crate) async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Error> {
        self.store.put(&self.path(key), bytes.into()).await.map(drop).map_err(|error| self.fault(error))
    }

    pub(crate) async fn get(&self, key: &str, range: Range<u64>) -> Result<Bytes, Error> {
        self.store.get_range(&self.path(key), range).await.map_err(|error| self.fault(error))
    }

    pub(crate) async fn delete(&self, keys: &[String]) -> Result<(), Error> {
        let delete = async |path: Path| match self.store.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.fault(error)),
        };
        let deletes: Vec<_> = keys.iter().map(|key| delete(self.path(key))).collect();
        stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).try_collect().await
    }

    fn path(&self, key: &str) -> Path {
        self.prefix.parts().chain(Path::from(key).parts()).collect()
    }

    fn fault(&self, error: object_store::Error) -> Error {
        Error::Unavailable(format!(
            "the master cannot use {}: {:#}",
            self.url,
            anyhow::Error::new(error).root_cause()
        ))
    }
}
