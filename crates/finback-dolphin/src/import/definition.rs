//! One workflow, as a 3.x export has it.

use super::loose::{Loose, either};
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
    /// Null if it has none. It also says where and as whom the tasks run.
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
    pub kind: Kind,
    pub params: Value,
    pub locals: Vec<Property>,
    /// Places in the list of tasks.
    pub needs: Vec<usize>,
    pub is_on: bool,
    /// All else that the export says of it.
    pub settings: Value,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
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
    either(export, &["processDefinition", "workflowDefinition"])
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
        let places: HashMap<_, _> = tasks.iter().map(|task| task.code.clone()).zip(0..).collect();
        let mut notes = export["notes"].texts();
        for relation in either(export, &["processTaskRelationList", "workflowTaskRelationList"]).items() {
            let [before, after] = ["preTaskCode", "postTaskCode"].map(|key| relation[key].text());
            match (places.get(&before), places.get(&after)) {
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

    /// The schedule's zone, or nothing. To Java, `GMT+8` and `GMT+08:00` are the offset `+08:00`.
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

    /// What a file calls the workflow with this code, and a note if that is a guess.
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
            "SHELL" => Kind::Shell,
            "PYTHON" => Kind::Python,
            "HTTP" => Kind::Http,
            "SQL" => Kind::Sql,
            "CONDITIONS" => Kind::Conditions,
            "SWITCH" => Kind::Switch,
            "DEPENDENT" => Kind::Dependent,
            "SUB_PROCESS" | "SUB_WORKFLOW" => Kind::SubWorkflow,
            _ => Kind::Plugin,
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
            is_on: task["flag"] != "NO",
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
        let code =
            either(&self.params, &["processDefinitionCode", "workflowDefinitionCode", "processDefinitionId"]);
        (self.kind == Kind::SubWorkflow).then(|| code.text())
    }

    /// The items of a condition or a dependency, in their groups.
    pub fn items(&self) -> impl Iterator<Item = &Value> {
        self.params["dependence"]["dependTaskList"]
            .items()
            .iter()
            .flat_map(|group| group["dependItemList"].items())
    }
}

/// A sub-workflow sees its caller's parameters and outputs without declaring them, and a file must declare them.
pub fn hand_down_globals(all: &mut [Definition]) {
    for _ in 0..all.len() {
        let mut handed = Vec::new();
        for (caller, call) in
            all.iter().flat_map(|caller| caller.tasks.iter().map(move |task| (caller, task)))
        {
            let Some(place) = call.called_code().and_then(|code| all.iter().position(|it| it.code == code))
            else {
                continue;
            };
            let uses = |name: &str| {
                all[place].tasks.iter().any(|task| {
                    task.kind == Kind::SubWorkflow || task.params.to_string().contains(&format!("{{{name}}}"))
                })
            };
            let wanted = call
                .inputs()
                .chain(&caller.globals)
                .chain(caller.tasks.iter().flat_map(Task::outputs))
                .filter(|given| uses(&given.prop));
            handed.extend(wanted.map(|given| (place, Property { value: None, ..given.clone() })));
        }
        handed.retain(|(place, given)| {
            let is_new = all[*place].globals.iter().all(|own| own.prop != given.prop);
            if is_new {
                all[*place].globals.push(given.clone());
            }
            is_new
        });
        if handed.is_empty() {
            return;
        }
    }
}
