//! Tasks that stay with a DolphinScheduler worker.

use super::Draft;
use crate::import::loose::Loose;
use crate::import::yaml::{Entries, Node};
use serde_json::{Value as Json, json};

const DATA_SOURCE_KEYS: [&str; 3] = ["datasource", "dataSource", "dataTarget"];
const SQOOP_KEYS: [(&str, &str); 2] =
    [("sourceParams", "srcDatasource"), ("targetParams", "targetDatasource")];
/// These get every parameter, whether their text names it or not.
const TAKE_ALL_PARAMETERS: [&str; 2] = ["K8S", "DATAX"];
/// A master carried these out, so no worker knows them.
const MASTERS_OWN: [&str; 2] = ["BLOCKING", "DYNAMIC"];

const IN_3_1: &str = "CHUNJUN DATAX DATA_QUALITY DINKY DVC EMR FLINK FLINK_STREAM HIVECLI HTTP JUPYTER K8S MLFLOW MR OPENMLDB PIGEON \
                      PROCEDURE PYTHON PYTORCH SAGEMAKER SEATUNNEL SHELL SPARK SQL SQOOP ZEPPELIN";

pub fn convert(draft: &mut Draft) {
    let kind = draft.task.settings["taskType"].text().trim().to_uppercase();
    let mut dolphin = Entries::default();
    if MASTERS_OWN.contains(&&kind[..]) {
        return draft.unfinished(format!("a {kind} task has no counterpart; `approval` or `foreach` may do"));
    }
    if !IN_3_1.split(' ').any(|known| known == kind) {
        draft.notes.push(format!(
            "DolphinScheduler 3.1 has no task type {}, so its worker needs a plug-in of your own",
            finback_workflow::quoted(&kind)
        ));
    }
    let resources = draft.take_resources();
    let mut params = std::mem::take(&mut draft.left);
    let named = |name: &String| json!({"resourceName": name});
    if !resources.is_empty() {
        params.insert("resourceList".into(), resources.iter().map(named).collect());
    }
    if let Some((jar, name)) =
        params.get_mut("mainJar").and_then(|jar| draft.resource(jar).map(|name| (jar, name)))
    {
        *jar = named(&name);
    }
    // The others need no more than their names.
    let special = draft.task.locals.iter().filter(|it| {
        it.data_type.as_deref() != Some("VARCHAR") || (it.is_output() && !it.value().is_empty())
    });
    params.extend(
        Some(Json::from_iter(special.map(|it| json!(it))))
            .filter(|list| !list.is_blank())
            .map(|list| ("localParams".into(), list)),
    );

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
    dolphin.offer("values", Node::Map(values));
    dolphin.offer("outputs", Node::list(draft.task.outputs().map(|output| &output.prop)));
    dolphin.offer(
        "datasources",
        Node::map(sources.iter().map(|(id, secret)| (id, format!("{{{{ secrets.{secret} }}}}")))),
    );
    dolphin.offer("tenant", draft.scope.flow.definition.tenant().unwrap_or_default());
    draft.entries.set("dolphin", Node::Map(dolphin));
}

fn values(draft: &Draft, text: &str, takes_all: bool) -> Entries {
    let flow = draft.scope.flow;
    let mut values = Entries::default();
    let outputs = flow.tasks.iter().flat_map(|task| task.outputs());
    let declared = draft.task.inputs().chain(&flow.definition.globals).chain(outputs).map(|it| &it.prop[..]);
    let known: Vec<_> = declared.chain(["system.biz.date", "system.biz.curdate"]).collect();
    // A name that is made from another could be any.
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
                _ = values.set(name, value.template());
            }
        }
    }
    values
}
