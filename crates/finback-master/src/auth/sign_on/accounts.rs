//! Keeps the users in step with what the provider says of them.

use crate::Error;
use crate::auth::names::{NAME_CHARS, is_allowed, is_taken, normalized};
use crate::auth::rights::Directory;
use finback_core::CredentialKind;
use finback_store::{AccessEdit, ProviderAccount, UserRecord};
use jiff::Timestamp;

/// Leaves room for the number that tells namesakes apart.
const STEM_CHARS: usize = NAME_CHARS - 8;

/// The user of this account, who is made if they are new. Only the issuer and the subject count: `wanted_name` takes
/// over nobody.
pub fn admit(
    directory: &Directory,
    account: ProviderAccount,
    wanted_name: Option<&str>,
) -> Result<UserRecord, Error> {
    let is_same =
        |other: &ProviderAccount| (&other.issuer, &other.subject) == (&account.issuer, &account.subject);
    let known = directory.reader.users()?.into_iter().find(|user| user.account.as_ref().is_some_and(is_same));
    if let Some(user) = known {
        return Ok(UserRecord { account: Some(account), ..user });
    }
    let user = UserRecord {
        name: free_name(directory, wanted_name.unwrap_or(&account.subject))?,
        role: None,
        projects: Default::default(),
        account: Some(account),
        password_hash: None,
        created_at: Timestamp::now(),
    };
    // Otherwise anyone with an account at a public provider could fill the list of users.
    if directory.rights(&user)?.highest().is_none() {
        let groups: Vec<_> = user.account.iter().flat_map(|account| &account.groups).collect();
        let groups = if groups.is_empty() {
            "none".into()
        } else {
            finback_workflow::some_of(&groups, 10, groups.len())
        };
        return Err(Error::Forbidden(format!(
            "none of your groups has a role here; an admin gives one with `finback project group`; your groups: {groups}"
        )));
    }
    Ok(user)
}

fn free_name(directory: &Directory, wanted: &str) -> Result<String, Error> {
    let wanted = normalized(wanted);
    let chars =
        wanted.chars().skip_while(|c| !c.is_alphanumeric()).map(|c| if is_allowed(c) { c } else { '-' });
    let stem =
        Some(chars.take(STEM_CHARS).collect::<String>()).filter(|it| !it.is_empty()).unwrap_or("user".into());
    let mut name = stem.clone();
    for number in 2.. {
        if !is_taken(directory.reader, &name)? {
            break;
        }
        name = format!("{stem}-{number}");
    }
    Ok(name)
}

/// Stores the answer to a question about `asked`: the account as it is now, or `None` if the provider has refused.
pub fn update(
    directory: &Directory,
    name: &str,
    asked: &ProviderAccount,
    answer: Option<ProviderAccount>,
    edits: &mut Vec<AccessEdit>,
) -> Result<(), Error> {
    // The user may have signed on anew meanwhile, which is the later word.
    let is_unchanged =
        |user: &UserRecord| user.account.as_ref().is_some_and(|it| it.confirmed_at == asked.confirmed_at);
    let Some(user) = directory.reader.user(name)?.filter(is_unchanged) else { return Ok(()) };
    if answer.is_none() {
        // Tokens stay, and work again once the user has signed on.
        let all = directory.reader.credentials(Some(name))?.into_iter().map(|it| it.status);
        edits.extend(
            all.filter(|it| it.kind != CredentialKind::Token).map(|it| AccessEdit::DeleteCredential(it.id)),
        );
    }
    let disowned = ProviderAccount {
        confirmed_at: None,
        refresh_token: None,
        groups: Default::default(),
        ..asked.clone()
    };
    edits.push(AccessEdit::PutUser(UserRecord { account: answer.or(Some(disowned)), ..user }));
    Ok(())
}
