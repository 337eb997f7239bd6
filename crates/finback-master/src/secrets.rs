//! Users' secrets. The database holds them sealed, with a key that is in a file of its own.

use crate::data::folder::KEY_FILE;
use crate::data::keys;
use crate::driver::EngineClient;
use crate::scope::Scope;
use crate::storage::{Storage, off_loop};
use crate::{DataFolder, Error};
use finback_api::{SecretStatus, SecretValue};
use finback_core::{Digest, SecretString};
use finback_engine::{Command, CommandError, SealedSecret};
use finback_store::Reader;
use finback_workflow::{Name, is_variable_name, limits};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub struct Secrets {
    pub(crate) scope: Arc<Scope>,
    pub(crate) engine: EngineClient,
    pub(crate) storage: Arc<Storage>,
    pub(crate) folder: Arc<DataFolder>,
}

impl Secrets {
    pub async fn list(&self) -> Result<Vec<SecretStatus>, Error> {
        let project = self.scope.project.clone();
        let secrets = self.storage.read(move |reader| Ok(reader.secrets(Some(&project))?)).await?;
        self.engine
            .query(move |engine, _| {
                let status = |(name, sealed): (Name, SealedSecret)| SecretStatus {
                    problem: (!engine.secrets(&name.project).contains_key(&*name.local)).then(wrong_key),
                    name: name.to_string(),
                    set_at: sealed.set_at,
                };
                secrets.into_iter().map(status).collect()
            })
            .await
    }

    /// Attempts that start from now on get the new value.
    pub async fn set(
        &self,
        name: String,
        SecretValue { value, only_new }: SecretValue,
    ) -> Result<SecretStatus, Error> {
        check(&name, &value)?;
        // The engine checks too, but knows only the secrets that open with the key.
        if only_new && self.list().await?.iter().any(|secret| secret.name == name) {
            return Err(CommandError::SecretExists(name).into());
        }
        let status = SecretStatus { name: name.clone(), set_at: Timestamp::now(), problem: None };
        let folder = self.folder.clone();
        let name = self.scope.project.name(&name);
        let seal = move || {
            let bytes = keys::seal(&folder, &name.stored(), &value.0)
                .map_err(|error| Error::Unavailable(format!("{error:#}")))?;
            let sealed = SealedSecret { set_at: status.set_at, bytes };
            Ok(Command::SetSecret {
                name,
                value,
                version: sealed.version(),
                sealed: Some(sealed),
                may_replace: !only_new,
            })
        };
        self.engine.execute(off_loop(seal).await?).await?;
        Ok(status)
    }

    /// Sets a secret for a `finback run`, without storing it.
    pub async fn lend(&self, name: String, value: SecretString, version: Digest) -> Result<(), Error> {
        check(&name, &value)?;
        let name = self.scope.project.name(&name);
        self.engine
            .execute(Command::SetSecret { name, value, version, sealed: None, may_replace: true })
            .await?;
        Ok(())
    }

    pub async fn delete(&self, name: String) -> Result<(), Error> {
        // The store is asked, since the engine knows only the secrets that open with the key.
        if self.list().await?.iter().all(|secret| secret.name != name) {
            return Err(Error::NotFound("there is no such secret; `finback secret list` names them".into()));
        }
        self.engine.execute(Command::DeleteSecret(self.scope.project.name(&name))).await?;
        Ok(())
    }
}

fn wrong_key() -> String {
    format!("it does not open with identity/{KEY_FILE}; set it again, or restore that file and restart")
}

fn check(name: &str, SecretString(value): &SecretString) -> Result<(), Error> {
    let least = limits::SECRET_BYTES.start();
    let most = limits::SECRET_BYTES.end() >> 10;
    Err(Error::Invalid(if !is_variable_name(name) || name.len() > limits::NAME_CHARS {
        "a secret's name is that of a variable: A to Z in either case, `_` and digits, with no digit first"
            .into()
    } else if !limits::SECRET_BYTES.contains(&value.len()) {
        format!(
            "the secret `{name}` must have {least} bytes to {most} KiB; a shorter one could not be masked"
        )
    } else if value.contains('\0') {
        format!("the secret `{name}` holds a NUL character, which no variable can; encode it with base64")
    } else {
        return Ok(());
    }))
}

pub(crate) fn unseal_all(
    folder: &DataFolder,
    reader: &Reader,
) -> anyhow::Result<BTreeMap<Name, SecretString>> {
    let mut secrets = BTreeMap::new();
    for (name, SealedSecret { bytes, .. }) in reader.secrets(None)? {
        match keys::unseal(folder, &name.stored(), bytes)? {
            Some(value) => {
                secrets.insert(name, SecretString(value));
            }
            None => tracing::error!("tasks cannot have the secret {name:?}: {}", wrong_key()),
        }
    }
    Ok(secrets)
}
