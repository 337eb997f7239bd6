//! The cluster's alerts as settings that can be changed one at a time. They go back through the reader of the alerts
//! file, so that both ways have the same rules.

use crate::Error;
use finback_api::{AlertSettings, ClusterRoute, MailSettings, RouteSettings};
use finback_core::{RouteId, TaskKey};
use finback_workflow::alerts::{ClusterAlerts, Destination, MailServer, Route};
use finback_workflow::expression::Template;
use serde_json::{Value, json};

const EMAIL: &str = "email";

pub fn of(alerts: &ClusterAlerts) -> AlertSettings {
    AlertSettings {
        routes: alerts.routes.iter().map(of_route).collect(),
        smtp: alerts.smtp.as_ref().map(of_server),
    }
}

fn text(template: &Template) -> String {
    template.source().to_owned()
}

fn of_route(route: &Route) -> ClusterRoute {
    let on = Some(route.on.iter().copied().collect());
    let settings = match &route.to {
        Destination::Email(addresses) => {
            RouteSettings { kind: EMAIL.into(), to: addresses.join(", "), sign: None, on }
        }
        Destination::Hook { format, url, signing_key } => RouteSettings {
            kind: format.name().into(),
            to: text(url),
            sign: signing_key.as_ref().map(text),
            on,
        },
    };
    ClusterRoute { id: RouteId::from_bits(TaskKey::of(&json!(route).to_string()).bits()), settings }
}

fn of_server(server: &MailServer) -> MailSettings {
    MailSettings {
        host: server.host.clone(),
        from: server.from.clone(),
        port: Some(server.port),
        encryption: json!(server.encryption).as_str().map(str::to_owned),
        user: server.login.as_ref().map(|(user, _)| user.clone()),
        password: server.login.as_ref().map(|(_, password)| text(password)),
        certificate: server.certificate.as_ref().map(text),
    }
}

pub fn parse(AlertSettings { routes, smtp }: &AlertSettings) -> Result<ClusterAlerts, Error> {
    if smtp.is_none() && routes.iter().any(|route| route.settings.kind == EMAIL) {
        return Err(Error::Conflict("routes by e-mail need a mail server".into()));
    }
    let mut file = json!({"alerts": routes.iter().map(|route| entry(&route.settings)).collect::<Vec<_>>()});
    if let Some(smtp) = smtp {
        file["smtp"] = json!(smtp);
    }
    finback_workflow::parse_alerts(&file.to_string()).map_err(|problems| {
        // The lines and columns are of a file that nobody has seen.
        let sentences = problems.into_iter().map(|problem| match problem.help {
            Some(help) => format!("{}; {help}", problem.message),
            None => problem.message,
        });
        Error::Invalid(sentences.collect::<Vec<_>>().join("\n"))
    })
}

fn entry(RouteSettings { kind, to, sign, on }: &RouteSettings) -> Value {
    let mut entry = json!({});
    entry[kind] = if kind == EMAIL {
        to.split([',', ';', ' ', '\n']).map(str::trim).filter(|address| !address.is_empty()).collect()
    } else {
        to.trim().into()
    };
    if let Some(sign) = sign {
        entry["sign"] = json!(sign);
    }
    if let Some(on) = on {
        entry["on"] = json!(on);
    }
    entry
}
