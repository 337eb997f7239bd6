//! The `taskParams` that the SDK makes for its other classes. A key that is not named here only changes its case.

use super::Keys;
use crate::import::lenient::LenientJson;
use serde_json::{Value, json};

/// For one of the SDK's classes, returns the task type, its default parameters, and the keys that the export names
/// differently.
fn class(name: &str) -> (&str, Value, &'static [(&'static str, &'static str)]) {
    const DVC: &[(&str, &str)] = &[
        ("repository", "dvcRepository"),
        ("store_url", "dvcStoreUrl"),
        ("data_path_in_dvc_repository", "dvcDataLocation"),
        ("data_path_in_worker", "dvcLoadSaveDataPath"),
        ("version", "dvcVersion"),
        ("message", "dvcMessage"),
    ];
    const MLFLOW: &[(&str, &str)] = &[
        ("repository", "mlflowProjectRepository"),
        ("version", "mlflowProjectVersion"),
        ("parameters", "params"),
        ("model_uri", "deployModelKey"),
        ("deploy_mode", "deployType"),
        ("port", "deployPort"),
    ];
    let tracking = "http://127.0.0.1:5000";
    let project = |job: &str, key: &str, value: &str| json!({"mlflowTaskType": "MLflow Projects", "mlflowJobType": job, "mlflowTrackingUri": tracking, key: value});
    match name {
        "sql" => ("SQL", json!({"displayRows": 10}), &[]),
        "datax" => (
            "DATAX",
            json!({"customConfig": 0, "jobSpeedByte": 0, "jobSpeedRecord": 1000, "xms": 1, "xmx": 1}),
            &[],
        ),
        "customdatax" => ("DATAX", json!({"customConfig": 1, "xms": 1, "xmx": 1}), &[]),
        "dvcinit" => ("DVC", json!({"dvcTaskType": "Init DVC"}), DVC),
        "dvcupload" => ("DVC", json!({"dvcTaskType": "Upload"}), DVC),
        "dvcdownload" => ("DVC", json!({"dvcTaskType": "Download"}), DVC),
        "mlflowmodels" => (
            "MLFLOW",
            json!({"mlflowTaskType": "MLflow Models", "mlflowTrackingUri": tracking, "deployType": "DOCKER", "deployPort": 7000}),
            MLFLOW,
        ),
        "mlflowprojectscustom" => {
            ("MLFLOW", project("CustomProject", "mlflowProjectVersion", "master"), MLFLOW)
        }
        "mlflowprojectsautoml" => ("MLFLOW", project("AutoML", "automlTool", "flaml"), MLFLOW),
        "mlflowprojectsbasicalgorithm" => {
            ("MLFLOW", project("BasicAlgorithm", "algorithm", "lightgbm"), MLFLOW)
        }
        "kubernetes" => ("K8S", json!({}), &[]),
        "mr" => ("MR", json!({"programType": "SCALA"}), &[]),
        "openmldb" => ("OPENMLDB", json!({}), &[("zookeeper", "zk"), ("zookeeper_path", "zkPath")]),
        "pytorch" => (
            "PYTORCH",
            json!({"pythonPath": ".", "pythonEnvTool": "conda", "requirements": "requirements.txt", "condaPythonVersion": "3.7"}),
            &[("project_path", "pythonPath")],
        ),
        "spark" => (
            "SPARK",
            json!({"programType": "SCALA", "deployMode": "cluster", "driverCores": 1, "driverMemory": "512M", "numExecutors": 2, "executorMemory": "2G", "executorCores": 2}),
            &[],
        ),
        "flink" => (
            "FLINK",
            json!({"programType": "SCALA", "deployMode": "cluster", "flinkVersion": "<1.10", "jobManagerMemory": "1G", "taskManagerMemory": "2G", "slot": 1, "taskManager": 2, "parallelism": 1}),
            &[],
        ),
        other => (other, json!({}), &[]),
    }
}

/// Returns the task's type and its `taskParams`. The SDK knows a data source only by its name, so each gets a number
/// here, and `task` gets the name for each number.
pub fn read(name: &str, keys: &mut Keys, task: &mut Value) -> (String, Value) {
    let (kind, mut params, renamed) = class(name);
    for (from, to) in renamed {
        if let Some(value) = keys.0.remove(*from) {
            params[to] = value;
        }
    }
    let key_names = if kind == "DATAX" {
        [("dataSource", "dsType"), ("dataTarget", "dtType")]
    } else {
        [("datasource", "type"); 2]
    };
    for ((id, source), (id_key, type_key)) in (1..).zip(["datasource", "datatarget"]).zip(key_names) {
        if let Some(name) = keys.0.remove(&format!("{source}_name")) {
            task["dataSourceNames"][id.to_string()] = name;
            params[id_key] = id.into();
            params[type_key] = keys.take(&format!("{source}_type")).text().to_uppercase().into();
        }
    }
    if let Some(name) = keys.0.remove("main_package") {
        params["mainJar"] = json!({"resourceName": name});
    }
    if let Some(name) = keys.0.get("model_name") {
        params["registerModel"] = (!name.is_blank()).into();
    }
    for key in ["pre_statements", "post_statements"] {
        if let Some(statements) = keys.0.get_mut(key) {
            *statements = statements.texts().into();
        }
    }
    if kind == "SQL" {
        let sql = keys.0.get("sql").map(LenientJson::text).unwrap_or_default().to_lowercase();
        let mut words = sql.lines().next().unwrap_or_default().split(' ');
        let changes = words.any(|word| {
            ["insert", "delete", "drop", "update", "truncate", "alter", "create"].contains(&word)
        });
        params["sqlType"] = keys.take_or("sql_type", u8::from(changes)).text().into();
    }
    (kind.to_uppercase(), params)
}
