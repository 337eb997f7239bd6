//! The users that tasks may run as.

use crate::launcher::Account;
use anyhow::Context;
use finback_files::Owner;
use finback_wire::{CONTAINER_UIDS, CONTAINER_USERS};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use std::ffi::CString;

/// Looks up the account that a task is to run as. Returns `None` for the worker's own user, who is the first of `allowed`.
pub(crate) fn find(name: Option<&str>, allowed: &[String]) -> Result<Option<Account>, String> {
    let Some(name) = name.filter(|name| allowed.first().is_none_or(|own| own != name)) else {
        return Ok(None);
    };
    let allows = |name: &str| allowed.iter().any(|user| user == name);
    if let Some(uid) = name.parse().ok().filter(|uid| CONTAINER_UIDS.contains(uid) && allows(CONTAINER_USERS))
    {
        return Ok(Some(nameless(uid)));
    }
    match User::from_name(name) {
        Ok(Some(user)) if allows(name) && user.uid == Uid::effective() => Ok(None),
        Ok(Some(user)) if allows(name) => Ok(Some(user.into())),
        _ => Err(format!("this worker has or allows no user {name}")),
    }
}

/// The rights with which the agent handles the account's files.
pub(crate) fn owner(Account { name, uid, gid, .. }: &Account) -> anyhow::Result<Owner> {
    let groups = getgrouplist(&CString::new(name.as_str())?, Gid::from_raw(*gid))
        .with_context(|| format!("cannot find the groups of {name}"))?;
    Ok(Owner { uid: *uid, gid: *gid, groups: groups.into_iter().map(Gid::as_raw).collect() })
}

/// The account of this user id. One that the machine does not know, such as a container's, goes by its number.
pub(crate) fn with_uid(uid: u32) -> nix::Result<Account> {
    Ok(User::from_uid(Uid::from_raw(uid))?.map_or_else(|| nameless(uid), Into::into))
}

fn nameless(uid: u32) -> Account {
    Account { name: uid.to_string(), uid, gid: uid, home: "/".into() }
}

impl From<User> for Account {
    fn from(user: User) -> Self {
        Self { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), home: user.dir }
    }
}
