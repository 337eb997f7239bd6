//! The page of one run: its graph, timeline or list of tasks, and beneath that the chosen task with its log.

mod actions;
mod critical_path;
mod details;
mod excerpts;
mod graph;
mod header;
mod log;
mod needle;
mod panel;
mod tasks;
mod terminal;
mod timeline;
mod trend;

use super::outline::Outline;
use super::picture::MAX_NODES;
use super::widgets::*;
use super::{Page, Refresh, View, links};
use crate::error::ApiError;
use crate::route::OPERATOR;
use finback_core::{Counts, RunId, TaskState};
use finback_master::{Definition, Error, Inspection, Run, TaskId};
use finback_workflow::TaskIndex;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const MAX_NODES_ON_REQUEST: usize = 5000;
/// A search that takes longer is too costly to repeat, so its page is not kept current.
const SEARCH_REPEATED_WITHIN: Duration = Duration::from_millis(100);

/// The query of a run's address, which says what to show.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunQuery {
    view: Option<Tab>,
    /// Whether to draw every task, without gathering similar ones.
    all: Option<bool>,
    task: Option<String>,
    /// The first task of the gathered node whose tasks are listed.
    group: Option<String>,
    // These choose among the listed tasks.
    state: Option<TaskState>,
    name: Option<String>,
    page: Option<usize>,
    attempt: Option<u32>,
    /// Whether to list more of the chosen task's outputs, artifacts and neighbours.
    more: Option<bool>,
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
struct RunView<'a> {
    inspection: Inspection<'a>,
    id: RunId,
    query: RunQuery,
    outline: Outline,
    selected: Option<TaskId>,
    /// `None` if the viewer may not steer the run.
    steering: Option<Steering>,
}

/// What decides which actions a run's page offers, beside the run itself.
struct Steering {
    /// The latest version of its workflow, if the run is of a stored one that still exists.
    latest: Option<Definition>,
    is_failing: bool,
}

/// The page without the log, which is read only after the store's reader is given back.
struct Draft {
    title: String,
    top: Markup,
    panel: panel::Panel,
    bottom: Markup,
    is_over: bool,
}

pub async fn page(view: View<RunId, RunQuery>) -> Result<Page, ApiError> {
    let may_steer = view.may(OPERATOR);
    let View { master, path: id, query, .. } = view;
    let summary = master.runs.summary(id).await?;
    let mut steering = None;
    if may_steer {
        let latest = master.workflows.definition(&summary.workflow).await.ok();
        let is_failing = master.runs.failing_among(vec![id]).await?.contains(&id);
        steering = Some(Steering { latest: latest.filter(|_| summary.version.is_some()), is_failing });
    }
    let is_search = query.find.is_some() && query.around.is_none();

    let draft =
        master.runs.inspect(id, move |inspection| RunView::new(inspection, query, steering).draw()).await?;
    let began = Instant::now();
    let panel = draft.panel.finish(&master).await?;
    let refresh = if is_search && began.elapsed() > SEARCH_REPEATED_WITHIN {
        Refresh::OnRequest
    } else {
        Refresh::WithRun { id, is_over: draft.is_over }
    };
    Ok(Page { refresh, ..Page::new(draft.title, html! { (draft.top) (panel) (draft.bottom) }) })
}

impl<'a> RunView<'a> {
    fn new(inspection: Inspection<'a>, query: RunQuery, steering: Option<Steering>) -> Self {
        let run = inspection.run();
        let workflow = &run.plan().spec.workflow;
        let wants_all = query.all == Some(true) && query.view.is_none();
        let max_nodes = if wants_all && workflow.tasks.len() <= MAX_NODES_ON_REQUEST {
            MAX_NODES_ON_REQUEST
        } else {
            MAX_NODES
        };
        let outline = Outline::new(workflow, run.plan().graph(), max_nodes);
        let selected = match query.task.as_ref().or(query.group.as_ref()) {
            Some(name) => run.find(name),
            None => default_task(run),
        };
        Self { id: run.record().id, inspection, query, outline, selected, steering }
    }

    fn run(&self) -> &Run {
        self.inspection.run()
    }

    fn draw(mut self) -> Result<Draft, Error> {
        let summary = self.run().record().summary();
        let header = header::draw(&mut self)?;
        let tab = self.query.view;
        let content = match tab {
            None => graph::draw(&mut self)?,
            Some(Tab::Timeline) => timeline::draw(&self)?,
            Some(Tab::Tasks) => tasks::all(&mut self)?,
        };
        let views = [("Graph", None), ("Timeline", Some(Tab::Timeline)), ("Tasks", Some(Tab::Tasks))];
        let href = |view| self.href(RunQuery { view, task: self.query.task.clone(), ..RunQuery::default() });
        let top = html! {
            (header)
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

    /// The number of its workflow's latest version, if that is later than the run's.
    fn newer_version(&self) -> Option<u32> {
        let latest = self.steering.as_ref()?.latest.as_ref()?.version;
        (self.run().record().version? < latest).then_some(latest)
    }

    fn href(&self, query: RunQuery) -> String {
        links::with_query(&links::run(self.id), query)
    }

    /// The present view, with nothing chosen in it.
    fn same_view(&self) -> RunQuery {
        let RunQuery { view, all, state, name, page, .. } = self.query.clone();
        let view_only = RunQuery { view, all, ..RunQuery::default() };
        if view == Some(Tab::Tasks) { RunQuery { state, name, page, ..view_only } } else { view_only }
    }

    fn choosing(&self, task: TaskId) -> RunQuery {
        RunQuery { task: Some(self.run().name_of(task).to_string()), ..self.same_view() }
    }

    fn task_href(&self, task: TaskId) -> String {
        self.href(self.choosing(task))
    }

    fn node_href(&self, node: usize) -> String {
        match self.outline.nodes[node].tasks[..] {
            [task] => self.task_href(task.into()),
            ref tasks => self.href(RunQuery {
                group: tasks.first().map(|&task| self.run().name_of(task.into()).to_string()),
                ..self.same_view()
            }),
        }
    }

    fn selected_node(&self) -> Option<usize> {
        self.selected.map(|task| self.outline.node_of(task.task))
    }

    /// The counts of a gathered node's tasks, or of a lone task's items.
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

/// Ranks a task by how much it says of what is wrong or going on. Lower is more urgent.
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

/// The task to show if none is chosen: the first that is in trouble or at work, or else the last that succeeded.
fn default_task(run: &Run) -> Option<TaskId> {
    let in_order =
        run.plan().graph().order().iter().flat_map(|&task| run.items_of(task).chain([task.into()]));
    let leaves = in_order.filter(|&task| run.item_counts(task).is_none_or(|counts| counts.total() == 0));
    let ranked = (0i64..).zip(leaves).map(|(place, task)| {
        let order = if run.state_of(task) == TaskState::Succeeded { -place } else { place };
        (urgency(run, task), order, task)
    });
    ranked.min().map(|(.., task)| task)
}
