//! Choosing several runs of a list, and doing one thing to all. `assets/selection.js` makes a call for each.

use super::forms::{ButtonStyle, DialogButton, Form, field};
use finback_api::RunSummary;
use finback_core::{RunState, Trigger};
use maud::{Markup, html};

pub fn all_box() -> Markup {
    html! { label.pick { input type="checkbox" #pick-all aria-label="Select all runs on this page"; } }
}

/// The box lists the actions that suit the run, and the others leave it out.
pub fn run_box(run: &RunSummary, is_failing: bool) -> Markup {
    let has_ended_badly = matches!(run.state, RunState::Failed | RunState::Cancelled);
    let actions = [
        ("retry", has_ended_badly || (run.state == RunState::Running && run.counts.failed > 0)),
        ("latest", has_ended_badly && (run.version.is_some() || run.trigger == Trigger::Backfill)),
        ("cancel", run.state.can_be_cancelled()),
        ("dismiss", is_failing),
    ];
    let suited: Vec<_> = actions.into_iter().filter(|&(_, suits)| suits).map(|(action, _)| action).collect();
    html! {
        label.pick {
            input type="checkbox" data-run=(run.id) data-suits=(suited.join(" ")) aria-label={ "Select run " (run.id) };
        }
    }
}

pub fn toolbar() -> Markup {
    let versions = html! { select name="latest" {
        option value="false" { "The one that each run has" }
        option value="true" { "The latest, for stored workflows that have ended" }
    } };
    let retry = html! { p { "In each of them, the tasks that did not succeed run again." } (field("Version", None, versions)) };
    let cancel = html! { p { "Their tasks are stopped, and no more start but for clean-up." } };
    let dismiss = html! { p { "They no longer count as failing, and their recovery raises no alert." } };
    html! {
        .toolbar #selection hidden {
            b role="status" {}
            (action("retry", "Retry", ButtonStyle::Primary, retry))
            (action("cancel", "Cancel", ButtonStyle::Danger, cancel))
            (action("dismiss", "Dismiss", ButtonStyle::Primary, dismiss))
        }
    }
}

fn action(verb: &str, label: &str, style: ButtonStyle, content: Markup) -> Markup {
    let form = Form::post(format!("/api/v1/runs/{{run}}/{verb}"));
    let form =
        form.asking(&format!("{label} them"), style, html! { ul.chosen data-each=(verb) {} (content) });
    DialogButton::new(format!("each-{verb}"), label, ButtonStyle::Small)
        .dialog(&format!("{label} these runs?"), form)
}
