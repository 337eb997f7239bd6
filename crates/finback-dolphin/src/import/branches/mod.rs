//! Conditions, switches and tasks that are switched off, as `when` and `if`.
//!
//! DolphinScheduler skips a branch that was not chosen, and any task of which all that it needs were skipped.

mod script;

use super::definition::{Kind, Task};
use super::flow::Flow;
use super::loose::Loose;
use super::values::{Scope, Untranslatable};
use super::yaml::{Entries, Node};
use serde_json::Value as Json;

pub struct Branches<'a> {
    flow: &'a Flow<'a>,
    /// For each task: what must hold for it to run, beside that not all it needs were skipped.
    guards: Vec<Vec<String>>,
    may_be_skipped: Vec<bool>,
}

/// Brackets go around a part that has the other operator in it.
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

/// Of a switch: its test, which the last lacks, and where it leads.
type Case = (Option<String>, Vec<usize>);

/// When the last of these is the one.
fn chosen(cases: &[Case]) -> String {
    let test = |(place, (test, _)): (usize, &Case)| {
        test.clone().map(|test| if place + 1 < cases.len() { format!("not ({test})") } else { test })
    };
    joined(cases.iter().enumerate().filter_map(test), "and")
}

fn operator(group: &Json) -> &'static str {
    if group["relation"] == "OR" { "or" } else { "and" }
}

impl<'a> Branches<'a> {
    pub fn new(flow: &'a Flow<'a>) -> Self {
        let count = flow.tasks.len();
        let mut branches = Self { flow, guards: vec![Vec::new(); count], may_be_skipped: vec![false; count] };
        for &place in &flow.order {
            let needs = &flow.tasks[place].needs;
            let guards: Vec<_> = needs.iter().filter_map(|&need| branches.guard(need, place)).collect();
            branches.may_be_skipped[place] = !guards.is_empty() || branches.all_may_be_skipped(needs);
            branches.guards[place] = guards;
        }
        branches
    }

    /// A failure that only conditions follow does not fail the run.
    pub fn allows_failure(&self, place: usize) -> bool {
        let mut followers =
            self.flow.definition.tasks.iter().filter(|task| task.needs.contains(&place)).peekable();
        followers.peek().is_some() && followers.all(|task| is_gate(task, Kind::Conditions))
    }

    pub fn write(&self, place: usize, entries: &mut Entries) {
        let task = &self.flow.tasks[place];
        let is_off = |&need: &usize| !self.flow.tasks[need].is_on;
        let mut is_join = task
            .needs
            .iter()
            .any(|need| is_off(need) || (task.needs.len() > 1 && self.may_be_skipped[*need]));
        let mut after_failure = Vec::new();
        if is_gate(task, Kind::Conditions)
            && !self.flow.definition.tasks[place].needs.iter().all(|&need| self.allows_failure(need))
        {
            entries.set("when", "always");
            // If one of these was skipped, something further up failed, and the condition is never reached.
            let must_run = task.needs.iter().filter(|&need| {
                !is_off(need) && !self.may_be_skipped[*need] && !self.flow.tasks[*need].needs.is_empty()
            });
            after_failure
                .extend(must_run.map(|&need| format!("{}.state != 'skipped'", self.flow.task(need))));
            is_join = true;
        } else if is_join {
            entries.set("when", "no_failure");
        }
        let tests: Vec<_> = self
            .any_ran(place)
            .filter(|_| is_join)
            .into_iter()
            .chain(after_failure)
            .chain(self.guards[place].clone())
            .collect();
        if !task.is_on {
            entries.set("if", false).remark = Some("it was switched off");
        } else if !tests.is_empty() {
            entries.set("if", joined(tests, "and"));
        }
    }

    /// What needs attention in a condition or a switch.
    pub fn review(&self, place: usize) -> Result<Vec<String>, Untranslatable> {
        let gate = &self.flow.tasks[place];
        let (targets, has_default) = match gate.kind {
            Kind::Switch => {
                let cases = self.cases(place)?;
                let has_default = cases.last().is_some_and(|(_, targets)| !targets.is_empty());
                (cases.into_iter().flat_map(|(_, targets)| targets).collect(), has_default)
            }
            _ => (
                ["successNode", "failedNode"]
                    .map(|key| self.places(&gate.params["conditionResult"][key]))
                    .concat(),
                true,
            ),
        };
        let strays = self
            .flow
            .tasks
            .iter()
            .enumerate()
            .filter(|(other, task)| task.needs.contains(&place) && !targets.contains(other));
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

    /// `None` if that always holds. A task that is switched off passes on what came before it.
    fn any_ran(&self, place: usize) -> Option<String> {
        let needs = &self.flow.tasks[place].needs;
        let ran = |&need: &usize| {
            if self.flow.tasks[need].is_on {
                format!("{}.state != 'skipped'", self.flow.task(need))
            } else {
                joined(self.any_ran(need).into_iter().chain(self.guards[need].clone()), "and")
            }
        };
        self.all_may_be_skipped(needs).then(|| joined(needs.iter().map(ran), "or"))
    }

    /// What `need` asks of the task that follows it.
    fn guard(&self, need: usize, place: usize) -> Option<String> {
        let gate = &self.flow.tasks[need];
        let name = self.flow.task(need);
        let test = if is_gate(gate, Kind::Conditions) {
            let leads_here = |key| self.places(&gate.params["conditionResult"][key]).contains(&place);
            match (leads_here("successNode"), leads_here("failedNode")) {
                (true, false) if self.is_long(need) => format!("{name}.outputs.branch == 1"),
                (false, true) if self.is_long(need) => format!("{name}.outputs.branch == 2"),
                (true, false) => self.condition(gate),
                (false, true) => format!("not ({})", self.condition(gate)),
                _ => return None,
            }
        } else if is_gate(gate, Kind::Switch) {
            let cases = self
                .cases(need)
                .ok()
                .filter(|cases| cases.iter().any(|(_, targets)| targets.contains(&place)))?;
            // A branch runs also if it lies below the one that was chosen.
            let reaches = |(_, (_, targets)): &(_, &(_, Vec<_>))| {
                targets.iter().any(|&it| it == place || self.flow.is_above(it, place))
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
        let has_another_way = self.may_be_skipped[need] && self.flow.tasks[place].needs.len() > 1;
        Some(joined(
            has_another_way.then(|| format!("{name}.state == 'skipped'")).into_iter().chain([test]),
            "or",
        ))
    }

    /// Then the tasks below would repeat too much, so it works out their `branch` once.
    fn is_long(&self, place: usize) -> bool {
        let gate = &self.flow.tasks[place];
        if gate.kind == Kind::Switch {
            self.cases(place).is_ok_and(|cases| cases.len() > 3)
        } else {
            gate.items().count() > 6
        }
    }

    /// What a condition or a switch itself does.
    pub fn write_choice(&self, place: usize, entries: &mut Entries) {
        if !self.is_long(place) {
            entries.set("run", Node::Quoted("true".into())).remark =
                Some("the tasks below it choose by their `if`");
            return;
        }
        let gate = &self.flow.tasks[place];
        let mut env = Entries::default();
        let mut variable = |stem: &str, tests: Vec<String>| {
            let name = format!("{stem}_{}", env.0.len() + 1);
            env.set(&name, Vec::from_iter(tests.iter().map(|test| format!("{{{{ {test} }}}}"))).join(" "));
            name
        };
        let tests: Vec<_> = if gate.kind == Kind::Switch {
            let tests = self.cases(place).unwrap_or_default().into_iter().filter_map(|(test, _)| test);
            tests
                .map(|test| format!("${} == true", variable("CASE", vec![format!("({test}) | bool")])))
                .collect()
        } else {
            let whole = &gate.params["dependence"];
            let holds = |it: &Json| {
                if operator(it) == "or" { "== *true*" } else { "!= *false*" }
            };
            let groups = whole["dependTaskList"]
                .items()
                .iter()
                .map(|it| format!("${} {}", variable("GROUP", self.group(gate, it)), holds(it)));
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

    fn group(&self, gate: &Task, group: &Json) -> Vec<String> {
        let gate_place = self.flow.place_of(&gate.code).unwrap_or_default();
        let item = |item: &Json| match self
            .flow
            .place_of(&item["depTaskCode"].text())
            .filter(|&it| self.flow.is_above(it, gate_place))
        {
            Some(asked) => format!(
                "{}.state == '{}'",
                self.flow.task(asked),
                if item["status"] == "FAILURE" { "failed" } else { "succeeded" }
            ),
            None => "false".into(),
        };
        group["dependItemList"].items().iter().map(item).collect()
    }

    fn condition(&self, gate: &Task) -> String {
        let whole = &gate.params["dependence"];
        joined(
            whole["dependTaskList"].items().iter().map(|it| joined(self.group(gate, it), operator(it))),
            operator(whole),
        )
    }

    fn cases(&self, place: usize) -> Result<Vec<Case>, Untranslatable> {
        let whole = &self.flow.tasks[place].params["switchResult"];
        let scope = Scope::new(self.flow, Some(place));
        let mut cases = Vec::<Case>::new();
        for case in whole["dependTaskList"].items().iter().chain([whole]) {
            let test = Some(case["condition"].text()).filter(|text| !text.trim().is_empty());
            if cases.last().is_none_or(|(test, _)| test.is_some()) {
                cases.push((
                    test.map(|text| script::translate(&text, &scope)).transpose()?,
                    self.places(&case["nextNode"]),
                ));
            }
        }
        Ok(cases)
    }

    fn places(&self, codes: &Json) -> Vec<usize> {
        codes.texts().iter().filter_map(|code| self.flow.place_of(code)).collect()
    }
}

fn is_gate(task: &Task, kind: Kind) -> bool {
    task.is_on && task.kind == kind
}
