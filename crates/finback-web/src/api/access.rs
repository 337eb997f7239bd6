//! The endpoints for users, their credentials, and the audit log.

use super::bodies::{Created, WithCookie, WithEffect};
use super::{Call, Endpoint, Post, change, read};
use crate::error::ApiError;
use crate::headers;
use crate::route::{ADMIN, Access, Context};
use crate::sign_on::{redirect_uri, site};
use finback_api::*;
use finback_core::CredentialId;
use jiff::Timestamp;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        // The master audits these two itself, since only it learns who is asking.
        read(
            "POST /api/v1/sessions",
            Access::Public,
            "Sign a browser in, by password or by a link's code",
            sign_in,
        ),
        read(
            "POST /api/v1/logins",
            Access::Public,
            "Trade a password, or the code of a sign-on, for a token, as `finback login` does",
            log_in,
        ),
        read("GET /api/v1/me", Access::Anyone, "Show who is asking", me),
        change(
            "POST /api/v1/me/sign-out",
            Access::Anyone,
            "sign out",
            "Revoke the credential that is shown",
            sign_out,
        ),
        change(
            "POST /api/v1/me/password",
            Access::Person,
            "change password",
            "Change your password",
            change_password,
        ),
        change(
            "POST /api/v1/me/links",
            Access::Person,
            "make link",
            "Make the code of a one-time sign-in link",
            make_link,
        ),
        read(
            "GET /api/v1/tokens",
            Access::Person,
            "List your tokens and sessions; an admin sees everyone's",
            tokens,
        ),
        change("POST /api/v1/tokens", Access::Person, "create token", "Make a token", create_token),
        change(
            "DELETE /api/v1/tokens/{id}",
            Access::Person,
            "revoke token",
            "Revoke a token or end a session",
            revoke_token,
        ),
        read("GET /api/v1/users", Access::Members, "List the project's members, or all users", users),
        change("POST /api/v1/users", Access::Members, "add user", "Add a user", add_user),
        change(
            "PATCH /api/v1/users/{name}",
            Access::Members,
            "change user",
            "Set a user's role or password",
            change_user,
        ),
        change(
            "DELETE /api/v1/users/{name}",
            Access::Cluster,
            "delete user",
            "Delete a user, with their tokens",
            delete_user,
        ),
        change(
            "DELETE /api/v1/members/{name}",
            Access::Members,
            "remove member",
            "Take a user's role in the project away",
            remove_member,
        ),
        read("GET /api/v1/sign-on", Access::Cluster, "Show the settings of single sign-on", sign_on),
        change(
            "PUT /api/v1/sign-on",
            Access::Cluster,
            "set sign-on",
            "Set the OpenID Connect provider",
            set_sign_on,
        ),
        change(
            "DELETE /api/v1/sign-on",
            Access::Cluster,
            "delete sign-on",
            "Switch single sign-on off",
            delete_sign_on,
        ),
        read("GET /api/v1/audit", ADMIN, "Read the audit log, newest first", audit),
    ]
}

fn cookie(context: &Context, value: &str, until: Option<Timestamp>) -> String {
    let seconds = until.map_or(0, |until| until.duration_since(Timestamp::now()).as_secs());
    context.app.site.as_ref().map(|site| site.cookie(&site.cookie_name(), value, seconds)).unwrap_or_default()
}

async fn sign_in(call: Post<(), SignIn>) -> Result<WithCookie<Created<Session>>, ApiError> {
    let browser = headers::browser_name(call.context.user_agent.as_ref());
    let (issued, proof) = call.master.sign_ins.sign_in(call.body, &browser, call.context.address).await?;
    let cookie = cookie(&call.context, &issued.token.reveal(), issued.credential.expires_at);
    Ok(WithCookie(Created(Session { proof }), cookie))
}

async fn log_in(call: Post<(), Login>) -> Result<Created<Issued>, ApiError> {
    Ok(Created(call.master.sign_ins.log_in(call.body, call.context.address).await?))
}

async fn me(call: Call) -> Result<Caller, ApiError> {
    call.context.caller().cloned()
}

async fn sign_out(call: Call) -> Result<WithCookie<()>, ApiError> {
    let caller = call.context.caller()?;
    let permanent = || {
        ApiError::invalid(
            "the owner's token ends only when `identity/api-token` is deleted and the master restarts",
        )
    };
    call.master.credentials.revoke(caller, caller.credential.ok_or_else(permanent)?).await?;
    Ok(WithCookie((), cookie(&call.context, "", None)))
}

async fn change_password(call: Post<(), PasswordChange>) -> Result<(), ApiError> {
    Ok(call.master.users.change_password(call.context.caller()?, call.body, call.context.address).await?)
}

async fn make_link(call: Call) -> Result<Created<Issued>, ApiError> {
    Ok(Created(call.master.credentials.make_link(call.context.caller()?).await?))
}

async fn tokens(call: Call) -> Result<Vec<CredentialStatus>, ApiError> {
    Ok(call.master.credentials.list(call.context.caller()?).await?)
}

async fn create_token(call: Post<(), NewToken>) -> Result<Created<Issued>, ApiError> {
    Ok(Created(
        call.master.credentials.create_token(call.context.caller()?, &call.master.scope, call.body).await?,
    ))
}

async fn revoke_token(call: Call<CredentialId>) -> Result<CredentialStatus, ApiError> {
    Ok(call.master.credentials.revoke(call.context.caller()?, call.path).await?)
}

async fn users(call: Call) -> Result<Vec<UserStatus>, ApiError> {
    Ok(call.master.users.list(&call.master.scope).await?)
}

async fn add_user(call: Post<(), NewUser>) -> Result<Created<UserStatus>, ApiError> {
    Ok(Created(call.master.users.add(&call.master.scope, call.body).await?))
}

async fn change_user(call: Post<String, UserChange>) -> Result<WithEffect<UserStatus>, ApiError> {
    Ok(WithEffect(
        call.master
            .users
            .change(&call.master.scope, &call.path, call.body, call.context.caller()?.credential)
            .await?,
    ))
}

async fn delete_user(call: Call<String>) -> Result<(), ApiError> {
    Ok(call.master.users.delete(&call.path).await?)
}

async fn remove_member(call: Call<String>) -> Result<UserStatus, ApiError> {
    Ok(call.master.users.remove_member(&call.master.scope, &call.path).await?)
}

async fn sign_on(call: Call) -> Result<SignOnStatus, ApiError> {
    sign_on_status(&call.context).await
}

async fn set_sign_on(call: Post<(), SignOnSettings>) -> Result<SignOnStatus, ApiError> {
    call.master.sign_on.set(Some(call.body)).await?;
    sign_on_status(&call.context).await
}

async fn delete_sign_on(call: Call) -> Result<(), ApiError> {
    Ok(call.master.sign_on.set(None).await?)
}

async fn sign_on_status(context: &Context) -> Result<SignOnStatus, ApiError> {
    let redirect_uri = redirect_uri(site(context)?);
    Ok(SignOnStatus { provider: context.master.sign_on.settings().await?, redirect_uri })
}

async fn audit(call: Call<(), AuditQuery>) -> Result<Vec<AuditEntry>, ApiError> {
    Ok(call.master.audit.list(call.master.scope.narrowed_to().cloned(), call.query).await?)
}
