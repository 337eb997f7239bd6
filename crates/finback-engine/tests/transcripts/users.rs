//! The inputs that are users' commands.

use crate::input::{Input, name};
use crate::master::Master;
use finback_api::{Backfill, ProjectLimits, RetryQuery, RunAs, Start, TaskOverride};
use finback_core::{Blob, BlobId, Digest, SecretString, TaskAction, Trigger};
use finback_engine::{
    Command, CommandError, Due, NewEvent, NewRun, Plan, ProjectEdit, RequestId, Retention, RunAction,
    RunCaching, RunSpec, VersionRecord, backfill,
};
use finback_workflow::expression::{Escape, Json};
use finback_workflow::kind::{Field, Kind, Shape};
use finback_workflow::{Name, Workflow, parse_duration};
use jiff::tz::TimeZone;
use std::sync::Arc;

/// The pairs of an input that are not parameters or outputs.
const OPTIONS: &[&str] =
    &["at", "key", "by", "note", "from", "to", "parallel", "dir", "name", "from-task", "in"];

/// A kind that polls, as the real one of this name does.
const WAIT_FOR_FILE: Kind = Kind {
    name: "wait_for_file",
    doc: "",
    fields: &[Field::required("path", Shape::Text(Escape::None), "")],
    polls: true,
    is_bridged: false,
};

impl Master {
    pub fn as_user(&mut self, input: &Input) -> bool {
        let first = input.words.first().cloned().unwrap_or_default();
        let named = name(&first);
        let command = match input.verb.as_str() {
            "project" => Command::Project(first.parse().unwrap(), project_edit(input)),
            "submit" => self.submission(input),
            "apply" | "backfill" => match self.prepare(&named, input) {
                Ok(command) => command,
                Err(error) => {
                    self.tell_reply(Err(error));
                    return true;
                }
            },
            "start" => {
                let request = Start {
                    params: input.pairs_except(OPTIONS),
                    at: input.get("at"),
                    key: input.get("key"),
                    no_downstream: input.has("no-downstream"),
                    no_cache: input.has("no-cache"),
                    by: None,
                };
                Command::Start { workflow: named, request, zone: TimeZone::UTC }
            }
            "cancel" => {
                self.steer(&first, RunAction::Cancel { force: input.has("force"), by: input.get("by") })
            }
            "dismiss" => Command::Dismiss(self.run_id(&first)),
            "release" => self.steer(&first, RunAction::Release),
            "retry" => {
                let query = RetryQuery {
                    force: input.has("force"),
                    latest: input.has("latest"),
                    from: input.get("from"),
                    no_downstream: input.has("no-downstream"),
                };
                self.steer(&first, RunAction::Retry(query))
            }
            "approve" => self.override_task(input, TaskAction::Approve),
            "reject" => self.override_task(input, TaskAction::Reject),
            "mark" => self.override_task(input, TaskAction::MarkSucceeded),
            "pause" | "resume" => Command::SetPaused { workflow: named, paused: input.verb == "pause" },
            "maintenance" => Command::SetMaintenance { is_on: first == "on", note: None, by: None },
            "deliver" => self.delivery(&named, input),
            "replay" => self.replay(&first),
            "delete" => Command::DeleteWorkflow(named),
            "expire" => {
                Command::Expire(Retention { keep_for: parse_duration(&first).unwrap(), keep_latest: 0 })
            }
            "pool" => Command::SetPool {
                name: named,
                size: input.words[1].parse().unwrap(),
                may_replace: !input.has("new"),
            },
            "delete-pool" => Command::DeletePool(named),
            "secret" => Command::SetSecret {
                name: named,
                value: SecretString(input.words[1].clone()),
                version: Digest::of(&self.request_count.to_be_bytes()),
                sealed: None,
                may_replace: !input.has("new"),
            },
            "delete-secret" => Command::DeleteSecret(named),
            "alerts" => {
                Command::SetAlerts(input.project(), finback_workflow::parse_alerts(&input.file).unwrap())
            }
            "test-alerts" => Command::TestAlerts {
                project: input.project(),
                workflow: input.words.first().cloned(),
                route: input.number("route").map(|it| it as usize),
            },
            "drain" | "undrain" | "forget" | "revoke" => {
                Command::Worker { worker: first, action: input.verb.parse().unwrap() }
            }
            _ => return false,
        };
        for _ in 0..if input.has("twice") { 2 } else { 1 } {
            self.request_count += 1;
            self.engine.execute(RequestId(self.request_count), command.clone(), self.now);
        }
        true
    }

    fn submission(&self, input: &Input) -> Command {
        let workflow = parse(&name(&input.get("name").unwrap_or("job".into())), input);
        let params = workflow.bind(&input.pairs_except(OPTIONS)).unwrap();
        let due = match input.get("at") {
            Some(at) => Due::parse(&at, &TimeZone::UTC).unwrap(),
            None => Due::new(self.now.whole_second(), &TimeZone::UTC),
        };
        let spec = RunSpec {
            dir: input.get("dir"),
            cache: RunCaching {
                is_off: input.has("no-cache"),
                is_for_today: input.get("at").is_none(),
                above: None,
            },
            files: files_of(&workflow),
            ..RunSpec::new(workflow.clone(), params, due)
        };
        submit(spec, workflow, Trigger::Submit, input)
    }

    /// The commands that the master may refuse before they reach the engine.
    fn prepare(&mut self, name: &Name, input: &Input) -> Result<Command, CommandError> {
        if input.verb == "apply" { self.definition(name, input) } else { self.backfill(name, input) }
    }

    fn backfill(&self, name: &Name, input: &Input) -> Result<Command, CommandError> {
        let state = self.engine.workflow(name)?;
        let request = Backfill {
            from: input.get("from"),
            to: input.get("to"),
            missing: input.has("missing"),
            from_task: input.get("from-task"),
            no_downstream: input.has("no-downstream"),
            no_cache: input.has("no-cache"),
            parallel: input.number("parallel"),
            params: input.pairs_except(OPTIONS),
            key: None,
            by: None,
        };
        let planned = backfill::plan(&state, &request, &TimeZone::UTC, &self.store, self.now)?;
        let spec = planned.spec.map_err(CommandError::Invalid)?;
        Ok(submit(spec, state.definition().workflow.clone(), Trigger::Backfill, input))
    }

    /// The sender has the secret `HOOK`, and the input's pairs are the body.
    fn delivery(&self, name: &Name, input: &Input) -> Command {
        let payload = serde_json::json!({"body": input.pairs_except(OPTIONS)});
        let payload = Json::parse(&payload.to_string()).unwrap();
        let workflow = &self.engine.definition(name).unwrap().workflow;
        let event = NewEvent::delivery(workflow, input.get("key"), vec!["HOOK".into()], payload, self.now);
        Command::Offer(Box::new(event))
    }

    fn replay(&self, event: &str) -> Command {
        let (record, payload) = self.store.events[event[1..].parse::<usize>().unwrap() - 1].clone();
        let workflow = &self.engine.definition(&record.workflow).unwrap().workflow;
        Command::Offer(Box::new(NewEvent::replay(workflow, record, Json::clone(&payload), None, self.now)))
    }

    fn definition(&mut self, name: &Name, input: &Input) -> Result<Command, CommandError> {
        let workflow = parse(name, input);
        let mut inventory = self.engine.inventory(&name.project);
        inventory.add(workflow.clone());
        let mut network = self.engine.network();
        network.add(workflow.clone());
        network.check(&name.project).map_err(CommandError::Invalid)?;
        for warning in inventory.warnings(&workflow, self.now.wall) {
            self.say(format_args!("warning: {warning}"));
        }
        let version = VersionRecord {
            number: self.store.definitions.get(name).map_or(1, |(definition, _)| definition.version + 1),
            applied_at: self.now.wall,
            by: None,
            source: input.file.clone(),
            timezone: None,
            files: files_of(&workflow),
            commit: None,
        };
        Ok(Command::define(version, workflow))
    }

    fn steer(&self, run: &str, action: RunAction) -> Command {
        Command::Steer { run: self.run_id(run), action }
    }

    fn override_task(&self, input: &Input, action: TaskAction) -> Command {
        let (run, task) = input.words[0].split_once('.').unwrap();
        let outputs = input.pairs_except(OPTIONS);
        let order =
            TaskOverride { task: task.into(), action, note: input.get("note"), outputs, by: input.get("by") };
        self.steer(run, RunAction::Override(order))
    }
}

/// The words after the project's name say what to change, and `-` removes.
fn project_edit(input: &Input) -> ProjectEdit {
    let word = |index: usize| input.words[index].clone();
    let limits = |run_as, max_tasks| ProjectEdit::Limits(ProjectLimits { run_as, max_tasks });
    match input.words[1].as_str() {
        "add" => ProjectEdit::Add { force: input.has("force") },
        "delete" => ProjectEdit::Delete,
        "cap" => limits(None, word(2).parse().ok()),
        "as" => limits(Some(RunAs::Users { users: input.words[2..].into() }), None),
        "containers" => limits(Some(RunAs::Containers {}), None),
        "triggers" => ProjectEdit::Triggers { are_on: input.has("on") },
        "variable" => ProjectEdit::Variable(word(2), Some(word(3)).filter(|value| value != "-")),
        verb @ ("share" | "unshare") => ProjectEdit::Share {
            workflow: word(2),
            with: word(3).parse().unwrap(),
            is_shared: verb == "share",
        },
        other => panic!("unknown edit: {other}"),
    }
}

fn parse(name: &Name, input: &Input) -> Arc<Workflow> {
    Arc::new(finback_workflow::parse_in(&name.project, &input.file, &name.local, &[WAIT_FOR_FILE]).unwrap())
}

fn files_of(workflow: &Workflow) -> Option<Blob> {
    (!workflow.files.is_empty()).then_some(Blob { id: BlobId([0; 32]), bytes: workflow.files.len() as u64 })
}

fn submit(spec: RunSpec, needs_of: Arc<Workflow>, trigger: Trigger, input: &Input) -> Command {
    let plan = Arc::new(Plan::new(spec));
    Command::Submit(Box::new(NewRun {
        id: None,
        plan,
        needs_of,
        trigger,
        key: input.get("key"),
        by: input.get("by"),
    }))
}
