//! Converts an HTTP task into an `http` task.

use super::TaskDraft;
use crate::import::lenient::LenientJson;
use crate::import::values::{Interpolation, Piece, Untranslatable};
use crate::import::yaml::{Entries, Node};
use finback_workflow::expression::Escape;
use finback_workflow::{format_duration, quoted};
use std::time::Duration;

pub fn convert(draft: &mut TaskDraft) -> Result<(), Untranslatable> {
    let scope = draft.scope.clone();
    let written = draft.take("url").text();
    let mut url = scope.expand(written.trim())?;
    let is_parameter = |piece: &Piece| matches!(piece, Piece::Expression(it) if it.starts_with("params.") || it.starts_with("tasks"));
    if url.0.iter().skip(1).any(is_parameter) {
        draft.notes.push(
            "a parameter in its URL is now percent-encoded; if one holds `/`, `?` or `&`, split it".into(),
        );
    }
    if draft.task.outputs().next().is_some() {
        draft.notes.push("its outputs are not carried over; name them under `outputs` in `http`".into());
    }
    let mut headers = Entries::default();
    let mut json = Entries::default();
    let mut has_query = written.contains('?');
    let params = draft.take("httpParams");
    for param in params.items() {
        let name = scope.expand(&param["prop"].text())?;
        let value = scope.expand(&param["value"].text())?;
        let name = name.constant().ok_or("the name of one of its parameters is computed")?;
        match &param["httpParametersType"].text()[..] {
            "PARAMETER" => {
                let separator = if has_query { '&' } else { '?' };
                has_query = true;
                let encode = |piece| {
                    if let Piece::Text(text) = piece { Piece::Text(Escape::Url.apply(text)) } else { piece }
                };
                url = url.then(Piece::Text(format!("{separator}{}=", Escape::Url.apply(name.into()))));
                url = value.0.into_iter().map(encode).fold(url, Interpolation::then);
            }
            "HEADERS" if headers.get(name).is_none() => {
                headers.set(name, value.template());
            }
            "BODY" if json.get(name).is_none() => {
                json.set(name, Node::string(value.template()));
            }
            "HEADERS" | "BODY" => return Err(format!("it has {} twice", quoted(name))),
            other => draft.notes.push(format!(
                "its parameter {} is left out, as DolphinScheduler ignores the type {}",
                quoted(name),
                quoted(other)
            )),
        }
    }

    let method = draft.take("httpMethod").text();
    let mut http = Entries::default();
    let body = scope.expand(&draft.take("httpBody").text())?.template();
    let has_json = body.is_empty()
        && (!json.0.is_empty() || (!params.is_blank() && matches!(&method[..], "POST" | "PUT")));
    http.set("url", url.template());
    if method != "GET" || has_json || !body.is_empty() {
        http.set_unless_empty("method", method);
    }
    if !body.is_empty() && headers.0.iter().all(|header| !header.key.eq_ignore_ascii_case("content-type")) {
        headers.set("Content-Type", "application/json");
    }
    http.set_unless_empty("headers", Node::Map(headers));
    http.set_unless_empty("body", body);
    if has_json {
        http.set("json", Node::Map(json));
    }
    write_check(draft, &mut http);
    draft.entries.set("http", Node::Map(http));
    let [connect, socket] =
        ["connectTimeout", "socketTimeout"].map(|key| draft.take(key).count().min(u32::MAX.into()));
    if socket > 0 {
        draft.entries.set("timeout", format_duration(Duration::from_millis(connect + socket)));
    }
    Ok(())
}

/// Writes the keys that say which replies count as a success.
fn write_check(draft: &mut TaskDraft, http: &mut Entries) {
    let check = draft.take("httpCheckCondition").text();
    let condition = draft.take("condition").text();
    let any_status = Node::list(["2xx", "3xx", "4xx", "5xx"]);
    match &check[..] {
        "STATUS_CODE_CUSTOM" => {
            http.set("status", condition.trim());
        }
        "BODY_CONTAINS" | "BODY_NOT_CONTAINS" => {
            http.set("status", any_status).line_comment =
                Some("as in DolphinScheduler, only the body counts");
            http.set(
                if check == "BODY_CONTAINS" { "contains" } else { "lacks" },
                Interpolation::text(&condition).template(),
            );
            if check != "BODY_CONTAINS" {
                draft.notes.push("it no longer fails on an empty body".into());
            }
        }
        _ => {
            http.set("status", 200);
        }
    }
}
