//! Writing a workflow in the browser. `assets/editor.js` has the text checked as it is typed.

use super::forms::{Form, problem};
use super::widgets::*;
use super::{Page, Refresh, View, links};
use crate::error::ApiError;
use finback_master::MAX_EDITED_BYTES;
use maud::{Markup, html};
use serde_json::{Value, json};

const EXAMPLE: &str = "name: hello
# schedule: \"0 7 * * 1-5\"
params:
  who: world
tasks:
  greet:
    run: echo \"Hello, $who\"
  report:
    needs: [greet]
    run: date
";

pub async fn new(_: View) -> Result<Page, ApiError> {
    let application = json!({"workflows": [{"replaces": 0}]});
    Ok(page("New workflow", "/workflows", html! {}, EXAMPLE, application))
}

pub async fn existing(View { master, path: name, .. }: View<String>) -> Result<Page, ApiError> {
    let latest = master.workflows.definition(&name).await?.version;
    let version = master.workflows.version(name.clone(), latest).await?;
    if version.source.len() > MAX_EDITED_BYTES {
        let limit = size(MAX_EDITED_BYTES as u64);
        return Err(ApiError::invalid(format_args!(
            "it is over the editor's limit of {limit}; change its file, and `finback apply` that"
        )));
    }
    let file = json!({"default_name": name, "files": version.files, "replaces": version.number});
    let application = json!({"workflows": [file], "timezone": version.timezone});
    let lead = html! { "This is version " span #base { (version.number) } ", and saving makes a new one. If you keep this workflow in a file, change that too, or the next " code { "finback apply" } " undoes this." };
    let source = version.source.trim_start_matches('\u{feff}');
    Ok(page(&format!("Edit {name}"), &links::workflow(&name), lead, source, application))
}

fn page(title: &str, back: &str, lead: Markup, source: &str, application: Value) -> Page {
    let content = html! {
        (heading(title, html! { a.button href=(back) { "Cancel" } button.button.primary { "Save" } }))
        p.lead { (lead) }
        (problem())
        section.card #merged hidden {
            header {
                p role="status" {}
                button.button.small type="button" { "Go back to my text alone" }
            }
            .pane {}
        }
        section.card {
            .editor { div {
                .backdrop aria-hidden="true" {}
                // A draft that the browser restored would seem to be based on the version of this page.
                textarea #source name="workflows.0.source" aria-label="Workflow" aria-describedby="verdict" wrap="off" spellcheck="false" autocapitalize="off" autocomplete="off" autofocus { "\n" (source) }
            } }
            #verdict role="status" tabindex="0" {}
        }
    };
    let body = html! { .editing { (Form::post("/api/v1/workflows").body(application).then("/workflows/{0.name}").around(content)) } };
    Page { refresh: Refresh::Never, ..Page::new(title, body) }
}
