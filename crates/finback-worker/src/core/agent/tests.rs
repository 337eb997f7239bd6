use super::*;
use finback_core::{TaskKey, Ticket};
use finback_wire::{Declaration, Work};

const NOW: Tick = Tick(Duration::ZERO);

fn id(ticket: u64) -> AttemptId {
    AttemptId { run: RunId::from_bits(1), ticket: Ticket::from_bits(ticket) }
}

fn registered() -> Agent {
    let mut agent = Agent::new(Profile {
        name: "w".into(),
        cpus: 1,
        memory_bytes: 1,
        slots: 4,
        labels: Default::default(),
        gpus: 0,
        users: Vec::new(),
        protocol: finback_wire::PROTOCOL,
    });
    let incarnation = Incarnation::from_bits(1);
    agent.on_keeper(
        ToAgent::Attached(Attached {
            incarnation,
            buried: vec![],
            renewed_at: NOW,
            held: vec![],
            protocol: finback_wire::PROTOCOL,
        }),
        NOW,
    );
    agent.connected(NOW);
    agent.on_master(ToWorker::Registered(Timing::default()), NOW);
    actions(&mut agent);
    agent
}

fn dispatch(agent: &mut Agent, ticket: u64, workspace: Workspace) {
    let assignment = Assignment { workspace, ..Assignment::new(id(ticket), Work::Script("true".into())) };
    agent.on_master(ToWorker::Dispatch(Box::new(assignment)), NOW);
}

fn declared(pattern: &str) -> Workspace {
    Workspace::Declared(Box::new(Declaration {
        task: TaskKey::of("t"),
        patterns: vec![pattern.into()],
        superseded: vec![],
        dir: None,
    }))
}

fn succeed(agent: &mut Agent, ticket: u64, artifacts: &[&str]) {
    let report = Report::new(id(ticket), Outcome::Finished(Exit::Code(0)), Duration::ZERO);
    let artifacts = artifacts.iter().map(|&pattern| pattern.to_owned()).collect();
    agent.on_keeper(ToAgent::Ended(Box::new(Ended { report, at: NOW, artifacts })), NOW);
}

/// What it does about files, in short.
fn actions(agent: &mut Agent) -> Vec<String> {
    let alone = |is_alone| if is_alone { " alone" } else { "" };
    let describe = |action| match action {
        AgentAction::Stage(it) => Some(format!("stage {}{}", it.id.ticket.bits(), alone(it.is_alone))),
        AgentAction::Collect(it) => Some(format!("collect {} {:?}", it.id.ticket.bits(), it.patterns)),
        AgentAction::Abandon(id) => Some(format!("abandon {}", id.ticket.bits())),
        AgentAction::Release(id) => Some(format!("release {}", id.ticket.bits())),
        AgentAction::ToKeeper(ToKeeper::Start { assignment, .. }) => Some(format!(
            "start {} in {}",
            assignment.id.ticket.bits(),
            assignment.dir.as_deref().unwrap_or(".")
        )),
        AgentAction::ToMaster(ToMaster::Report(it)) => {
            Some(format!("report {} {:?}", it.id.ticket.bits(), it.fault))
        }
        _ => None,
    };
    std::iter::from_fn(|| agent.next_action()).filter_map(describe).collect()
}

#[test]
fn an_attempt_that_must_replace_a_file_waits_for_running_tasks_and_is_not_overtaken() {
    let mut agent = registered();
    dispatch(&mut agent, 1, Workspace::Shared);
    dispatch(&mut agent, 2, declared("out"));
    agent.staged(id(2), Ok(Staged::MustBeAlone));
    dispatch(&mut agent, 3, Workspace::Shared);
    assert_eq!(actions(&mut agent), ["start 1 in .", "stage 2"]);

    succeed(&mut agent, 1, &[]);
    assert_eq!(actions(&mut agent), ["report 1 None", "stage 2 alone"]);
    agent.staged(id(2), Ok(Staged::Ready(None)));
    succeed(&mut agent, 2, &["out"]);
    assert_eq!(actions(&mut agent), ["start 2 in .", "start 3 in .", r#"collect 2 ["out"]"#]);
}

#[test]
fn attempts_whose_artifacts_overlap_take_turns_and_others_go_past() {
    let mut agent = registered();
    for (ticket, pattern) in [(1, "out"), (2, "out/eu"), (3, "other")] {
        dispatch(&mut agent, ticket, declared(pattern));
    }
    agent.staged(id(1), Ok(Staged::Ready(None)));
    agent.staged(id(3), Ok(Staged::Ready(None)));
    succeed(&mut agent, 1, &["out"]);
    agent.collected(id(1), Collected::default(), NOW);
    assert_eq!(
        actions(&mut agent),
        ["stage 1 alone", "start 1 in .", "stage 3", "start 3 in .", r#"collect 1 ["out"]"#, "report 1 None"]
    );
    agent.on_master(ToWorker::ReportAck(id(1)), NOW);
    assert_eq!(actions(&mut agent), ["release 1", "stage 2"]);
}

#[test]
fn a_folder_is_released_only_once_the_report_is_stored() {
    let mut agent = registered();
    dispatch(&mut agent, 1, Workspace::Own);
    dispatch(&mut agent, 2, Workspace::Own);
    agent.staged(id(1), Ok(Staged::Ready(Some("/own".into()))));
    succeed(&mut agent, 1, &["out"]);
    agent.collected(id(1), Collected::default(), NOW);
    assert_eq!(
        actions(&mut agent),
        ["stage 1 alone", "stage 2 alone", "start 1 in /own/", r#"collect 1 ["out"]"#, "report 1 None"]
    );

    agent.disconnected();
    agent.connected(NOW);
    agent.on_master(ToWorker::Registered(Timing::default()), NOW);
    assert_eq!(actions(&mut agent), ["abandon 2", "release 2", r#"collect 1 ["out"]"#]);
    agent.collected(id(1), Collected::default(), NOW);
    agent.on_master(ToWorker::ReportAck(id(1)), NOW);
    assert_eq!(actions(&mut agent), ["report 1 None", "release 1"]);
}

#[test]
fn a_cancel_turns_artifacts_that_are_on_their_way_into_leftovers() {
    let mut agent = registered();
    dispatch(&mut agent, 1, Workspace::Own);
    agent.staged(id(1), Ok(Staged::Ready(Some("/own".into()))));
    succeed(&mut agent, 1, &["out"]);
    actions(&mut agent);
    agent.on_master(ToWorker::Kill(id(1)), NOW);
    agent.collected(id(1), Collected::default(), NOW);
    assert_eq!(
        actions(&mut agent),
        [
            "abandon 1",
            "collect 1 []",
            r#"report 1 Some("it was cancelled before its artifacts were stored")"#
        ]
    );
}
