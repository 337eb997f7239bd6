//! Converts the SDK's tasks, including the parameters of those types that Finback has too.

use super::{Keys, plugins};
use crate::import::lenient::LenientJson;
use anyhow::ensure;
use serde_json::{Value, json};

/// The SDK's names for periods, where they are not simply the export's names in capitals.
const PERIODS: [(&str, &str); 8] = [
    ("LAST_ONE_HOUR", "last1Hour"),
    ("LAST_TWO_HOURS", "last2Hours"),
    ("LAST_THREE_HOURS", "last3Hours"),
    ("LAST_TWENTY_FOUR_HOURS", "last24Hours"),
    ("LAST_ONE_DAYS", "last1Days"),
    ("LAST_TWO_DAYS", "last2Days"),
    ("LAST_THREE_DAYS", "last3Days"),
    ("LAST_SEVEN_DAYS", "last7Days"),
];
const SETTINGS: [&str; 14] = [
    "description",
    "flag",
    "task_priority",
    "worker_group",
    "environment_name",
    "task_group_id",
    "task_group_priority",
    "delay_time",
    "fail_retry_times",
    "fail_retry_interval",
    "timeout_notify_strategy",
    "timeout",
    "cpu_quota",
    "memory_max",
];

pub fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| {
        name + &word
            .chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .collect::<String>()
    })
}

fn is_true(value: &Value) -> bool {
    ["true", "yes", "on", "1"].contains(&&value.text().to_lowercase()[..])
}

/// Turns a mapping of values into a list of parameters. A value may name its type, as in `INTEGER(1)`.
pub fn properties(values: &Value, direction: &str) -> Vec<Value> {
    const TYPES: [&str; 11] = [
        "VARCHAR",
        "LONG",
        "INTEGER",
        "FLOAT",
        "DOUBLE",
        "DATE",
        "TIME",
        "TIMESTAMP",
        "BOOLEAN",
        "LIST",
        "FILE",
    ];
    let property = |(name, value): (&String, &Value)| {
        let text = value.text();
        let named = text
            .strip_suffix(')')
            .and_then(|call| call.split_once('('))
            .filter(|(kind, _)| TYPES.contains(kind));
        let (kind, text) = named.unwrap_or(match &text[..] {
            text if value.is_boolean() => ("BOOLEAN", text),
            text if value.is_i64() => ("INTEGER", text),
            text if value.is_f64() => ("FLOAT", text),
            text => ("VARCHAR", text),
        });
        json!({"prop": name, "direct": direction, "type": kind, "value": text})
    };
    values.as_object().into_iter().flatten().map(property).collect()
}

/// Converts one task, and adds its edges to `edges`, each as the names of the earlier and the later task.
pub fn read(task: &Value, edges: &mut Vec<(String, String)>) -> anyhow::Result<Value> {
    let mut keys = Keys::of(task);
    let name = keys.take("name").text();
    let class = keys.take("task_type").text().trim().to_lowercase();
    ensure!(!name.is_empty() && !class.is_empty(), "a task needs a `name` and a `task_type`");
    edges.extend(keys.take("deps").texts().into_iter().map(|before| (before, name.clone())));
    let mut task: Value = SETTINGS.iter().map(|key| (camel_case(key), keys.take(key))).collect();
    task["timeoutFlag"] = "OPEN".into();
    task["isCache"] = if is_true(&keys.take("is_cache")) { "YES" } else { "NO" }.into();
    let locals = [
        keys.take("local_params").items().to_vec(),
        properties(&keys.take("input_params"), "IN"),
        properties(&keys.take("output_params"), "OUT"),
    ];
    let resources =
        Value::from_iter(keys.take("resource_list").texts().iter().map(|name| json!({"resourceName": name})));

    let (kind, mut params) = match &class[..] {
        "shell" => ("SHELL".into(), json!({"rawScript": keys.take("command")})),
        "python" => ("PYTHON".into(), json!({"rawScript": python(keys.take("definition").text())})),
        "subworkflow" | "subprocess" => {
            let older = keys.take("process_definition_name");
            ("SUB_WORKFLOW".into(), json!({"workflowDefinitionCode": keys.take_or("workflow_name", older)}))
        }
        "http" => ("HTTP".into(), http(&mut keys)),
        "condition" => ("CONDITIONS".into(), condition(&name, &mut keys, edges)),
        "switch" => ("SWITCH".into(), switch(&name, &mut keys, edges)),
        "dependent" => ("DEPENDENT".into(), json!({"dependence": groups(&mut keys, dependency)})),
        _ => plugins::read(&class, &mut keys, &mut task),
    };
    for (key, value) in keys.0 {
        params[camel_case(&key)] = value;
    }
    params["localParams"] = locals.concat().into();
    params["resourceList"] = resources;
    task["code"] = name.clone().into();
    task["name"] = name.into();
    task["taskType"] = kind.into();
    task["taskParams"] = params;
    Ok(task)
}

/// If the text starts with a function, this adds a call of it, as the SDK does.
fn python(definition: String) -> String {
    match definition.strip_prefix("def ").and_then(|rest| rest.split_once('(')) {
        Some((function, _)) => format!("{}\n\n\n{function}()\n", definition.trim_end()),
        None => definition,
    }
}

fn http(keys: &mut Keys) -> Value {
    let params = match keys.take("http_params") {
        Value::Object(values) => values
            .iter()
            .map(|(name, value)| json!({"prop": name, "httpParametersType": "PARAMETER", "value": value}))
            .collect(),
        list => list,
    };
    json!({"httpParams": params, "httpMethod": "GET", "connectTimeout": 60000, "socketTimeout": 60000})
}

fn groups(keys: &mut Keys, item: impl Fn(&Value) -> Value) -> Value {
    let group = |it: &Value| json!({"relation": it["op"].text().to_uppercase(), "dependItemList": Value::from_iter(it["groups"].items().iter().map(&item))});
    json!({"relation": keys.take("op").text().to_uppercase(), "dependTaskList": Value::from_iter(keys.take("groups").items().iter().map(group))})
}

fn condition(name: &str, keys: &mut Keys, edges: &mut Vec<(String, String)>) -> Value {
    let asked = keys
        .0
        .get("groups")
        .into_iter()
        .flat_map(LenientJson::items)
        .flat_map(|group| group["groups"].items());
    edges.extend(asked.map(|item| (item["task"].text(), name.into())));
    let dependence = groups(
        keys,
        |it| json!({"depTaskCode": it["task"], "status": if is_true(&it["flag"]) { "SUCCESS" } else { "FAILURE" }}),
    );
    let [success, failure] = ["success_task", "failed_task"].map(|key| keys.take(key).texts());
    edges.extend(success.iter().chain(&failure).map(|after| (name.into(), after.clone())));
    json!({"dependence": dependence, "conditionResult": {"successNode": success, "failedNode": failure}})
}

fn switch(name: &str, keys: &mut Keys, edges: &mut Vec<(String, String)>) -> Value {
    let cases = keys.take("condition");
    edges.extend(cases.items().iter().map(|case| (name.into(), case["task"].text())));
    let (otherwise, tested): (Vec<_>, Vec<_>) =
        cases.items().iter().partition(|case| case["condition"].is_null());
    let tested = Value::from_iter(
        tested.iter().map(|case| json!({"condition": case["condition"], "nextNode": case["task"]})),
    );
    json!({"switchResult": {"dependTaskList": tested, "nextNode": otherwise.last().map(|case| &case["task"])}})
}

fn dependency(item: &Value) -> Value {
    let given = item["dependent_date"].as_str().unwrap_or("today").trim();
    let listed = PERIODS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(given))
        .map(|(_, period)| period.to_string());
    let is_constant = given.contains('_') || given == given.to_uppercase();
    let period =
        listed.unwrap_or_else(|| if is_constant { camel_case(&given.to_lowercase()) } else { given.into() });
    json!({"definitionCode": item["workflow_name"], "depTaskCode": item["dependent_task_name"], "dateValue": period})
}
