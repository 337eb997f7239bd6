//! Outputs with the types that a function has returned them in.

use super::Run;
use crate::TaskId;
use finback_workflow::expression::Json;
use std::collections::HashSet;

impl Run {
    pub(super) fn typed_output(&self, id: TaskId, name: &str) -> Option<Json> {
        let record = self.task_record(id)?;
        let text = record.outputs.get(name)?.as_str();
        let is_json = record.output_types.as_ref().is_some_and(|types| types.json.contains(name));
        Some(if is_json { Json::parse(text).unwrap_or_else(|_| text.into()) } else { text.into() })
    }

    /// What the task's function has returned. For any other task, that is the mapping of its outputs, or else null.
    pub(super) fn returned(&self, id: TaskId) -> Json {
        let Some(record) = self.task_record(id) else { return Json::Null };
        match &record.output_types {
            Some(types) if !types.is_mapping => self.typed_output(id, "result").unwrap_or(Json::Null),
            None if record.outputs.is_empty() => Json::Null,
            _ => {
                let order = record.output_types.as_ref().map_or(&[][..], |types| &types.order);
                let ordered: HashSet<_> = order.iter().collect();
                let names = order.iter().chain(record.outputs.keys().filter(|name| !ordered.contains(name)));
                Json::object(names.filter_map(|name| Some((name.clone(), self.typed_output(id, name)?))))
            }
        }
    }
}
