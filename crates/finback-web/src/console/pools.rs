//! The page of pools.

use super::forms::{ButtonStyle, DialogButton, Form, field, text_field};
use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use crate::route::OPERATOR;
use maud::html;
use serde_json::json;

pub async fn page(view: View) -> Result<Page, ApiError> {
    let pools = view.master.pools.list().await?;
    let may_change = view.may(OPERATOR);
    let places = |size: u32| {
        field(
            "Places",
            Some("0 holds its tasks back."),
            html! { input type="number" name="size" value=(size) min="0" max=(u32::MAX) required; },
        )
    };
    let rows = html! { @for pool in &pools {
        @let api = format!("/api/v1/pools/{}", links::segment(&pool.name));
        tr id=(id("pool", &pool.name)) {
            td.main { b { (pool.name) } }
            td { (meter(pool.used, pool.size)) }
            td { @if may_change { .actions {
                (DialogButton::new(id("resize", &pool.name), "Resize", ButtonStyle::Small)
                    .dialog(&format!("Resize {}", pool.name), Form::new("PUT", &api).asking("Save", ButtonStyle::Primary, places(pool.size))))
                (Form::new("DELETE", &api).confirmed(
                    DialogButton::new(id("delete", &pool.name), "Delete", ButtonStyle::Small),
                    &format!("Delete {}?", pool.name),
                    "Delete the pool",
                    html! { "Tasks that name it wait until it is made again." },
                ))
            } } }
        }
    } };
    let form = Form::new("PUT", "/api/v1/pools/{name}").body(json!({"only_new": true})).asking(
        "Make the pool",
        ButtonStyle::Primary,
        html! { (text_field("Name", "name", None)) (places(1)) },
    );
    Ok(listing(
        "Pools",
        html! { @if may_change { (DialogButton::new("add", "New pool", ButtonStyle::Primary).icon("add").dialog("New pool", form)) } },
        html! { "A pool limits how many tasks run at once, across all runs. A task joins one with " code { "pool: NAME" } "." },
        if pools.is_empty() {
            empty("There is no pool yet.", command("finback pool set database 4"))
        } else {
            table(&["Pool", "Places in use", ""], rows)
        },
    ))
}
