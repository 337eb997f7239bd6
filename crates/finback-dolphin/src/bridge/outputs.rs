//! A task's outputs: how they are declared to a worker, and what its answer proves.
//!
//! A Java worker may collect outputs before it has read all that a script printed. If it has found none, it echoes the
//! values that were declared. So the wrapper prints one more output after the script, whose arrival shows that nothing
//! is missing, and an output is declared with a value that no task sets.

use crate::messages::{Direction, Property};
use finback_workflow::Variables;

const END_NAME: &str = "finback_end_of_outputs";
const END_VALUE: &str = "reached";
const UNSET: &str = "finback: not set";
/// These plug-ins take their outputs from what the wrapper prints.
const SCRIPT_PLUGINS: [&str; 5] = ["SHELL", "PYTHON", "DVC", "MLFLOW", "SEATUNNEL"];
/// This plug-in passes a declared value on to its database, and always sets its outputs.
const PROCEDURE_PLUGIN: &str = "PROCEDURE";

pub struct Outputs {
    /// Each output's name, with the value that its task declares for it.
    declared: Variables,
    expects_end: bool,
}

pub struct Collected {
    pub values: Variables,
    /// When this is false, some values may be missing or out of date.
    pub is_complete: bool,
}

impl Outputs {
    /// Adds the outputs in `names` to the task's `locals`, and all else that the worker must be told.
    pub fn declare(plugin: &str, names: &[String], locals: &mut Vec<Property>) -> Self {
        for name in names {
            if !locals.iter().any(|local| local.is_output() && local.prop == *name) {
                locals.push(Property::text(name, Direction::Out, ""));
            }
        }
        let mut declared = Variables::new();
        for output in locals.iter_mut().filter(|local| local.is_output()) {
            declared.insert(output.prop.clone(), output.value().to_owned());
            if plugin != PROCEDURE_PLUGIN {
                output.value = Some(UNSET.into());
            }
        }
        let expects_end = !declared.is_empty() && SCRIPT_PLUGINS.contains(&plugin);
        if expects_end {
            locals.push(Property::text(END_NAME, Direction::Out, UNSET));
        }
        Self { declared, expects_end }
    }

    /// Returns the line that the wrapper must print after the script, if any.
    pub fn last_line(&self) -> Option<String> {
        self.expects_end.then(|| format!("#{{setValue({END_NAME}={END_VALUE})}}"))
    }

    /// Reads a result's `varPool`.
    pub fn collect(&self, pool: &[Property]) -> Collected {
        let mut values = Variables::new();
        for output in pool {
            if self.declared.contains_key(&output.prop) && output.value() != UNSET {
                values.insert(output.prop.clone(), output.value().to_owned());
            }
        }
        let has_end = pool.iter().any(|output| output.prop == END_NAME && output.value() == END_VALUE);
        let is_complete = has_end || !self.expects_end;
        // As in DolphinScheduler, a task that sets nothing gives the values that it declares.
        if values.is_empty() && is_complete {
            values = self.declared.clone();
            values.retain(|_, value| !value.is_empty());
        }
        Collected { values, is_complete }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Collects the outputs of a task that declares `a` without a value and `b` with one, from the given answer.
    fn collect(plugin: &str, answer: impl Fn(&[Property]) -> Vec<Property>) -> (String, bool) {
        let mut locals = vec![Property::text("b", Direction::Out, "declared")];
        let outputs = Outputs::declare(plugin, &["a".into(), "b".into()], &mut locals);
        let Collected { values, is_complete } = outputs.collect(&answer(&locals));
        let values: Vec<_> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        (values.join(" "), is_complete)
    }

    fn set(values: &[(&str, &str)]) -> Vec<Property> {
        values.iter().map(|(name, value)| Property::text(name, Direction::Out, value)).collect()
    }

    #[test]
    fn an_output_that_was_lost_differs_from_one_that_was_never_set() {
        let end = (END_NAME, END_VALUE);
        assert_eq!(collect("SHELL", |_| set(&[("a", "1"), ("b", ""), end])), ("a=1 b=".into(), true));
        assert_eq!(collect("SHELL", |_| set(&[("a", "1"), end])), ("a=1".into(), true));
        assert_eq!(collect("SHELL", |_| set(&[end])), ("b=declared".into(), true));
        assert_eq!(collect("PYTHON", |_| set(&[("a", "1")])), ("a=1".into(), false));
        assert_eq!(collect("SHELL", <[Property]>::to_vec), (String::new(), false));
    }

    #[test]
    fn a_query_without_rows_sets_nothing() {
        assert_eq!(collect("SQL", <[Property]>::to_vec), ("b=declared".into(), true));
        assert_eq!(collect("SQL", |_| set(&[("a", "")])), ("a=".into(), true));
    }
}
