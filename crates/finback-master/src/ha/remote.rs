//! The database and the bucket that several masters share.

use crate::objects::Bucket;
use anyhow::{Context, ensure};
use finback_postgres::Target;
use finback_store::Server;

#[derive(Clone)]
pub struct Remote {
    pub server: Server,
    pub bucket: Option<Bucket>,
}

impl Remote {
    pub fn new(url: &str, storage: Option<&str>) -> anyhow::Result<Self> {
        Ok(Self {
            server: Server::new(Target::resolve(url)?.hosts),
            bucket: storage.map(Bucket::new).transpose()?,
        })
    }

    /// Takes the cluster's bucket, which another master may have added.
    pub(crate) fn adopt(&mut self, storage: Option<String>) -> anyhow::Result<()> {
        match (storage, &self.bucket) {
            (Some(theirs), Some(ours)) => ensure!(
                theirs == ours.url(),
                "this cluster keeps its logs and files in {theirs}; name that with --storage"
            ),
            (Some(theirs), None) => {
                self.bucket =
                    Some(Bucket::new(&theirs).context("this cluster keeps its logs and files in a bucket")?);
            }
            (None, _) => {}
        }
        Ok(())
    }
}
