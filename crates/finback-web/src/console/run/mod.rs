//! One run: its graph, timeline or list of tasks, and beneath that the chosen task with its log.

mod critical_path;
mod excerpts;
mod graph;
mod header;
mod log;
mod panel;
mod tasks;
mod terminal;
mod timeline;

use super::outline::Outline;
use super::picture::MAX_NODES;
use super::widgets::*;
use super::{Page, Refresh, View, links};
use crate::failure::Failure;
use crate::route::OPERATOR;
use finback_core::{Counts, RunId, TaskState};
use finback_master::{Error, Inspection, Run, TaskId};
use finback_workflow::TaskIndex;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const MAX_NODES_ON_REQUEST: usize = 5000;
/// A longer search would be work wasted, so the page then stands still.
const SEARCH_REPEATED_WITHIN: Duration = Duration::from_millis(100);

/// All that an address says of what to show.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Choice {
    view: Option<Tab>,
    /// Draw every task.
    all: Option<bool>,
    task: Option<String>,
    /// The first task of the gathered node whose tasks are listed.
    group: Option<String>,
    // These choose among the listed tasks.
    state: Option<TaskState>,
    name: Option<String>,
    page: Option<usize>,
    attempt: Option<u32>,
    // These choose a part of the log, by its bytes.
    from: Option<u64>,
    until: Option<u64>,
    around: Option<u64>,
    find: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tab {
    Timeline,
    Tasks,
}

/// What the parts of the page are drawn from.
struct Scene<'a> {
    inspection: Inspection<'a>,
    id: RunId,
    choice: Choice,
    outline: Outline,
    selected: Option<TaskId>,
    may_steer: bool,
}

/// The page but for the log, which is read once the store's reader is given back.
struct Draft {
    title: String,
    top: Markup,
    panel: panel::Panel,
    bottom: Markup,
    is_over: bool,
}

pub async fn page(view: View<RunId, Choice>) -> Result<Page, Failure> {
    let may_steer = view.may(OPERATOR);
    let View { master, path: id, query: choice, .. } = view;
    let summary = master.runs.summary(id).await?;
    let latest = master.workflows.definition(&summary.workflow).await.ok().map(|it| it.version);
    let newer = latest.filter(|&latest| summary.version.is_some_and(|version| version < latest));
    let is_search = choice.find.is_some() && choice.around.is_none();

    let draft = master
        .runs
        .inspect(id, move |inspection| Scene::new(inspection, choice, may_steer).draw(newer))
        .await?;
    let began = Instant::now();
    let panel = draft.panel.finish(&master).await?;
    let refresh = if is_search && began.elapsed() > SEARCH_REPEATED_WITHIN {
        Refresh::OnRequest
    } else {
        Refresh::WithRun { id, is_over: draft.is_over }
    };
    Ok(Page { refresh, ..Page::new(draft.title, html! { (draft.top) (panel) (draft.bottom) }) })
}

impl<'a> Scene<'a> {
    fn new(inspection: Inspection<'a>, choice: Choice, may_steer: bool) -> Self {
        let run = inspection.run();
        let workflow = &run.plan().spec.workflow;
        let wants_all = choice.all == Some(true) && choice.view.is_none();
        let most_nodes = if wants_all && workflow.tasks.len() <= MAX_NODES_ON_REQUEST {
            MAX_NODES_ON_REQUEST
        } else {
            MAX_NODES
        };
        let outline = Outline::new(workflow, run.plan().graph(), most_nodes);
        let selected = match choice.task.as_ref().or(choice.group.as_ref()) {
            Some(name) => run.find(name),
            None => most_telling(run),
        };
        Self { id: run.record().id, inspection, choice, outline, selected, may_steer }
    }

    fn run(&self) -> &Run {
        self.inspection.run()
    }

    fn draw(mut self, newer_version: Option<u32>) -> Result<Draft, Error> {
        let summary = self.run().record().summary();
        let tab = self.choice.view;
        let content = match tab {
            None => graph::draw(&mut self)?,
            Some(Tab::Timeline) => timeline::draw(&self)?,
            Some(Tab::Tasks) => tasks::all(&mut self)?,
        };
        let views = [("Graph", None), ("Timeline", Some(Tab::Timeline)), ("Tasks", Some(Tab::Tasks))];
        let href = |view| self.href(Choice { view, task: self.choice.task.clone(), ..Choice::default() });
        let top = html! {
            (header::draw(&self, newer_version))
            section.card.stage {
                header {
                    (tabs("Views", views.map(|(name, view)| (name, href(view), view == tab))))
                    a.skip href="#task" { "Skip to the chosen task" }
                    @if tab.is_none() { (graph::controls(&self)) }
                }
                (content)
            }
        };
        let title = format!("{} {}", summary.workflow, summary.state);
        Ok(Draft {
            title,
            top,
            bottom: header::folders(&self)?,
            is_over: !self.run().record().is_open(),
            panel: panel::draft(&mut self)?,
        })
    }

    fn href(&self, choice: Choice) -> String {
        links::with_query(&links::run(self.id), choice)
    }

    /// The present view, with nothing chosen in it.
    fn same_view(&self) -> Choice {
        let Choice { view, all, state, name, page, .. } = self.choice.clone();
        let view_only = Choice { view, all, ..Choice::default() };
        if view == Some(Tab::Tasks) { Choice { state, name, page, ..view_only } } else { view_only }
    }

    fn choosing(&self, task: TaskId) -> Choice {
        Choice { task: Some(self.run().name_of(task).to_string()), ..self.same_view() }
    }

    fn task_href(&self, task: TaskId) -> String {
        self.href(self.choosing(task))
    }

    fn node_href(&self, node: usize) -> String {
        match self.outline.nodes[node].tasks[..] {
            [task] => self.task_href(task.into()),
            ref tasks => self.href(Choice {
                group: tasks.first().map(|&task| self.run().name_of(task.into()).to_string()),
                ..self.same_view()
            }),
        }
    }

    fn selected_node(&self) -> Option<usize> {
        self.selected.map(|task| self.outline.node_of(task.task))
    }

    /// Those of a gathered node's tasks, or of a lone task's items.
    fn counts(&self, tasks: &[TaskIndex]) -> Option<Counts> {
        if let [task] = tasks {
            return self.run().item_counts((*task).into());
        }
        let mut counts = Counts::default();
        for &task in tasks {
            *counts.of(self.run().shown_state(task.into())) += 1;
        }
        Some(counts)
    }

    fn state_of(&self, tasks: &[TaskIndex]) -> &'static str {
        match tasks {
            [task] => self.run().shown_state((*task).into()).as_str(),
            _ => self.counts(tasks).map_or("waiting", |counts| overall(&counts)),
        }
    }
}

/// Lower tells more of what is wrong or going on.
fn urgency(run: &Run, task: TaskId) -> u8 {
    match run.shown_state(task) {
        TaskState::Failed if !run.plan().settings(task.task).allow_failure => 0,
        _ if run.asks_approval(task) => 1,
        TaskState::Running | TaskState::Cancelling | TaskState::Assigned => 2,
        TaskState::Queued => 3,
        TaskState::Waiting => 4,
        TaskState::Cancelled => 5,
        TaskState::Failed => 6,
        TaskState::Succeeded => 7,
        TaskState::Skipped => 8,
    }
}

/// The first task that is in trouble or at work, or else the last that succeeded.
fn most_telling(run: &Run) -> Option<TaskId> {
    let in_order =
        run.plan().graph().order().iter().flat_map(|&task| run.items_of(task).chain([task.into()]));
    let leaves = in_order.filter(|&task| run.item_counts(task).is_none_or(|counts| counts.total() == 0));
    let ranked = (0i64..).zip(leaves).map(|(place, task)| {
        (urgency(run, task), if run.state_of(task) == TaskState::Succeeded { -place } else { place }, task)
    });
    ranked.min().map(|(.., task)| task)
}
