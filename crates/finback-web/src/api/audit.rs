//! Writes requests to the audit log. Only the fields named here get into it, so no secret can.

use super::bodies::{Created, NoBody, Upload, WithCookie, WithEffect};
use crate::error::ApiError;
use crate::route::{Access, Context, Route};
use axum::http::Uri;
use finback_api::*;
use finback_core::AuditOutcome;
use finback_core::Blob;
use finback_workflow::{Variables, is_variable_name};
use percent_encoding::percent_decode_str;

/// What the audit log says of a request's body, or of a reply.
pub trait Audited {
    fn note(&self) -> String {
        String::new()
    }

    /// Whether the request asks only what would happen, and so is not recorded.
    fn is_dry_run(&self) -> bool {
        false
    }

    /// False for the reply to a request that has changed nothing.
    fn had_effect(&self) -> bool {
        true
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Starts the entry for a request. Its subject is what stands in the path for the placeholders of `pattern`.
pub fn entry(
    context: &Context,
    access: Access,
    action: &str,
    pattern: &str,
    uri: &Uri,
) -> Option<AuditEntry> {
    let values = pattern.split('/').zip(uri.path().split('/')).filter(|(part, _)| part.starts_with('{'));
    let options = uri.query().unwrap_or_default().split('&').filter(|option| !option.ends_with("=false"));
    // Whoever types `NAME=VALUE` for a secret's name has given its value.
    let is_safe = |value: &String| !pattern.contains("/secrets/") || is_variable_name(value);
    let caller = context.caller.as_ref().filter(|_| context.app.site.is_some())?;
    let scope = &context.master.scope;
    // A project's admin reads its entries, so they hold nothing of the cluster, nor of those who are not members.
    let project = match access {
        _ if caller.role.is_none() => None,
        Access::Role(_) => Some(&scope.project),
        Access::Members => scope.narrowed_to(),
        _ => None,
    };
    Some(AuditEntry {
        project: project.cloned(),
        token: caller.token.clone(),
        subject: words(values.map(|(_, value)| decoded(value)).filter(is_safe)),
        detail: words(options.map(|option| decoded(&option.replace('+', " ")))),
        ..AuditEntry::new(&caller.user, context.address, action)
    })
}

/// Does `work` between opening and closing the entry. The entry is stored first, so there is no change without one,
/// even if the master dies or the client hangs up.
pub async fn recorded<R: Audited + Send + 'static>(
    Context { app, .. }: Context,
    entry: Option<AuditEntry>,
    note: String,
    work: impl Future<Output = Result<R, ApiError>> + Send + 'static,
) -> Result<R, ApiError> {
    let Some(entry) = entry else { return work.await };
    let whole = async move {
        let detail = words([entry.detail.clone(), note]);
        let entry = app.master.audit.open(AuditEntry { detail, ..entry }).await?;
        let reply = work.await;
        let (outcome, result) = match &reply {
            Ok(reply) if reply.had_effect() => (AuditOutcome::Done, reply.note()),
            Ok(reply) => (AuditOutcome::NoEffect, reply.note()),
            Err(failure) if failure.status.is_server_error() => {
                (AuditOutcome::Unknown, failure.body.error.clone())
            }
            Err(failure) => (AuditOutcome::Refused, failure.body.error.clone()),
        };
        app.master.audit.close(AuditEntry { outcome, result, ..entry }).await;
        reply
    };
    tokio::spawn(whole).await.map_err(|_| ApiError::stopping())?
}

/// Records that a user lacks the role. Unauthenticated requests leave no record, so they cannot fill the log.
pub async fn record_refusal(context: &Context, route: &Route, uri: &Uri) {
    if let Some(entry) = route.action.and_then(|action| entry(context, route.access, action, route.path, uri))
    {
        let result = "the role does not allow it".into();
        let _ = context
            .app
            .master
            .audit
            .open(AuditEntry { outcome: AuditOutcome::Refused, result, ..entry })
            .await;
    }
}

fn words(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

fn pairs(variables: &Variables) -> String {
    words(variables.iter().map(|(name, value)| format!("{name}={value:.200}")))
}

fn labelled(label: &str, value: Option<impl std::fmt::Display>) -> String {
    value.map(|value| format!("{label}={value}")).unwrap_or_default()
}

fn flag(label: &str, is_set: bool) -> String {
    labelled(label, is_set.then_some(true))
}

macro_rules! notes {
    ($($name:ty => |$it:pat_param| $note:expr;)*) => {
        $(impl Audited for $name {
            fn note(&self) -> String {
                let $it = self;
                $note
            }
        })*
    };
}

notes! {
    Submission => |it| words([pairs(&it.params), labelled("at", it.at.as_ref()), labelled("dir", it.dir.as_ref())]);
    Start => |it| words([pairs(&it.params), labelled("at", it.at.as_ref()), flag("no_downstream", it.no_downstream)]);
    Backfill => |it| words([
        labelled("from", it.from.as_ref()),
        labelled("to", it.to.as_ref()),
        flag("missing", it.missing),
        labelled("from_task", it.from_task.as_ref()),
        flag("no_downstream", it.no_downstream),
        pairs(&it.params),
    ]);
    MaintenanceChange => |it| words([if it.on { "on" } else { "off" }.into(), labelled("note", it.note.as_ref())]);
    Created<EventStatus> => |Created(it)| words([format!("event {} of {}", it.id, it.workflow), labelled("run", it.run)]);
    TaskOverride => |it| words([format!("{} {}", it.action, it.task), labelled("note", it.note.as_ref()), pairs(&it.outputs)]);
    PoolSize => |it| format!("size={}", it.size);
    NewUser => |it| format!("{} role={}", it.name, it.role);
    UserChange => |it| words([labelled("role", it.role), labelled("password", it.password.as_ref().map(|_| "(new)"))]);
    NewToken => |it| it.name.clone();
    NewProject => |it| words([it.name.to_string(), flag("force", it.force)]);
    ProjectLimits => |it| words([labelled("runs", it.run_as.as_ref()), labelled("max_tasks", it.max_tasks)]);
    TriggerSwitch => |it| if it.on { "on" } else { "off" }.into();
    VariableValue => |it| format!("value={:.200}", it.value);
    GroupRole => |it| format!("role={}", it.role);
    SignOnSettings => |it| words([it.issuer.clone(), it.client_id.clone(), labelled("admin_groups", Some(it.admin_groups.join(",")))]);
    RunSummary => |it| format!("run {} of {}", it.id, it.workflow);
    Retried => |it| it.run.note();
    RouteSettings => |it| format!("{:.20}", it.kind);
    MailSettings => |it| it.host.clone();
    Blob => |it| format!("{} bytes", it.bytes);
    WorkerStatus => |it| format!("worker {}", it.profile.name);
    CredentialStatus => |it| words([format!("{} {} `{}` of {}, as {}", it.kind, it.id, it.name, it.user, it.role), it.limits.to_string()]);
    Issued => |it| it.credential.note();
    Created<RunSummary> => |it| it.0.note();
    Created<Issued> => |it| it.0.note();
}

impl Audited for Vec<Applied> {
    fn note(&self) -> String {
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            self.iter().partition(|it| it.change == Change::Unchanged);
        let versions = changed.iter().map(|it| match it.change {
            Change::Pruned => format!("{} pruned", it.name),
            _ => format!("{} version {}", it.name, it.version),
        });
        let others = unchanged.iter().map(|it| format!("{} unchanged", it.name));
        versions.chain(others).collect::<Vec<_>>().join(", ")
    }

    fn had_effect(&self) -> bool {
        self.iter().any(|it| it.change != Change::Unchanged)
    }
}

impl<T: Audited> Audited for WithEffect<T> {
    fn note(&self) -> String {
        self.0.value.note()
    }

    fn had_effect(&self) -> bool {
        self.0.had_effect
    }
}

impl Audited for Application {
    fn note(&self) -> String {
        labelled("commit", self.commit.as_ref())
    }

    fn is_dry_run(&self) -> bool {
        self.dry_run
    }
}

impl Audited for () {}
impl Audited for NoBody {}
impl Audited for WithCookie<()> {}
impl Audited for Upload {}
impl Audited for usize {}
/// A string is never noted, since it may be the join token.
impl Audited for String {}
impl Audited for SecretValue {}
impl Audited for SecretStatus {}
impl Audited for PasswordChange {}
impl Audited for UserStatus {}
impl Audited for Created<UserStatus> {}
impl Audited for PoolStatus {}
impl Audited for ProjectStatus {}
impl Audited for Created<ProjectStatus> {}
impl Audited for SignOnStatus {}
impl Audited for WorkflowStatus {}
impl Audited for AlertsFile {}
impl Audited for AlertsStatus {}
impl Audited for MaintenanceStatus {}
