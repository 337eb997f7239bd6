//! Converts a task that stays with a DolphinScheduler worker into a `dolphin` task.

use super::TaskDraft;
use crate::import::lenient::LenientJson;
use crate::import::yaml::{Entries, Node};
use serde_json::{Value as Json, json};

const DATA_SOURCE_KEYS: [&str; 3] = ["datasource", "dataSource", "dataTarget"];
const SQOOP_KEYS: [(&str, &str); 2] =
    [("sourceParams", "srcDatasource"), ("targetParams", "targetDatasource")];
/// These plug-ins get every parameter, whether their text names it or not.
const TAKE_ALL_PARAMETERS: [&str; 2] = ["K8S", "DATAX"];
/// DolphinScheduler's master carried these tasks out itself, so no worker knows them.
const RUN_BY_MASTER: [&str; 2] = ["BLOCKING", "DYNAMIC"];

const PLUGINS_IN_3_1: &str = "CHUNJUN DATAX DATA_QUALITY DINKY DVC EMR FLINK FLINK_STREAM HIVECLI HTTP JUPYTER K8S MLFLOW MR OPENMLDB PIGEON \
                      PROCEDURE PYTHON PYTORCH SAGEMAKER SEATUNNEL SHELL SPARK SQL SQOOP ZEPPELIN";

pub fn convert(draft: &mut TaskDraft) {
    let kind = draft.task.settings["taskType"].text().trim().to_uppercase();
    let mut dolphin = Entries::default();
    if RUN_BY_MASTER.contains(&&kind[..]) {
        return draft.unfinished(format!("a {kind} task has no counterpart; `approval` or `foreach` may do"));
    }
    if !PLUGINS_IN_3_1.split(' ').any(|known| known == kind) {
        draft.notes.push(format!(
            "DolphinScheduler 3.1 has no task type {}, so its worker needs a plug-in of your own",
            finback_workflow::quoted(&kind)
        ));
    }
    let resources = draft.take_resources();
    let mut params = std::mem::take(&mut draft.unconverted);
    let named = |name: &String| json!({"resourceName": name});
    if !resources.is_empty() {
        params.insert("resourceList".into(), resources.iter().map(named).collect());
    }
    if let Some((jar, name)) =
        params.get_mut("mainJar").and_then(|jar| draft.resource(jar).map(|name| (jar, name)))
    {
        *jar = named(&name);
    }
    // Only typed parameters and outputs with a value stay under `localParams`. The others need no more than their
    // names.
    let special = draft.task.locals.iter().filter(|it| {
        it.data_type.as_deref() != Some("VARCHAR") || (it.is_output() && !it.value().is_empty())
    });
    let local_params = Json::from_iter(special.map(|it| json!(it)));
    if !local_params.is_blank() {
        params.insert("localParams".into(), local_params);
    }

    let of_sqoop =
        SQOOP_KEYS.iter().filter_map(|(outer, key)| Some(params.get(*outer)?.unpacked()[key].clone()));
    let ids = DATA_SOURCE_KEYS
        .iter()
        .filter_map(|key| params.get(*key).cloned())
        .chain(of_sqoop)
        .filter(|id| id.count() > 0)
        .map(|id| id.text());
    let sources: std::collections::BTreeMap<_, _> =
        ids.map(|id| (id.clone(), draft.secret_of(&id))).collect();
    for secret in sources.values() {
        draft.note(format!("run `finback secret set {secret}` with the data source's `connection_params` from the table t_ds_datasource"));
    }
    let params = Json::Object(params);
    let values = values(draft, &params.to_string(), TAKE_ALL_PARAMETERS.contains(&&kind[..]));
    dolphin.set("type", &kind);
    dolphin.set("params", Node::json(&params));
    dolphin.set_unless_empty("values", Node::Map(values));
    dolphin.set_unless_empty("outputs", Node::list(draft.task.outputs().map(|output| &output.prop)));
    dolphin.set_unless_empty(
        "datasources",
        Node::map(sources.iter().map(|(id, secret)| (id, format!("{{{{ secrets.{secret} }}}}")))),
    );
    dolphin.set_unless_empty("tenant", draft.scope.graph.definition.tenant().unwrap_or_default());
    draft.entries.set("dolphin", Node::Map(dolphin));
}

/// Collects the task's `values`: its own parameters, and those that `text` names directly or through others.
fn values(draft: &TaskDraft, text: &str, takes_all: bool) -> Entries {
    let graph = draft.scope.graph;
    let mut values = Entries::default();
    let outputs = graph.tasks.iter().flat_map(|task| task.outputs());
    let declared = draft.task.inputs().chain(&graph.definition.globals).chain(outputs).map(|it| &it.prop[..]);
    let known: Vec<_> = declared.chain(["system.biz.date", "system.biz.curdate"]).collect();
    // A name that is built from another parameter could be any name.
    let is_nested = |text: &str| {
        text.split("${").skip(1).any(|rest| !rest.contains('}') && !rest.starts_with("setValue("))
    };
    let mut texts = vec![text.to_owned()];
    while let Some(text) = texts.pop() {
        for &name in &known {
            let is_own = draft.task.inputs().any(|it| it.prop == name);
            let is_wanted = is_own
                || text.contains(&format!("{{{name}}}"))
                || ((takes_all || is_nested(&text)) && !name.starts_with("system."));
            if !is_wanted || values.get(name).is_some() {
                continue;
            }
            let value = draft.scope.value(name).unwrap_or_else(|_| {
                let (value, text) = draft.scope.unexpanded(name)?;
                texts.push(text);
                Some(value)
            });
            if let Some(value) = value {
                values.set(name, value.template());
            }
        }
    }
    values
}
