//! Turns conditions, switches and tasks that are switched off into `when` and `if`.
//!
//! DolphinScheduler skips a branch that was not chosen, and any task whose needs were all skipped.

mod script;

use super::definition::{Task, TaskType};
use super::graph::TaskGraph;
use super::lenient::LenientJson;
use super::values::{Scope, Untranslatable};
use super::yaml::{Entries, Node};
use serde_json::Value as Json;

pub struct Branches<'a> {
    graph: &'a TaskGraph<'a>,
    /// For each task, the expressions that must hold for it to run, apart from the rule that not all of its needs
    /// were skipped.
    guards: Vec<Vec<String>>,
    may_be_skipped: Vec<bool>,
}

/// Joins expressions with `and` or `or`. A part that has the other operator in it gets brackets.
fn joined(parts: impl IntoIterator<Item = String>, operator: &str) -> String {
    let parts: Vec<_> = parts.into_iter().collect();
    let other = if operator == "and" { " or " } else { " and " };
    let enclose = |part: &String| {
        if parts.len() > 1 && part.contains(other) { format!("({part})") } else { part.clone() }
    };
    if parts.is_empty() {
        (operator == "and").to_string()
    } else {
        parts.iter().map(enclose).collect::<Vec<_>>().join(&format!(" {operator} "))
    }
}

/// One case of a switch.
struct Case {
    /// The default case, which comes last, has no test.
    test: Option<String>,
    /// The tasks that the case leads to.
    targets: Vec<usize>,
}

/// Returns an expression that holds when the last of these cases is chosen.
fn chosen(cases: &[Case]) -> String {
    let test = |(index, Case { test, .. }): (usize, &Case)| {
        test.clone().map(|test| if index + 1 < cases.len() { format!("not ({test})") } else { test })
    };
    joined(cases.iter().enumerate().filter_map(test), "and")
}

fn operator(group: &Json) -> &'static str {
    if group["relation"] == "OR" { "or" } else { "and" }
}

impl<'a> Branches<'a> {
    pub fn new(graph: &'a TaskGraph<'a>) -> Self {
        let count = graph.tasks.len();
        let mut branches =
            Self { graph, guards: vec![Vec::new(); count], may_be_skipped: vec![false; count] };
        for &index in &graph.order {
            let needs = &graph.tasks[index].needs;
            let guards: Vec<_> = needs.iter().filter_map(|&need| branches.guard(need, index)).collect();
            branches.may_be_skipped[index] = !guards.is_empty() || branches.all_may_be_skipped(needs);
            branches.guards[index] = guards;
        }
        branches
    }

    /// A failure that only conditions follow does not fail the run.
    pub fn allows_failure(&self, index: usize) -> bool {
        let mut followers =
            self.graph.definition.tasks.iter().filter(|task| task.needs.contains(&index)).peekable();
        followers.peek().is_some() && followers.all(|task| is_enabled_as(task, TaskType::Conditions))
    }

    /// Writes the task's `when` and `if`.
    pub fn write(&self, index: usize, entries: &mut Entries) {
        let task = &self.graph.tasks[index];
        let is_off = |&need: &usize| !self.graph.tasks[need].is_enabled;
        let mut is_join = task
            .needs
            .iter()
            .any(|need| is_off(need) || (task.needs.len() > 1 && self.may_be_skipped[*need]));
        let mut after_failure = Vec::new();
        if is_enabled_as(task, TaskType::Conditions)
            && !self.graph.definition.tasks[index].needs.iter().all(|&need| self.allows_failure(need))
        {
            entries.set("when", "always");
            // If one of these was skipped, something further up failed, and the condition is never reached.
            let must_run = task.needs.iter().filter(|&need| {
                !is_off(need) && !self.may_be_skipped[*need] && !self.graph.tasks[*need].needs.is_empty()
            });
            after_failure
                .extend(must_run.map(|&need| format!("{}.state != 'skipped'", self.graph.task(need))));
            is_join = true;
        } else if is_join {
            entries.set("when", "no_failure");
        }
        let mut tests = Vec::new();
        if is_join && let Some(test) = self.any_ran(index) {
            tests.push(test);
        }
        tests.extend(after_failure);
        tests.extend(self.guards[index].iter().cloned());
        if !task.is_enabled {
            entries.set("if", false).line_comment = Some("it was switched off");
        } else if !tests.is_empty() {
            entries.set("if", joined(tests, "and"));
        }
    }

    /// Returns notes on what needs attention in a condition or a switch.
    pub fn review(&self, index: usize) -> Result<Vec<String>, Untranslatable> {
        let decision = &self.graph.tasks[index];
        let (targets, has_default) = match decision.kind {
            TaskType::Switch => {
                let cases = self.cases(index)?;
                let has_default = cases.last().is_some_and(|case| !case.targets.is_empty());
                (cases.into_iter().flat_map(|case| case.targets).collect(), has_default)
            }
            _ => (
                ["successNode", "failedNode"]
                    .map(|key| self.indices(&decision.params["conditionResult"][key]))
                    .concat(),
                true,
            ),
        };
        let strays = self
            .graph
            .tasks
            .iter()
            .enumerate()
            .filter(|(other, task)| task.needs.contains(&index) && !targets.contains(other));
        let mut notes: Vec<_> = strays
            .map(|(_, task)| {
                format!(
                    "{} follows it, is none of its branches, and now always runs",
                    finback_workflow::quoted(&task.name)
                )
            })
            .collect();
        if !has_default {
            notes.push("it has no default branch, and no longer fails when none is chosen".into());
        }
        Ok(notes)
    }

    fn all_may_be_skipped(&self, needs: &[usize]) -> bool {
        !needs.is_empty() && needs.iter().all(|&need| self.may_be_skipped[need])
    }

    /// Returns an expression that holds if any of the task's needs ran, or `None` if that always holds. A need that
    /// is switched off passes on what came before it.
    fn any_ran(&self, index: usize) -> Option<String> {
        let needs = &self.graph.tasks[index].needs;
        let ran = |&need: &usize| {
            if self.graph.tasks[need].is_enabled {
                format!("{}.state != 'skipped'", self.graph.task(need))
            } else {
                joined(self.any_ran(need).into_iter().chain(self.guards[need].clone()), "and")
            }
        };
        self.all_may_be_skipped(needs).then(|| joined(needs.iter().map(ran), "or"))
    }

    /// Returns the test that `need`, if it is a condition or a switch, imposes on the task that follows it.
    fn guard(&self, need: usize, index: usize) -> Option<String> {
        let decision = &self.graph.tasks[need];
        let name = self.graph.task(need);
        let test = if is_enabled_as(decision, TaskType::Conditions) {
            let leads_here = |key| self.indices(&decision.params["conditionResult"][key]).contains(&index);
            match (leads_here("successNode"), leads_here("failedNode")) {
                (true, false) if self.is_long(need) => format!("{name}.outputs.branch == 1"),
                (false, true) if self.is_long(need) => format!("{name}.outputs.branch == 2"),
                (true, false) => self.condition(decision),
                (false, true) => format!("not ({})", self.condition(decision)),
                _ => return None,
            }
        } else if is_enabled_as(decision, TaskType::Switch) {
            let cases = self
                .cases(need)
                .ok()
                .filter(|cases| cases.iter().any(|case| case.targets.contains(&index)))?;
            // A branch runs also if it lies below the one that was chosen.
            let reaches = |(_, case): &(_, &Case)| {
                case.targets.iter().any(|&it| it == index || self.graph.is_above(it, index))
            };
            match &(1..).zip(&cases).filter(reaches).collect::<Vec<_>>()[..] {
                reaching if reaching.len() == cases.len() => return None,
                reaching if !self.is_long(need) => {
                    joined(reaching.iter().map(|(number, _)| chosen(&cases[..*number])), "or")
                }
                [(number, _)] => format!("{name}.outputs.branch == {number}"),
                reaching => format!(
                    "{name}.outputs.branch in {:?}",
                    Vec::from_iter(reaching.iter().map(|(number, _)| number))
                ),
            }
        } else {
            return None;
        };
        let has_another_way = self.may_be_skipped[need] && self.graph.tasks[index].needs.len() > 1;
        if has_another_way {
            return Some(joined([format!("{name}.state == 'skipped'"), test], "or"));
        }
        Some(test)
    }

    /// Whether a condition or a switch is too long to repeat in the tasks below it. It then works out an output
    /// `branch` once.
    fn is_long(&self, index: usize) -> bool {
        let decision = &self.graph.tasks[index];
        if decision.kind == TaskType::Switch {
            self.cases(index).is_ok_and(|cases| cases.len() > 3)
        } else {
            decision.items().count() > 6
        }
    }

    /// Writes the `run` of a condition or a switch itself.
    pub fn write_choice(&self, index: usize, entries: &mut Entries) {
        if !self.is_long(index) {
            entries.set("run", Node::Quoted("true".into())).line_comment =
                Some("the tasks below it choose by their `if`");
            return;
        }
        let decision = &self.graph.tasks[index];
        let mut env = Entries::default();
        let mut variable = |stem: &str, tests: Vec<String>| {
            let name = format!("{stem}_{}", env.0.len() + 1);
            env.set(&name, Vec::from_iter(tests.iter().map(|test| format!("{{{{ {test} }}}}"))).join(" "));
            name
        };
        let tests: Vec<_> = if decision.kind == TaskType::Switch {
            let tests = self.cases(index).unwrap_or_default().into_iter().filter_map(|case| case.test);
            tests
                .map(|test| format!("${} == true", variable("CASE", vec![format!("({test}) | bool")])))
                .collect()
        } else {
            let whole = &decision.params["dependence"];
            let holds = |it: &Json| {
                if operator(it) == "or" { "== *true*" } else { "!= *false*" }
            };
            let groups = whole["dependTaskList"]
                .items()
                .iter()
                .map(|it| format!("${} {}", variable("GROUP", self.group(decision, it)), holds(it)));
            vec![groups.collect::<Vec<_>>().join(if operator(whole) == "or" { " || " } else { " && " })]
        };
        let choices: Vec<_> = (1..)
            .zip(&tests)
            .map(|(number, test)| format!("if [[ {test} ]]; then branch={number}"))
            .collect();
        let script = format!(
            "{}\nelse branch={}; fi\necho \"branch=$branch\" >> \"$FINBACK_OUTPUT\"\n",
            choices.join("\nel"),
            tests.len() + 1
        );
        entries.set("env", Node::Map(env));
        entries.set("run", Node::Code(script));
    }

    fn group(&self, decision: &Task, group: &Json) -> Vec<String> {
        let decision_index = self.graph.index_of(&decision.code).unwrap_or_default();
        let item = |item: &Json| match self
            .graph
            .index_of(&item["depTaskCode"].text())
            .filter(|&it| self.graph.is_above(it, decision_index))
        {
            Some(asked) => format!(
                "{}.state == '{}'",
                self.graph.task(asked),
                if item["status"] == "FAILURE" { "failed" } else { "succeeded" }
            ),
            None => "false".into(),
        };
        group["dependItemList"].items().iter().map(item).collect()
    }

    fn condition(&self, decision: &Task) -> String {
        let whole = &decision.params["dependence"];
        joined(
            whole["dependTaskList"].items().iter().map(|it| joined(self.group(decision, it), operator(it))),
            operator(whole),
        )
    }

    fn cases(&self, index: usize) -> Result<Vec<Case>, Untranslatable> {
        let whole = &self.graph.tasks[index].params["switchResult"];
        let scope = Scope::new(self.graph, Some(index));
        let mut cases = Vec::<Case>::new();
        for case in whole["dependTaskList"].items().iter().chain([whole]) {
            let test = Some(case["condition"].text()).filter(|text| !text.trim().is_empty());
            if cases.last().is_none_or(|case| case.test.is_some()) {
                cases.push(Case {
                    test: test.map(|text| script::translate(&text, &scope)).transpose()?,
                    targets: self.indices(&case["nextNode"]),
                });
            }
        }
        Ok(cases)
    }

    fn indices(&self, codes: &Json) -> Vec<usize> {
        codes.texts().iter().filter_map(|code| self.graph.index_of(code)).collect()
    }
}

fn is_enabled_as(task: &Task, kind: TaskType) -> bool {
    task.is_enabled && task.kind == kind
}
