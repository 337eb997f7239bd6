//! The inputs that are users' commands.

use crate::input::Input;
use crate::master::Master;
use finback_api::{Backfill, RetryQuery, Start, TaskOverride};
use finback_core::{Blob, BlobId, SecretString, TaskAction, Trigger};
use finback_engine::{
    Command, CommandError, Due, NewRun, Plan, RequestId, Retention, RunAction, RunSpec, VersionRecord,
    backfill,
};
use finback_workflow::expression::Escape;
use finback_workflow::kind::{Field, Kind, Shape};
use finback_workflow::{Workflow, parse_duration};
use jiff::tz::TimeZone;
use std::sync::Arc;

/// The pairs of an input that are not parameters or outputs.
const OPTIONS: &[&str] = &["at", "key", "by", "note", "from", "to", "parallel", "dir", "name"];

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
        let command = match input.verb.as_str() {
            "submit" => self.submission(input),
            "apply" => self.definition(&first, input),
            "backfill" => match self.backfill(&first, input) {
                Ok(command) => command,
                Err(fault) => {
                    self.tell_reply(Err(CommandError::Invalid(fault)));
                    return true;
                }
            },
            "start" => {
                let request = Start {
                    params: input.pairs_except(OPTIONS),
                    at: input.get("at"),
                    key: input.get("key"),
                    by: None,
                };
                Command::Start { workflow: first, request, zone: TimeZone::UTC }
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
                };
                self.steer(&first, RunAction::Retry(query))
            }
            "approve" => self.override_task(input, TaskAction::Approve),
            "reject" => self.override_task(input, TaskAction::Reject),
            "mark" => self.override_task(input, TaskAction::MarkSucceeded),
            "pause" | "resume" => Command::SetPaused { workflow: first, paused: input.verb == "pause" },
            "delete" => Command::DeleteWorkflow(first),
            "expire" => {
                Command::Expire(Retention { keep_for: parse_duration(&first).unwrap(), keep_latest: 0 })
            }
            "pool" => Command::SetPool {
                name: first,
                size: input.words[1].parse().unwrap(),
                may_replace: !input.has("new"),
            },
            "delete-pool" => Command::DeletePool(first),
            "secret" => Command::SetSecret {
                name: first,
                value: SecretString(input.words[1].clone()),
                sealed: None,
                may_replace: !input.has("new"),
            },
            "delete-secret" => Command::DeleteSecret(first),
            "alerts" => Command::SetAlerts(finback_workflow::parse_alerts(&input.file).unwrap()),
            "test-alerts" => Command::TestAlerts {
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
        let workflow = parse(&input.get("name").unwrap_or("job".into()), input);
        let params = workflow.bind(&input.pairs_except(OPTIONS)).unwrap();
        let due = match input.get("at") {
            Some(at) => Due::parse(&at, &TimeZone::UTC).unwrap(),
            None => Due::new(self.now.whole_second(), &TimeZone::UTC),
        };
        let spec = RunSpec {
            dir: input.get("dir"),
            files: files_of(&workflow),
            ..RunSpec::new(workflow.clone(), params, due)
        };
        submit(spec, workflow, Trigger::Submit, input)
    }

    fn backfill(&self, name: &str, input: &Input) -> Result<Command, String> {
        let (definition, _) = &self.store.definitions[name];
        let request = Backfill {
            from: input.get("from").unwrap(),
            to: input.get("to").unwrap(),
            parallel: input.number("parallel"),
            params: input.pairs_except(OPTIONS),
            key: None,
            by: None,
        };
        let spec = backfill::spec(definition, &request, &TimeZone::UTC, self.now.wall)?;
        Ok(submit(spec, definition.workflow.clone(), Trigger::Backfill, input))
    }

    fn definition(&mut self, name: &str, input: &Input) -> Command {
        let workflow = parse(name, input);
        let mut inventory = self.engine.inventory();
        inventory.add(workflow.clone());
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
        };
        Command::Define(vec![(version, workflow)])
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

fn parse(name: &str, input: &Input) -> Arc<Workflow> {
    Arc::new(finback_workflow::parse(&input.file, name, &[WAIT_FOR_FILE]).unwrap())
}

fn files_of(workflow: &Workflow) -> Option<Blob> {
    (!workflow.files.is_empty()).then_some(Blob { id: BlobId([0; 32]), bytes: workflow.files.len() as u64 })
}

fn submit(spec: RunSpec, needs_of: Arc<Workflow>, trigger: Trigger, input: &Input) -> Command {
    let plan = Arc::new(Plan::new(spec));
    Command::Submit(Box::new(NewRun { id: None, plan, needs_of, trigger, key: input.get("key"), by: None }))
}
