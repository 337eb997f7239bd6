//! Puts a 1.x export into the form of a 3.x one. A 1.x task has no code, so its name serves as one.

use super::lenient::{LenientJson, first_of};
use anyhow::ensure;
use serde_json::{Value, json};

pub fn upgrade(export: &Value) -> anyhow::Result<Value> {
    let body = export["processDefinitionJson"].unpacked();
    let name = &export["processDefinitionName"];
    ensure!(body["tasks"].is_array(), "its `processDefinitionJson` has no tasks; export the workflow again");
    let tasks = body["tasks"].items();
    let relations = tasks.iter().flat_map(|task| {
        task["preTasks"]
            .unpacked()
            .texts()
            .into_iter()
            .map(|before| json!({"preTaskCode": before, "postTaskCode": task["name"]}))
    });
    let schedule = json!({
        "crontab": export["scheduleCrontab"],
        "startTime": export["scheduleStartTime"],
        "endTime": export["scheduleEndTime"],
        "failureStrategy": export["scheduleFailureStrategy"],
        "warningType": export["scheduleWarningType"],
        "processInstancePriority": export["processInstancePriority"],
        "workerGroup": export["scheduleWorkerGroupName"],
    });
    Ok(json!({
        "processDefinition": {
            "name": name,
            "code": first_of(export, &["processDefinitionId", "processDefinitionName"]),
            "description": export["processDefinitionDescription"],
            "globalParams": body["globalParams"],
            "timeout": body["timeout"],
            "tenantId": body["tenantId"],
        },
        "taskDefinitionList": Value::from_iter(tasks.iter().map(task)),
        "processTaskRelationList": Value::from_iter(relations),
        "schedule": schedule,
    }))
}

fn task(old: &Value) -> Value {
    let mut params = Some(old["params"].unpacked()).filter(Value::is_object).unwrap_or(json!({}));
    let dependence = old["dependence"].unpacked();
    let timeout = old["timeout"].unpacked();
    let item = |it: &Value| json!({"depTaskCode": it["depTasks"], "definitionCode": it["definitionId"], "status": it["status"], "dateValue": it["dateValue"]});
    let group = |it: &Value| json!({"relation": it["relation"], "dependItemList": Value::from_iter(it["dependItemList"].items().iter().map(item))});
    params["dependence"] = json!({"relation": dependence["relation"], "dependTaskList": Value::from_iter(dependence["dependTaskList"].items().iter().map(group))});
    params["conditionResult"] = old["conditionResult"].unpacked();
    json!({
        "code": old["name"],
        "name": old["name"],
        "description": old["description"],
        "taskType": old["type"],
        "taskParams": params,
        "flag": if old["runFlag"] == "FORBIDDEN" { "NO" } else { "YES" },
        "taskPriority": old["taskInstancePriority"],
        "workerGroup": old["workerGroup"],
        "failRetryTimes": old["maxRetryTimes"],
        "failRetryInterval": old["retryInterval"],
        "timeoutFlag": if timeout["enable"] == true { "OPEN" } else { "CLOSE" },
        "timeoutNotifyStrategy": timeout["strategy"],
        "timeout": timeout["interval"],
    })
}
