//! Pools, which limit how many tasks run at once.

use crate::driver::EngineClient;
use crate::{Error, Performed};
use finback_api::{PoolSize, PoolStatus};
use finback_engine::Command;
use finback_workflow::limits;

pub struct Pools {
    pub(crate) engine: EngineClient,
}

impl Pools {
    pub async fn list(&self) -> Result<Vec<PoolStatus>, Error> {
        if self.engine.is_running() {
            self.engine.query(|engine, _| engine.pools()).await
        } else {
            Ok(Vec::new())
        }
    }

    pub async fn set(
        &self,
        name: String,
        PoolSize { size, only_new }: PoolSize,
    ) -> Result<Performed<PoolStatus>, Error> {
        if !(1..=limits::NAME_CHARS).contains(&name.chars().count()) || matches!(&*name, "none" | "." | "..")
        {
            let limit = limits::NAME_CHARS;
            return Err(Error::Invalid(format!(
                "a pool's name has 1 to {limit} characters, and is not `none`, `.` or `..`"
            )));
        }
        let performed = self
            .engine
            .execute(Command::SetPool { name: name.clone(), size, may_replace: !only_new })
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
        self.engine.execute(Command::DeletePool(name)).await?;
        Ok(())
    }
}
