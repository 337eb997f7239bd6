//! Buttons and dialogs that call the API. `assets/forms.js` sends them.

use super::widgets::icon;
use jiff::civil::Date;
use maud::{Markup, html};
use serde_json::Value;

/// A call to the API. Fields fill the `{name}`s of its path, and otherwise the places in its body that their names
/// lead to, as in `params.region`.
#[derive(Default)]
pub struct Form {
    method: &'static str,
    path: String,
    body: Option<Value>,
    then: Option<&'static str>,
    done: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ButtonStyle {
    Primary,
    Ordinary,
    /// Fits in a table's row.
    Small,
    Danger,
}

/// The button that opens a dialog.
pub struct DialogButton<'a> {
    pub id: String,
    pub label: &'a str,
    pub icon: Option<&'a str>,
    pub style: ButtonStyle,
}

impl ButtonStyle {
    fn class(self) -> &'static str {
        match self {
            Self::Primary => "button primary",
            Self::Ordinary => "button",
            Self::Small => "button small",
            Self::Danger => "button danger",
        }
    }
}

impl<'a> DialogButton<'a> {
    pub fn new(id: impl Into<String>, label: &'a str, style: ButtonStyle) -> Self {
        Self { id: id.into(), label, icon: None, style }
    }

    pub fn icon(self, icon: &'a str) -> Self {
        Self { icon: Some(icon), ..self }
    }

    pub fn dialog(self, title: &str, content: Markup) -> Markup {
        html! {
            button class=(self.style.class()) type="button" data-open=(self.id) { @if let Some(name) = self.icon { (icon(name)) } (self.label) }
            dialog id=(self.id) aria-label=(title) { h2 { (title) } (content) }
        }
    }
}

impl Form {
    pub fn new(method: &'static str, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), ..Self::default() }
    }

    pub fn post(path: impl Into<String>) -> Self {
        Self::new("POST", path)
    }

    pub fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    /// Where to go on success. Its `{name}`s are filled from the reply, and after `~` it is in no project.
    pub fn then(self, address: &'static str) -> Self {
        Self { then: Some(address), ..self }
    }

    /// What to say on success, where the page would not show it.
    pub fn done(self, message: &'static str) -> Self {
        Self { done: Some(message), ..self }
    }

    pub fn around(self, content: Markup) -> Markup {
        let Self { method, path, body, then, done } = self;
        html! {
            // Should the script be missing, `post` keeps a password out of the address.
            form method="post" data-method=(method) data-path=(path) data-body=[body] data-then=[then] data-done=[done] { (content) }
        }
    }

    pub fn button(self, label: &str, symbol: Option<&str>, style: ButtonStyle) -> Markup {
        self.around(
            html! { button class=(style.class()) { @if let Some(name) = symbol { (icon(name)) } (label) } },
        )
    }

    /// The content of a dialog, with its buttons.
    pub fn asking(self, submit: &str, style: ButtonStyle, fields: Markup) -> Markup {
        self.around(html! {
            (fields)
            (problem())
            footer {
                button.button type="button" data-close { "Close" }
                button class=(style.class()) { (submit) }
            }
        })
    }

    /// A button that asks for confirmation first, for what cannot be undone.
    pub fn confirmed(
        self,
        button: DialogButton,
        question: &str,
        submit: &str,
        consequence: Markup,
    ) -> Markup {
        button.dialog(question, self.asking(submit, ButtonStyle::Danger, html! { p { (consequence) } }))
    }
}

/// The place where the script shows why a call failed.
pub fn problem() -> Markup {
    html! { p.problem role="alert" hidden {} }
}

pub fn field(label: &str, hint: Option<&str>, input: Markup) -> Markup {
    html! { label.field { span { (label) } (input) @if let Some(hint) = hint { small { (hint) } } } }
}

pub fn text_field(label: &str, name: &str, hint: Option<&str>) -> Markup {
    field(
        label,
        hint,
        html! { input name=(name) required autocomplete="off" autocapitalize="off" spellcheck="false"; },
    )
}

/// A field that is left out of the call if it is empty.
pub fn optional_field(label: &str, name: &str, value: Option<&str>, hint: Option<&str>) -> Markup {
    field(
        label,
        hint,
        html! { input name=(name) value=[value] data-optional autocomplete="off" spellcheck="false"; },
    )
}

/// A field whose comma-separated parts are sent as a list.
pub fn list_field(label: &str, name: &str, values: &[String], hint: Option<&str>) -> Markup {
    field(
        label,
        hint,
        html! { input name=(name) value=(values.join(", ")) data-list data-optional autocomplete="off" spellcheck="false"; },
    )
}

/// It sends `true` if it is ticked, and else nothing.
pub fn checkbox(name: &str, label: &str) -> Markup {
    html! { label.inline { input type="checkbox" name=(name); (label) } }
}

/// Without a `max`, a browser takes a fifth digit for the year, and then shows nothing of what is wrong.
pub fn date_input(name: &str, value: Option<Date>, is_required: bool) -> Markup {
    html! { input type="date" name=(name) value=[value] max="9999-12-31" required[is_required]; }
}

/// What a text area's content means.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// It must not be empty.
    Secret,
    /// It is sent only if it has been changed, so that the line ends and any later default stay as they are.
    Preset,
    /// It has no default. The viewer is asked before an empty one is sent.
    Wanted,
    /// It has a `NAME=VALUE` on each line.
    Pairs,
    Optional,
    /// It is sent as it is.
    Text,
}

/// Unlike an `input`, this keeps a value's line ends. It starts with a newline, since the HTML parser drops the first.
pub fn text_area(name: &str, text: &str, content: Content) -> Markup {
    html! {
        textarea name=(name) rows=(text.lines().count().clamp(1, 6)) spellcheck="false" autocapitalize="off"
            required[content == Content::Secret] data-secret[content == Content::Secret]
            data-preset[content == Content::Preset] data-wanted[content == Content::Wanted]
            data-pairs[content == Content::Pairs] data-optional[content == Content::Optional]
        { "\n" (text) }
    }
}

/// Where a secret from the reply is shown once. `key` names it there; without one it is the whole reply.
pub fn revealed(key: &str, advice: &str) -> Markup {
    html! {
        .revealed hidden {
            p { (advice) }
            .command { code data-reveal=(key) {} button.plain type="button" data-copy title="Copy" aria-label="Copy" { (icon("copy")) } }
        }
    }
}
