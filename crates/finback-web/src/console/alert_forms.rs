//! The dialogs in which an admin changes the cluster's alert routes and its mail server.

use super::forms::{ButtonStyle, Content, DialogButton, Form, field, optional_field, text_area};
use finback_api::{ClusterRoute, MailSettings, RouteSettings};
use finback_workflow::alerts::Event;
use maud::{Markup, html};
use serde_json::json;

const KINDS: [(&str, &str); 5] = [
    ("slack", "Slack"),
    ("webhook", "Webhook"),
    ("email", "E-mail"),
    ("dingtalk", "DingTalk"),
    ("feishu", "Feishu"),
];
const ENCRYPTIONS: [(&str, &str); 4] =
    [("", "By the port"), ("starttls", "STARTTLS"), ("tls", "TLS"), ("none", "None")];

pub fn add_route() -> Markup {
    let form = Form::post("/api/v1/alerts/routes").body(json!({"on": []}));
    let button = DialogButton::new("add", "New route", ButtonStyle::Primary).icon("add");
    button.dialog("New route", form.asking("Add the route", ButtonStyle::Primary, route_fields(None)))
}

pub fn change_route(route: &ClusterRoute, index: usize, label: &str) -> Markup {
    let api = format!("/api/v1/alerts/routes/{}", route.id);
    let form = Form::new("PUT", &api).body(json!({"on": []}));
    let form = form.asking("Save", ButtonStyle::Primary, route_fields(Some(&route.settings)));
    html! {
        (DialogButton::new(format!("edit-{index}"), "Edit", ButtonStyle::Small).dialog(&format!("Edit {label}"), form))
        (Form::new("DELETE", &api).confirmed(
            DialogButton::new(format!("delete-{index}"), "Delete", ButtonStyle::Small),
            &format!("Delete {label}?"),
            "Delete the route",
            html! { "It gets no further alerts. Those that are on their way are still sent." },
        ))
    }
}

fn route_fields(route: Option<&RouteSettings>) -> Markup {
    let to = html! { input name="to" value=[route.map(|it| &it.to)] required autocomplete="off" spellcheck="false"; };
    let is_on = |event: Event| match route.and_then(|it| it.on.as_ref()) {
        Some(events) => events.contains(&event),
        None => event.is_on_by_default(),
    };
    html! {
        (field("Kind", None, html! { select name="kind" { (options(&KINDS, route.map(|it| &*it.kind))) } }))
        (field("URL, or e-mail addresses", Some("A URL can be a secret, as in {{ secrets.SLACK_URL }}."), to))
        .for-robots { (optional_field("Signing key", "sign", route.and_then(|it| it.sign.as_deref()), Some("Only for DingTalk and Feishu."))) }
        fieldset.choices {
            legend { "Events" }
            @for (name, event) in Event::NAMED {
                label { input type="checkbox" name="on" value=(name) checked[is_on(event)]; (name) }
            }
        }
    }
}

pub fn mail_server(present: Option<&MailSettings>) -> Markup {
    const API: &str = "/api/v1/alerts/smtp";
    let MailSettings { host, from, port, encryption, user, password, certificate } =
        present.cloned().unwrap_or_default();
    let certificate = text_area("certificate", &certificate.unwrap_or_default(), Content::Optional);
    let fields = html! {
        (field("Host", None, html! { input name="host" value=(host) required autocomplete="off" spellcheck="false"; }))
        (field("From", None, html! { input name="from" value=(from) required autocomplete="off" spellcheck="false"; }))
        .pair {
            (field("Port", None, html! { input type="number" name="port" value=[port] min="1" max="65535" data-optional; }))
            (field("Encryption", None, html! {
                select name="encryption" data-optional { (options(&ENCRYPTIONS, encryption.as_deref())) }
            }))
        }
        (optional_field("User", "user", user.as_deref(), None))
        (optional_field("Password", "password", password.as_deref(), Some("It must name a secret, as in {{ secrets.SMTP_PASSWORD }}.")))
        (field("Certificate", Some("Only if no authority of the master's machine vouches for the server."), certificate))
    };
    html! {
        (DialogButton::new("smtp", "Mail server", ButtonStyle::Ordinary)
            .dialog("Mail server", Form::new("PUT", API).asking("Save", ButtonStyle::Primary, fields)))
        @if let Some(server) = present {
            (Form::new("DELETE", API).confirmed(
                DialogButton::new("no-smtp", "Remove mail server", ButtonStyle::Ordinary),
                &format!("Stop sending mail through {}?", server.host),
                "Remove the mail server",
                html! { "Workflows' own routes by e-mail then reach nobody." },
            ))
        }
    }
}

fn options(all: &[(&str, &str)], chosen: Option<&str>) -> Markup {
    html! { @for &(value, label) in all { option value=(value) selected[chosen == Some(value)] { (label) } } }
}
