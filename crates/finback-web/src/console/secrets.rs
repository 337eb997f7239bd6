//! The page of secrets, which shows their names and never their values.

use super::forms::{ButtonStyle, Content, DialogButton, Form, field, text_area, text_field};
use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use crate::route::ADMIN;
use maud::html;
use serde_json::json;

pub async fn page(view: View) -> Result<Page, ApiError> {
    let secrets = view.master.secrets.list().await?;
    let may_change = view.may(ADMIN);
    let value = field("Value", Some("It cannot be read back."), text_area("value", "", Content::Secret));
    let rows = html! { @for secret in &secrets {
        @let api = format!("/api/v1/secrets/{}", links::segment(&secret.name));
        tr id=(id("secret", &secret.name)) {
            td.main {
                code { (secret.name) }
                @if let Some(problem) = &secret.problem { p.problem { (sentence(problem)) } }
            }
            td { (relative(secret.set_at)) }
            td { @if may_change { .actions {
                (DialogButton::new(id("replace", &secret.name), "Replace", ButtonStyle::Small).dialog(
                    &format!("Replace {}", secret.name),
                    Form::new("PUT", &api).done("The secret is replaced.").asking("Save", ButtonStyle::Primary, value.clone()),
                ))
                (Form::new("DELETE", &api).confirmed(
                    DialogButton::new(id("delete", &secret.name), "Delete", ButtonStyle::Small),
                    &format!("Delete {}?", secret.name),
                    "Delete the secret",
                    html! { "Tasks that name it will fail." },
                ))
            } } }
        }
    } };
    let fields = html! { (text_field("Name", "name", Some("Such as DB_PASSWORD."))) (value) };
    let form = Form::new("PUT", "/api/v1/secrets/{name}").body(json!({"only_new": true})).asking(
        "Set the secret",
        ButtonStyle::Primary,
        fields,
    );
    Ok(listing(
        "Secrets",
        html! { @if may_change { (DialogButton::new("add", "New secret", ButtonStyle::Primary).icon("add").dialog("New secret", form)) } },
        html! { "A secret is stored encrypted, is masked in logs, and reaches only tasks that name it in " code { "secrets: [NAME]" } "." },
        if secrets.is_empty() {
            empty("There is no secret yet.", command("finback secret set DB_PASSWORD"))
        } else {
            table(&["Secret", "Set", ""], rows)
        },
    ))
}
