//! Turns a `dolphin` task's keys into a dispatch, as a Java master would make it.

use super::outputs::Outputs;
use super::{Allocation, environment};
use crate::messages::*;
use crate::placeholders::{SCHEDULED_TIME, SCHEDULED_TIME_FORMAT, substitute};
use anyhow::{Context as _, ensure};
use finback_core::RunId;
use finback_workflow::Variables;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

/// The keys under which plug-ins name a data source, and its type.
const DATA_SOURCE_KEYS: [(&str, &str); 3] =
    [("datasource", "type"), ("dataSource", "dsType"), ("dataTarget", "dtType")];
/// DolphinScheduler's command type for a run that a schedule started.
const SCHEDULED: i32 = 6;
/// Some builds of Jackson refuse a number of 19 digits, and a worker drops a dispatch that it cannot read.
const CODE_LIMIT: u64 = 10_u64.pow(18);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TaskFields {
    #[serde(rename = "type")]
    plugin: String,
    params: Value,
    values: Variables,
    outputs: Vec<String>,
    tenant: Option<String>,
    environment: Option<String>,
    datasources: Variables,
}

pub struct Attempt {
    pub run: RunId,
    pub task: String,
    /// The scheduled time, on the clock of the schedule's zone.
    pub scheduled_at: DateTime,
    pub timeout: Option<Duration>,
}

impl TaskFields {
    /// Returns the data sources' passwords, for masking in the log. The worker logs all that it is sent, in forms
    /// that the keeper's mask does not know.
    pub fn passwords(&self) -> Vec<String> {
        let password = |json: &String| Some(json.parse::<Value>().ok()?["password"].as_str()?.to_owned());
        self.datasources.values().filter_map(password).filter(|password| !password.is_empty()).collect()
    }

    pub(super) fn dispatch(
        &self,
        allocation: &Allocation,
        attempt: &Attempt,
        now: jiff::Timestamp,
    ) -> anyhow::Result<(Dispatch, Outputs)> {
        let mut params = self.params.as_object().context("`params` must be a mapping")?.clone();
        let mut locals: Vec<Property> = match params.remove("localParams") {
            Some(list @ Value::Array(_)) => serde_json::from_value(list)
                .context("`localParams` must be a list of {prop, direct, type, value}")?,
            _ => Vec::new(),
        };
        let plugin = self.plugin.to_uppercase();
        let outputs = Outputs::declare(&plugin, &self.outputs, &mut locals);

        let scheduled = attempt.scheduled_at.strftime(SCHEDULED_TIME_FORMAT).to_string();
        let scheduled =
            (SCHEDULED_TIME.to_owned(), Property::text(SCHEDULED_TIME, Direction::In, &scheduled));
        let mut prepared: BTreeMap<_, _> =
            locals.iter().filter(|it| !it.is_output()).map(|it| (it.prop.clone(), it.clone())).collect();
        self.expand(&mut prepared, attempt)?;
        for (name, value) in &self.values {
            // A value that is also under `localParams` keeps its type, by which SQL binds it.
            prepared.entry(name.clone()).or_insert_with(|| Property::text(name, Direction::In, "")).value =
                Some(value.clone());
        }
        prepared.insert(scheduled.0.clone(), scheduled.1.clone());
        params.insert("localParams".into(), serde_json::to_value(locals)?);
        params.entry("resourceList").or_insert(json!([]));
        let sources = self.data_sources(&mut params)?;
        let resources = resources(&mut params)?;

        let tenant = self.tenant.clone().unwrap_or_else(|| allocation.tenant.clone());
        let context = Context {
            task_instance_id: allocation.id,
            process_instance_id: (attempt.run.bits() % i32::MAX as u64) as i32,
            task_name: Some(attempt.task.clone()),
            task_type: plugin,
            process_define_code: (attempt.run.bits() % CODE_LIMIT) as i64,
            process_define_version: 1,
            worker_group: Some("default".into()),
            queue: params.get("queue").and_then(Value::as_str).map(str::to_owned),
            // A worker reads this time in its own zone and waits if it lies ahead, so it is set a day back.
            first_submit_time: Some(Date(
                TimeZone::UTC.to_datetime(now - jiff::SignedDuration::from_hours(24)),
            )),
            schedule_time: Some(Date(attempt.scheduled_at)),
            cmd_type_if_complement: SCHEDULED,
            task_params: Some(Value::Object(params).to_string()),
            prepare_params_map: Some(prepared),
            params_map: Some([scheduled].into()),
            environment_config: Some(environment::config(
                self.environment.as_deref(),
                allocation.env_file.as_deref(),
                outputs.last_line().as_deref(),
            )),
            // Finback's own timeout ends in a kill, but only the worker's timeout stops SQL.
            task_timeout: attempt
                .timeout
                .and_then(|it| i32::try_from(it.as_secs() + 1).ok())
                .unwrap_or(Context::NO_TIMEOUT),
            task_timeout_strategy: attempt.timeout.map(|_| "FAILED".into()),
            cpu_quota: Some(-1),
            memory_max: Some(-1),
            resources: Some(resources.into_iter().map(|name| (name, Some(tenant.clone()))).collect()),
            resource_parameters_helper: json!({"resourceMap": {"DATASOURCE": sources}}),
            k8s_task_execution_context: json!({"configYaml": null}),
            current_execution_status: Some(Status::SubmittedSuccess),
            tenant_code: Some(tenant),
            ..Context::default()
        };
        let envelope = Envelope::new(&allocation.master, None, now);
        Ok((Dispatch { envelope, task_execution_context: Box::new(context) }, outputs))
    }

    /// Expands the local values that start with `$`. That is a master's job, since only a master knows the business
    /// dates.
    fn expand(&self, locals: &mut BTreeMap<String, Property>, attempt: &Attempt) -> anyhow::Result<()> {
        let time = TimeZone::UTC.to_zoned_datetime(attempt.scheduled_at)?;
        let scheduled = attempt.scheduled_at.strftime(SCHEDULED_TIME_FORMAT).to_string();
        let dates = [
            ("system.biz.date", "$[last_day(yyyyMMdd)]"),
            ("system.biz.curdate", "$[yyyyMMdd]"),
            (SCHEDULED_TIME, &scheduled),
        ];
        let known = self.values.iter().map(|(name, value)| (&name[..], &value[..])).chain(dates);
        let known = known.map(|(name, value)| (name.to_owned(), Property::text(name, Direction::In, value)));
        let context = Context { prepare_params_map: Some(known.collect()), ..Context::default() };
        for local in locals
            .values_mut()
            .filter(|it| it.value().starts_with('$') && !self.values.contains_key(&it.prop))
        {
            local.value = Some(substitute(local.value(), &context, &time).map_err(anyhow::Error::msg)?);
        }
        Ok(())
    }

    /// Describes the data sources for the worker. Where `params` leaves out a source's type, it is taken from the
    /// JDBC URL.
    fn data_sources(&self, params: &mut Map<String, Value>) -> anyhow::Result<Map<String, Value>> {
        let mut sources = Map::new();
        for (id, connection) in &self.datasources {
            ensure!(
                id.parse::<i32>().is_ok(),
                "the keys of `datasources` are the numbers that `params` names"
            );
            let parsed = connection.parse::<Value>().unwrap_or_default();
            let scheme = parsed["jdbcUrl"].as_str().and_then(|url| url.split(':').nth(1));
            let scheme = scheme.with_context(|| format!("the data source {id} must be JSON with a `jdbcUrl`, as in DolphinScheduler's table t_ds_datasource"))?;
            let mut kind = Value::from(scheme.replace("hive2", "hive").to_uppercase());
            for (id_key, type_key) in DATA_SOURCE_KEYS {
                if params.get(id_key).is_some_and(|named| named.to_string().trim_matches('"') == id) {
                    kind = params.entry(type_key).or_insert(kind).clone();
                }
            }
            sources.insert(
                id.clone(),
                json!({"resourceType": "DATASOURCE", "type": kind, "connectionParams": connection}),
            );
        }
        Ok(sources)
    }
}

/// Returns the files that the worker is to fetch, and names each in `params` as a master does after it has looked up
/// its id.
fn resources(params: &mut Map<String, Value>) -> anyhow::Result<Vec<String>> {
    let listed = params.iter_mut().flat_map(|(key, value)| match (&key[..], value) {
        ("resourceList", Value::Array(items)) => &mut items[..],
        ("mainJar", jar @ Value::Object(_)) => std::slice::from_mut(jar),
        _ => &mut [],
    });
    let complete = |resource: &mut Value| {
        let name = resource["resourceName"].as_str().context(
            "each resource file needs its `resourceName`, since only DolphinScheduler knows the ids",
        )?;
        let name = name.trim_start_matches('/').to_owned();
        *resource = json!({"resourceName": format!("/{name}"), "res": name});
        Ok(format!("/{name}"))
    };
    listed.map(complete).collect()
}
