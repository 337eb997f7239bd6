//! The `taskExecutionContext` of a dispatch.

use super::{Date, Property, Status, TaskId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// All that a worker is told of a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Context {
    pub task_instance_id: TaskId,
    pub process_instance_id: i32,
    pub task_name: Option<String>,
    pub task_type: String,
    pub project_code: i64,
    pub process_define_code: i64,
    pub process_define_version: i32,
    pub executor_id: i32,
    pub worker_group: Option<String>,
    pub tenant_code: Option<String>,
    pub queue: Option<String>,

    pub first_submit_time: Option<Date>,
    pub schedule_time: Option<Date>,
    /// How the run was started: 0 by hand, 5 by a backfill, 6 by a schedule.
    pub cmd_type_if_complement: i32,

    /// The plug-in's parameters, as the text of a JSON object.
    pub task_params: Option<String>,
    /// This and `var_pool` are each the text of a JSON list of [`Property`].
    pub global_params: Option<String>,
    pub var_pool: Option<String>,
    /// The only parameters from which a worker fills in `${name}`.
    pub prepare_params_map: Option<BTreeMap<String, Property>>,
    pub params_map: Option<BTreeMap<String, Property>>,
    /// Shell text that runs before the task.
    pub environment_config: Option<String>,

    /// The timeout in seconds, or [`Context::NO_TIMEOUT`].
    pub task_timeout: i32,
    pub task_timeout_strategy: Option<String>,
    /// The delay in minutes, counted from the first submission.
    pub delay_time: i32,
    pub dry_run: i32,
    /// The limits on CPU in percent and on memory in MB, or -1 for none.
    pub cpu_quota: Option<i32>,
    pub memory_max: Option<i32>,

    /// The resource files, each with the tenant that owns it.
    pub resources: Option<BTreeMap<String, Option<String>>>,
    pub resource_parameters_helper: Value,
    pub sql_task_execution_context: Value,
    pub k8s_task_execution_context: Value,
    pub data_quality_task_execution_context: Value,

    // A Java worker fills these in for itself.
    pub host: Option<String>,
    pub start_time: Option<Date>,
    pub end_time: Option<Date>,
    pub log_path: Option<String>,
    pub execute_path: Option<String>,
    pub process_id: u32,
    pub app_ids: Option<String>,
    pub env_file: Option<String>,
    pub task_app_id: Option<String>,
    pub task_log_name: Option<String>,
    pub current_execution_status: Option<Status>,

    // Nobody fills these in.
    pub task_json: Option<String>,
    pub defined_params: Option<BTreeMap<String, String>>,
    pub process_define_id: i32,
    pub project_id: i32,
}

impl Context {
    pub const NO_TIMEOUT: i32 = i32::MAX;
}
