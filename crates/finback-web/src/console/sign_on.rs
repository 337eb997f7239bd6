//! The card in which a cluster admin sets up single sign-on.

use super::forms::{ButtonStyle, DialogButton, Form, field, list_field, optional_field};
use super::widgets::*;
use finback_api::SignOnSettings;
use maud::{Markup, html};

pub fn card_for(provider: Option<&SignOnSettings>) -> Markup {
    let content = html! {
        @match provider {
            None => p.quiet { "People can sign in through an OpenID Connect provider, and get their roles from its groups." },
            Some(provider) => dl.facts {
                dt { "Issuer" } dd { code { (provider.issuer) } }
                dt { "Cluster admins" } dd { @if provider.admin_groups.is_empty() { "No group" } @else { (provider.admin_groups.join(", ")) } }
                dt { "Asked again" } dd { "After " (provider.recheck.as_deref().unwrap_or_default()) }
            },
        }
    };
    let buttons = html! { .actions {
        (DialogButton::new("sign-on", if provider.is_some() { "Change" } else { "Set up" }, ButtonStyle::Small).dialog("Single sign-on", form(provider)))
        @if provider.is_some() {
            (Form::new("DELETE", "/api/v1/sign-on").confirmed(
                DialogButton::new("sign-on-off", "Switch off", ButtonStyle::Small),
                "Switch single sign-on off?",
                "Switch it off",
                html! { "All who came through it lose access at once, with their tokens." },
            ))
        }
    } };
    html! { .below { (card("Single sign-on", buttons, content)) } }
}

fn form(provider: Option<&SignOnSettings>) -> Markup {
    let required = |label, name: &str, value: Option<&String>, hint| {
        field(
            label,
            hint,
            html! { input name=(name) value=[value] required autocomplete="off" spellcheck="false"; },
        )
    };
    let text = |part: fn(&SignOnSettings) -> &Option<String>| provider.and_then(|it| part(it).as_deref());
    let fields = html! {
        (required("Issuer", "issuer", provider.map(|it| &it.issuer), Some("The provider must allow this console's address with /sign-on/callback behind it.")))
        (required("Client id", "client_id", provider.map(|it| &it.client_id), None))
        (field("Client secret", Some("Give it anew with each change."), html! { input name="client_secret" type="password" data-optional autocomplete="off"; }))
        (list_field("Groups of cluster admins", "admin_groups", provider.map_or(&[], |it| &it.admin_groups), None))
        (optional_field("Claim with the groups", "groups_claim", text(|it| &it.groups_claim), None))
        (list_field("Scopes", "scopes", provider.and_then(|it| it.scopes.as_deref()).unwrap_or_default(), Some("Leave it empty for the usual ones.")))
        (optional_field("Ask again after", "recheck", text(|it| &it.recheck), Some("5m by default.")))
        (optional_field("Trust an answer for at most", "max_age", text(|it| &it.max_age), Some("1h by default.")))
    };
    Form::new("PUT", "/api/v1/sign-on").asking("Save", ButtonStyle::Primary, fields)
}
