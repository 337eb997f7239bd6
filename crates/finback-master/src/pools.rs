//! Pools, which limit how many tasks run at once.

use crate::driver::EngineClient;
use crate::scope::Scope;
use crate::{Error, Performed};
use finback_api::{PoolSize, PoolStatus};
use finback_engine::{Command, Engine};
use finback_workflow::{Name, Project, limits};
use std::sync::Arc;

#[derive(Clone)]
pub struct Pools {
    pub(crate) scope: Arc<Scope>,
    pub(crate) engine: EngineClient,
}

impl Pools {
    pub async fn list(&self) -> Result<Vec<PoolStatus>, Error> {
        if !self.engine.is_running() {
            return Ok(Vec::new());
        }
        let project = self.scope.project.clone();
        self.engine.query(move |engine, _| engine.pools(&project)).await
    }

    /// The pools of the request's project, or of all if it is about the whole cluster.
    pub async fn list_widely(&self) -> Result<Vec<(Project, Vec<PoolStatus>)>, Error> {
        let only = self.scope.narrowed_to().cloned();
        let list = move |engine: &Engine, _| {
            let names = engine.projects().all().map(|project| &project.name);
            let wanted = names.filter(|&name| only.as_ref().is_none_or(|only| only == name));
            wanted.map(|name| (name.clone(), engine.pools(name))).collect()
        };
        self.engine.query(list).await
    }

    pub async fn set(
        &self,
        name: String,
        PoolSize { size, only_new }: PoolSize,
    ) -> Result<Performed<PoolStatus>, Error> {
        if !(1..=limits::NAME_CHARS).contains(&name.chars().count())
            || matches!(&*name, "none" | "." | "..")
            || name.starts_with(Name::MARK)
        {
            let limit = limits::NAME_CHARS;
            return Err(Error::Invalid(format!(
                "a pool's name has 1 to {limit} characters, and is not `none`, `.` or `..`"
            )));
        }
        let performed = self
            .engine
            .execute(Command::SetPool { name: self.scope.project.name(&name), size, may_replace: !only_new })
            .await?;
        let used = self
            .list()
            .await
            .map_err(Error::after_change)?
            .iter()
            .find(|pool| pool.name == name)
            .map_or(0, |pool| pool.used);
        Ok(performed.map(|_| PoolStatus { name, size, used }))
    }

    pub async fn delete(&self, name: String) -> Result<(), Error> {
        self.engine.execute(Command::DeletePool(self.scope.project.name(&name))).await?;
        Ok(())
    }
}
