//! How the master is doing.

use crate::Error;
use crate::driver::{EngineClient, Statistics};
use crate::storage::Storage;
use finback_engine::Census;
use finback_workflow::Project;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::timeout;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Health {
    pub(crate) engine: EngineClient,
    pub(crate) storage: Arc<Storage>,
    pub(crate) statistics: watch::Receiver<Statistics>,
}

impl Health {
    /// Whether the event loop answers.
    pub async fn check_liveness(&self) -> Result<(), Error> {
        timeout(ANSWER_TIMEOUT, self.engine.query(|_, _| ())).await.map_err(|_| Error::stopped())?
    }

    /// Whether all that was decided is stored, and more could be.
    pub async fn check_readiness(&self) -> Result<(), Error> {
        let check = async {
            self.engine.sync().await?;
            self.storage.check().await
        };
        timeout(ANSWER_TIMEOUT, check).await.map_err(|_| Error::stopped())?
    }

    /// Of one project, or of all.
    pub async fn census(&self, project: Option<Project>) -> Result<Census, Error> {
        self.engine.query(move |engine, _| engine.census(project.as_ref())).await
    }

    pub fn statistics(&self) -> Statistics {
        *self.statistics.borrow()
    }
}
