//! One workflow, as a 3.x export has it.

use super::lenient::{LenientJson, first_of};
use super::unique;
use crate::messages::Property;
use anyhow::ensure;
use finback_workflow::quoted;
use finback_workflow::schedule::{time_zone, zone_name};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};

const MAX_TASKS: usize = 5000;

#[derive(PartialEq)]
pub struct Definition {
    pub name: String,
    pub code: String,
    pub description: String,
    pub globals: Vec<Property>,
    pub tasks: Vec<Task>,
    /// The schedule, or null if the workflow has none. It also says where and as whom the tasks run.
    pub schedule: Value,
    pub execution_type: String,
    pub timeout_minutes: u64,
    pub has_tenant: bool,
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Task {
    pub code: String,
    pub name: String,
    pub kind: TaskType,
    pub params: Value,
    pub locals: Vec<Property>,
    /// The indices of the tasks that this one depends on.
    pub needs: Vec<usize>,
    pub is_enabled: bool,
    /// The task's whole entry in the export, for the settings that have no field here.
    pub settings: Value,
}

#[derive(Clone, PartialEq)]
pub enum TaskType {
    Shell,
    Python,
    Http,
    Sql,
    Conditions,
    Switch,
    Dependent,
    SubWorkflow,
    Plugin,
}

pub fn head(export: &Value) -> &Value {
    first_of(export, &["processDefinition", "workflowDefinition"])
}

impl Definition {
    pub fn read(export: &Value) -> anyhow::Result<Self> {
        let head = head(export);
        let mut names = BTreeSet::new();
        let name = head["name"].text();
        let mut tasks: Vec<_> =
            export["taskDefinitionList"].items().iter().map(|task| Task::read(task, &mut names)).collect();
        ensure!(
            (1..=MAX_TASKS).contains(&tasks.len()),
            "the workflow {} has {} tasks, and must have 1 to {MAX_TASKS}",
            quoted(&name),
            tasks.len()
        );
        let indices: HashMap<_, _> = tasks.iter().map(|task| task.code.clone()).zip(0..).collect();
        let mut notes = export["notes"].texts();
        for relation in first_of(export, &["processTaskRelationList", "workflowTaskRelationList"]).items() {
            let [before, after] = ["preTaskCode", "postTaskCode"].map(|key| relation[key].text());
            match (indices.get(&before), indices.get(&after)) {
                (Some(before), Some(&after)) if !tasks[after].needs.contains(before) => {
                    tasks[after].needs.push(*before);
                }
                (Some(_), Some(_)) => {}
                _ if before == "0" => {}
                _ => notes.push(format!(
                    "the edge from {} to {} is left out, since one of them is no task",
                    quoted(&before),
                    quoted(&after)
                )),
            }
        }
        Ok(Self {
            code: head["code"].text(),
            description: head["description"].text(),
            globals: head["globalParams"].properties(),
            tasks,
            schedule: export["schedule"].clone(),
            execution_type: head["executionType"].text().to_uppercase(),
            timeout_minutes: head["timeout"].count(),
            has_tenant: head["tenantId"].count() > 0,
            notes,
            name,
        })
    }

    /// Returns the name of the schedule's zone, or empty text. To Java, `GMT+8` and `GMT+08:00` are the offset
    /// `+08:00`.
    pub fn zone_name(&self) -> String {
        let id = self.schedule["timezoneId"].text();
        let offset = id.strip_prefix("GMT").filter(|rest| rest.starts_with(['+', '-']));
        offset.and_then(|offset| zone_name(&time_zone(offset).ok()?)).unwrap_or(id)
    }

    pub fn tenant(&self) -> Option<String> {
        Some(self.schedule["tenantCode"].text()).filter(|tenant| !tenant.is_empty() && tenant != "default")
    }

    pub fn find<'a>(all: &'a [Self], code: &str) -> Option<&'a Self> {
        all.iter().find(|definition| definition.code == code)
    }

    /// Returns the name for the workflow with this code, and a note if that name is a guess.
    pub fn name_of(all: &[Self], code: &str) -> (String, Option<String>) {
        match Self::find(all, code) {
            Some(definition) => (definition.name.clone(), None),
            None if code.parse::<u64>().is_err() => {
                (code.into(), Some(format!("import the workflow {} too", quoted(code))))
            }
            None => (
                format!("workflow-{code}"),
                Some(format!(
                    "the workflow with the code {code} is in none of the files; import them together, or fill in its name"
                )),
            ),
        }
    }
}

impl Task {
    fn read(task: &Value, names: &mut BTreeSet<String>) -> Self {
        let params =
            Some(task["taskParams"].unpacked()).filter(Value::is_object).unwrap_or(serde_json::json!({}));
        let kind = match &task["taskType"].text().trim().to_uppercase()[..] {
            "SHELL" => TaskType::Shell,
            "PYTHON" => TaskType::Python,
            "HTTP" => TaskType::Http,
            "SQL" => TaskType::Sql,
            "CONDITIONS" => TaskType::Conditions,
            "SWITCH" => TaskType::Switch,
            "DEPENDENT" => TaskType::Dependent,
            "SUB_PROCESS" | "SUB_WORKFLOW" => TaskType::SubWorkflow,
            _ => TaskType::Plugin,
        };
        let code = task["code"].text();
        let name = unique(&task["name"].text(), names);
        let locals = params["localParams"].properties();
        Self {
            code,
            name,
            kind,
            params,
            locals,
            needs: Vec::new(),
            is_enabled: task["flag"] != "NO",
            settings: task.clone(),
        }
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Property> {
        self.locals.iter().filter(|local| local.is_output())
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Property> {
        self.locals.iter().filter(|local| !local.is_output())
    }

    pub fn called_code(&self) -> Option<String> {
        let code = first_of(
            &self.params,
            &["processDefinitionCode", "workflowDefinitionCode", "processDefinitionId"],
        );
        (self.kind == TaskType::SubWorkflow).then(|| code.text())
    }

    /// Returns the items of a condition or a dependency, from all of its groups.
    pub fn items(&self) -> impl Iterator<Item = &Value> {
        self.params["dependence"]["dependTaskList"]
            .items()
            .iter()
            .flat_map(|group| group["dependItemList"].items())
    }
}

/// Adds to each called workflow the parameters that it takes from its callers. In DolphinScheduler a sub-workflow
/// sees its caller's parameters and outputs without declaring them, but a workflow file must declare them.
pub fn inherit_globals(all: &mut [Definition]) {
    for _ in 0..all.len() {
        let mut handed = Vec::new();
        for (caller, call) in
            all.iter().flat_map(|caller| caller.tasks.iter().map(move |task| (caller, task)))
        {
            let Some(index) = call.called_code().and_then(|code| all.iter().position(|it| it.code == code))
            else {
                continue;
            };
            let uses = |name: &str| {
                all[index].tasks.iter().any(|task| {
                    task.kind == TaskType::SubWorkflow
                        || task.params.to_string().contains(&format!("{{{name}}}"))
                })
            };
            let wanted = call
                .inputs()
                .chain(&caller.globals)
                .chain(caller.tasks.iter().flat_map(Task::outputs))
                .filter(|given| uses(&given.prop));
            handed.extend(wanted.map(|given| (index, Property { value: None, ..given.clone() })));
        }
        let mut has_changed = false;
        for (index, given) in handed {
            if all[index].globals.iter().all(|own| own.prop != given.prop) {
                all[index].globals.push(given);
                has_changed = true;
            }
        }
        if !has_changed {
            return;
        }
    }
}
