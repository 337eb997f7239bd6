//! Opening a task: its `if`, and the items of its `foreach` or `every_worker`.

use super::item_names::Naming;
use super::node::{Phase, TaskNode};
use super::{NODE_BYTES, Run};
use crate::Reason;
use crate::runs::backlog::Step;
use crate::{Now, ReplacedItems, TaskId, Verdict};
use finback_core::{Counts, TaskKey, TaskState};
use finback_workflow::expression::{Fault, Json, Value};
use finback_workflow::{Action, Fan, Labels, TaskIndex, When, check_value, limits, quoted};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// The `parallel` of a task with calls that sets none. Each call is a run in the master's memory.
const DEFAULT_CALLS_AT_ONCE: u32 = 100;

#[derive(Debug)]
pub(super) struct Items {
    values: Arc<[Json]>,
    /// Roughly the memory that the values take.
    bytes: usize,
    pub nodes: Vec<TaskNode>,
    naming: Naming,
    /// Each item must be opened like a task, since the task's `if` names the item, or it cleans up.
    are_opened: bool,
    /// The items are among the run's counts.
    pub are_counted: bool,
    counts: Counts,
    /// How many `parallel` has considered, and how many of those it admitted are unfinished.
    considered: usize,
    active: u32,
}

/// An item as its task gets it.
pub fn item_text(item: &Json) -> String {
    Value::Json(item.clone()).to_string()
}

fn values_bytes(values: &[Json]) -> usize {
    values.iter().map(Json::bytes).sum()
}

fn is_deeper(json: &Json, levels: usize) -> bool {
    match json {
        Json::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
        Json::Object(entries) => levels == 0 || entries.values().any(|value| is_deeper(value, levels - 1)),
        _ => false,
    }
}

impl Run {
    pub fn name_of(&self, id: TaskId) -> Arc<str> {
        let name = &self.plan.task(id.task).name;
        match (id.place(), self.item(id)) {
            (Some(place), Some(item)) => {
                format!("{name}[{}]", self.items[&id.task].naming.label(place, item)).into()
            }
            _ => name.clone(),
        }
    }

    /// The item whose name has `label` between its brackets.
    pub(super) fn find_item(&self, task: TaskIndex, label: &str) -> Option<TaskId> {
        let items = self.items.get(&task).filter(|_| self.has_items(task))?;
        items.naming.find(label, &items.values).map(|place| TaskId::of_item(task, place))
    }

    pub fn item(&self, id: TaskId) -> Option<&Json> {
        id.place().map(|place| &self.items[&id.task].values[place])
    }

    pub(super) fn item_values(&self, task: TaskIndex) -> &[Json] {
        &self.items[&task].values
    }

    pub fn item_counts(&self, id: TaskId) -> Option<Counts> {
        (id.item.is_none() && self.has_items(id.task)).then(|| self.items[&id.task].counts)
    }

    pub fn items_of(&self, task: TaskIndex) -> impl Iterator<Item = TaskId> + Clone + use<> {
        let count = if self.has_items(task) { self.items[&task].nodes.len() } else { 0 };
        (0..count).map(move |place| TaskId::of_item(task, place))
    }

    /// The task, and then the items that it has now.
    pub(super) fn with_items(&self, task: TaskIndex) -> impl Iterator<Item = TaskId> + use<> {
        std::iter::once(task.into()).chain(self.items_of(task))
    }

    /// The task and all items that have a place in its history, even while it is not open.
    pub(super) fn parts_of(&self, task: TaskIndex) -> impl Iterator<Item = TaskId> + Clone + use<> {
        let count = self.items.get(&task).map_or(0, |items| items.nodes.len());
        std::iter::once(task.into()).chain((0..count).map(move |place| TaskId::of_item(task, place)))
    }

    /// False for an item that a rerun has taken away.
    pub fn has(&self, id: TaskId) -> bool {
        id.place().is_none_or(|place| self.has_items(id.task) && place < self.items[&id.task].nodes.len())
    }

    pub(crate) fn parallel(&self, task: TaskIndex) -> u32 {
        let task = self.plan.task(task);
        task.flow().parallel.unwrap_or(if matches!(task.action, Action::Call(_)) {
            DEFAULT_CALLS_AT_ONCE
        } else {
            u32::MAX
        })
    }

    pub(crate) fn awaits_admission(&self, id: TaskId) -> bool {
        id.item.is_some() && self.node(id).unmet != 0
    }

    /// The labels of the workers whose names [`open`](Self::open) needs for this task.
    pub(crate) fn wants_worker_names(&self, id: TaskId) -> Option<&Labels> {
        (id.item.is_none() && self.plan.task(id.task).flow().fan == Some(Fan::EveryWorker))
            .then(|| &self.plan.settings(id.task).on)
    }

    /// Evaluates the task's `if` and makes its items. If those take more than `room`, it changes nothing and returns
    /// how much they take.
    pub(crate) fn open(&mut self, id: TaskId, workers: Vec<Json>, room: usize, now: Now) -> Option<usize> {
        if !self.is_due(id) || !self.must_open(id) {
            return None;
        }
        let opening = self.evaluate_opening(id, workers);
        if let Ok(Some(values)) = &opening {
            let bytes = values.len() * NODE_BYTES + values_bytes(values);
            if bytes > room {
                return Some(bytes);
            }
        }
        self.edit(id).fingerprint = Some(self.fingerprint(id));
        match opening {
            Err(reason @ Reason::ConditionFalse(_)) => self.resolve(id, Verdict::Skipped, reason, now),
            Err(reason) => self.fail(id, reason, now),
            Ok(values) => {
                if let Some(values) = values
                    && self.edit(id).items.replace(values.clone()).as_ref() != Some(&values)
                {
                    self.replace_items(id.task, values);
                }
                self.stamp_revision(id);
                self.edit(id).opened = true;
                self.recompute_and_propagate(id, now);
            }
        }
        None
    }

    /// The task's items, if it is to have any, or the reason why it ends here.
    fn evaluate_opening(&self, id: TaskId, workers: Vec<Json>) -> Result<Option<Arc<[Json]>>, Reason> {
        let flow = self.plan.task(id.task).flow();
        if let Some(condition) = flow.condition.as_ref().filter(|it| it.names_item() == id.item.is_some()) {
            match condition.evaluate(&self.scope(id)).and_then(|value| Ok(value.truth()?)) {
                Ok(true) => {}
                Ok(false) => return Err(Reason::ConditionFalse(quoted(condition.source()).to_string())),
                Err(fault) => return Err(Reason::EvaluationFailed(format!("in `if`: {fault}"))),
            }
        }
        let Some(fan) = flow.fan.as_ref().filter(|_| id.item.is_none()) else { return Ok(None) };
        let values = self.evaluate_items(id, fan, workers).map_err(Reason::EvaluationFailed)?;
        self.check_item_limits(id.task, &values).map_err(Reason::EvaluationFailed)?;
        Ok(Some(values.into()))
    }

    fn check_item_limits(&self, task: TaskIndex, values: &[Json]) -> Result<(), String> {
        const WAY_OUT: &str = "give each item more work, or move some `foreach` into a called workflow";
        let bytes = values_bytes(values);
        self.effort.update(|effort| effort + bytes);
        let (replaced_count, replaced_bytes) =
            self.items.get(&task).map_or((0, 0), |items| (items.values.len(), items.bytes));
        if self.item_count - replaced_count + values.len() > limits::RUN_ITEMS {
            return Err(format!(
                "its items take the run past the limit of {} items; {WAY_OUT}",
                limits::RUN_ITEMS
            ));
        }
        if self.item_bytes - replaced_bytes + bytes > limits::RUN_ITEM_BYTES {
            let limit = limits::RUN_ITEM_BYTES >> 20;
            return Err(format!("its items take the run past the limit of {limit} MiB of items; {WAY_OUT}"));
        }
        Ok(())
    }

    pub(super) fn fingerprint(&self, id: TaskId) -> TaskKey {
        let flow = self.plan.task(id.task).flow();
        TaskKey::of(
            &serde_json::json!([flow.condition, flow.fan.as_ref().filter(|_| id.item.is_none())]).to_string(),
        )
    }

    /// Gives the task other items. An item whose value was there before keeps its record.
    fn replace_items(&mut self, task: TaskIndex, values: Arc<[Json]>) {
        let earlier = self.items.remove(&task);
        self.make_items(task, values.clone());
        let Some(earlier) = earlier else { return };
        self.item_count -= earlier.values.len();
        self.item_bytes -= earlier.bytes;
        let mut by_value: HashMap<_, Vec<_>> = HashMap::new();
        for (place, node) in earlier.nodes.into_iter().enumerate().rev() {
            by_value
                .entry(earlier.values[place].to_string())
                .or_default()
                .push((TaskId::of_item(task, place), node));
        }
        let mut kept = BTreeMap::new();
        for (place, value) in values.iter().enumerate() {
            if let Some((before, node)) = by_value.get_mut(&value.to_string()).and_then(Vec::pop) {
                let id = TaskId::of_item(task, place);
                if node.changed {
                    self.unstored.tasks.push(id);
                }
                *self.node_mut(id) = node;
                kept.insert(before, (id, self.name_of(id)));
            }
        }
        self.output_bytes -= by_value
            .values()
            .flatten()
            .filter_map(|(_, node)| Some(node.record.as_ref()?.output_bytes()))
            .sum::<usize>();
        self.unstored.replaced_items.push(ReplacedItems { task, kept });
    }

    fn evaluate_items(&self, id: TaskId, fan: &Fan, workers: Vec<Json>) -> Result<Vec<Json>, String> {
        let items = match fan {
            Fan::EveryWorker if workers.is_empty() => return Err("no known worker has its labels".into()),
            Fan::EveryWorker => return Ok(workers),
            Fan::Matrix(lists) => {
                self.evaluate_matrix(id, lists).map_err(|fault| format!("in `matrix`: {fault}"))?
            }
            list => self.evaluate_list(id, list).map_err(|fault| format!("in `foreach`: {fault}"))?,
        };
        if items.iter().any(|item| is_deeper(item, limits::NESTING)) {
            return Err(format!("an item is nested more than the limit of {} levels", limits::NESTING));
        }
        let mut bytes = 0;
        for text in items.iter().map(item_text) {
            check_value(&text).map_err(|fault| format!("an item {fault}"))?;
            bytes += text.len();
        }
        if bytes > limits::EXPRESSION_BYTES {
            Err("its items are too large together".into())
        } else {
            Ok(items)
        }
    }

    fn evaluate_list(&self, id: TaskId, list: &Fan) -> Result<Vec<Json>, Fault> {
        let is_typed = matches!(self.plan.task(id.task).action, Action::Function(_));
        let value = match list {
            Fan::List(data) if is_typed => {
                Value::Json(Json::parse(&data.render(&self.scope(id))?).map_err(|error| error.to_string())?)
            }
            Fan::List(data) => Value::from(data.render(&self.scope(id))?),
            Fan::Expression(expression) => expression.evaluate(&self.scope(id))?,
            Fan::EveryWorker | Fan::Matrix(_) => return Err(Fault::Invalid("it is no list".into())),
        };
        Ok(value.into_items()?)
    }

    /// The last list varies fastest.
    fn evaluate_matrix(&self, id: TaskId, lists: &[(String, Fan)]) -> Result<Vec<Json>, Fault> {
        let mut combinations = vec![Vec::new()];
        let mut bytes: usize = 0;
        for (name, list) in lists {
            let values = self.evaluate_list(id, list)?;
            let added =
                (values_bytes(&values) + name.len() * values.len()).saturating_mul(combinations.len());
            bytes = bytes.saturating_mul(values.len()).saturating_add(added);
            if combinations.len() * values.len() > limits::ITEMS || bytes > limits::EXPRESSION_BYTES {
                let megabytes = limits::EXPRESSION_BYTES >> 20;
                return Err(format!(
                    "it is over the limit of {} items, or of {megabytes} MiB",
                    limits::ITEMS
                )
                .into());
            }
            for combination in std::mem::take(&mut combinations) {
                for value in &values {
                    let mut extended = combination.clone();
                    extended.push((name.clone(), value.clone()));
                    combinations.push(extended);
                }
            }
        }
        Ok(combinations.into_iter().map(Json::object).collect())
    }

    pub(super) fn must_open(&self, id: TaskId) -> bool {
        let Some(flow) = &self.plan.task(id.task).flow else { return false };
        let is_open = self.task_record(id).is_some_and(|record| record.opened);
        match id.item {
            Some(_) => !is_open && self.items[&id.task].are_opened,
            // A task that is opened keeps its record in memory, which a retry needs of clean-up tasks.
            None if flow.fan.is_some() => !self.has_items(id.task),
            None => !is_open && (flow.condition.is_some() || flow.when != When::Success),
        }
    }

    pub(super) fn has_items(&self, task: TaskIndex) -> bool {
        self.nodes[task.get()]
            .record
            .as_ref()
            .is_some_and(|record| record.opened && record.verdict().is_none())
            && self.items.contains_key(&task)
    }

    pub(super) fn make_items(&mut self, task: TaskIndex, values: Arc<[Json]>) {
        let flow = self.plan.task(task).flow();
        if flow.fan.is_none() {
            return;
        }
        let items = Items {
            bytes: values_bytes(&values),
            nodes: vec![TaskNode::NEW; values.len()],
            naming: Naming::of(flow.fan.as_ref(), &values),
            are_opened: flow.when != When::Success
                || flow.condition.as_ref().is_some_and(|it| it.names_item()),
            are_counted: false,
            values,
            counts: Counts::default(),
            considered: 0,
            active: 0,
        };
        self.item_count += items.values.len();
        self.item_bytes += items.bytes;
        self.items.insert(task, items);
    }

    /// Admits the items that `parallel` allows, and gives the phase of the task as a whole.
    pub(super) fn recompute_items(&mut self, task: TaskIndex, now: Now) -> Phase {
        if !self.items[&task].are_counted {
            let items = self.items_mut(task);
            let count = items.nodes.len() as u32;
            items.are_counted = true;
            items.considered = 0;
            items.active = 0;
            items.counts = Counts { waiting: count, ..Counts::default() };
            for node in &mut items.nodes {
                let is_under_way =
                    node.record.as_ref().and_then(|it| it.own_state()).is_some_and(|state| !state.is_final());
                node.clear(u32::from(!is_under_way));
                items.active += u32::from(is_under_way);
            }
            self.record.counts.waiting += count;
            for item in self.items_of(task) {
                self.recompute_state(item, now);
            }
        }

        let limit = if self.nodes[task.get()].unmet == 0 { self.parallel(task) } else { 0 };
        loop {
            let items = self.items_mut(task);
            let place = items.considered;
            let Some(node) = items.nodes.get_mut(place).filter(|_| items.active < limit) else { break };
            items.considered += 1;
            if node.unmet != 0 && !node.state().is_final() {
                node.unmet = 0;
                items.active += 1;
                self.recompute_state(TaskId::of_item(task, place), now);
            }
        }

        let Items { counts, active, .. } = self.items[&task];
        if counts.running == 0 && active > 0 && matches!(self.plan.task(task).action, Action::Call(_)) {
            self.output.steps.push(Step::Promote(task.into()));
        }
        if counts.total() == 0 {
            return Phase::Ended(Verdict::Succeeded);
        }
        Phase::Group(match counts {
            Counts { running: 1.., .. } => TaskState::Running,
            counts if counts.finished() < counts.total() => TaskState::Waiting,
            Counts { cancelled: 1.., .. } => TaskState::Cancelled,
            Counts { failed: 1.., .. } => TaskState::Failed,
            Counts { skipped: 1.., .. }
                if self.nodes[task.get()].is_skipped(self.plan.task(task).flow().when) =>
            {
                TaskState::Skipped
            }
            _ => TaskState::Succeeded,
        })
    }

    pub(super) fn item_moved(&mut self, id: TaskId, before: TaskState, state: TaskState) {
        let frees_a_place = self.node(id).unmet == 0 && !before.is_final() && state.is_final();
        let items = self.items_mut(id.task);
        *items.counts.of(before) -= 1;
        *items.counts.of(state) += 1;
        items.active -= u32::from(frees_a_place);
    }

    fn items_mut(&mut self, task: TaskIndex) -> &mut Items {
        self.items.get_mut(&task).expect("a task with items")
    }
}
