//! Users' secrets. The database holds them sealed, with a key that is in a file of its own.

use crate::keys::{self, KEY_FILE};
use crate::storage::off_loop;
use crate::{DataFolder, Error, Handle};
use finback_api::SecretStatus;
use finback_core::SecretString;
use finback_engine::SealedSecret;
use finback_store::Reader;
use finback_workflow::{is_variable_name, limits};
use jiff::Timestamp;
use std::collections::BTreeMap;

impl Handle {
    pub async fn secrets(&self) -> Result<Vec<SecretStatus>, Error> {
        let secrets = self.shared.storage.read(|reader| Ok(reader.secrets()?)).await?;
        self.with_engine(move |engine, _| {
            let status = |(name, sealed): (String, SealedSecret)| SecretStatus {
                problem: (!engine.secrets().contains_key(&name)).then(wrong_key),
                name,
                set_at: sealed.set_at,
            };
            secrets.into_iter().map(status).collect()
        })
        .await
    }

    /// Attempts that start from now on get the new value.
    pub async fn set_secret(&self, name: String, value: SecretString) -> Result<SecretStatus, Error> {
        check(&name, &value)?;
        self.to_the_end(async move |handle| {
            let folder = handle.shared.folder.clone();
            let aad = name.clone();
            let plain = value.clone();
            let bytes = off_loop(move || {
                keys::seal(&folder, &aad, &plain.0).map_err(|error| Error::Unavailable(format!("{error:#}")))
            })
            .await?;
            let status = SecretStatus { name: name.clone(), set_at: Timestamp::now(), problem: None };
            let sealed = SealedSecret { set_at: status.set_at, bytes };
            handle.decide(move |engine, _| engine.set_secret(name, value, Some(sealed))).await?;
            Ok(status)
        })
        .await
    }

    /// For `finback run`: it is stored nowhere.
    pub async fn lend_secret(&self, name: String, value: SecretString) -> Result<(), Error> {
        check(&name, &value)?;
        self.with_engine(move |engine, _| engine.set_secret(name, value, None)).await
    }

    pub async fn delete_secret(&self, name: String) -> Result<(), Error> {
        // The engine knows only those that open.
        if self.secrets().await?.iter().all(|secret| secret.name != name) {
            return Err(Error::NotFound("there is no such secret; `finback secret list` names them".into()));
        }
        self.decide(move |engine, _| engine.delete_secret(&name)).await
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
) -> anyhow::Result<BTreeMap<String, SecretString>> {
    let mut secrets = BTreeMap::new();
    for (name, SealedSecret { bytes, .. }) in reader.secrets()? {
        match keys::unseal(folder, &name, bytes)? {
            Some(value) => drop(secrets.insert(name, SecretString(value))),
            None => tracing::error!("tasks cannot have the secret `{name}`: {}", wrong_key()),
        }
    }
    Ok(secrets)
}
