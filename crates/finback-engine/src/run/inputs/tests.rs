use super::*;
use crate::{Due, Now, Plan, RunRecord, RunSpec, StoredTasks, TaskRecord, Verdict};
use finback_core::time::Tick;
use finback_core::{Blob, BlobId, RunId, Trigger};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use std::sync::Arc;

/// A run in which every task but the last has succeeded, with its artifacts and with `items` items if it has any.
fn run_before_last_task(source: &str, items: usize) -> (Run, TaskId) {
    let workflow = Arc::new(finback_workflow::parse(source, "test", &[]).unwrap());
    let id = "000000000000";
    let attempt = json!({"ticket": id, "worker": id, "worker_name": "w", "incarnation": id, "lease": 1, "state": "succeeded"});
    let succeeded = TaskRecord {
        resolution: Some(crate::Resolution { verdict: Verdict::Succeeded, by: crate::ResolvedBy::Attempt }),
        attempts: vec![serde_json::from_value(attempt).unwrap()],
        artifacts: Some(Box::new(Blob { id: BlobId([0; 32]), bytes: 1 })),
        ..TaskRecord::default()
    };
    let mut indices: Vec<_> = workflow.indices().collect();
    let last = indices.pop().unwrap();
    let mut stored = StoredTasks::default();
    for task in indices {
        let flow = workflow.task(task).flow();
        if flow.fan.is_some() {
            let values = (0..items).map(|item| serde_json::from_str(&item.to_string()).unwrap()).collect();
            stored.others.push((
                task.into(),
                TaskRecord { opened: true, items: Some(values), ..TaskRecord::default() },
            ));
            stored.others.extend((0..items).map(|place| (TaskId::of_item(task, place), succeeded.clone())));
        } else if flow.artifacts.is_empty() {
            stored.plain_successes.push(task.into());
        } else {
            stored.others.push((task.into(), succeeded.clone()));
        }
    }
    let now = Now { tick: Tick::default(), wall: Timestamp::UNIX_EPOCH };
    let spec = RunSpec::new(workflow, Default::default(), Due::new(now.wall, &TimeZone::UTC));
    let record = RunRecord::new(RunId::from_bits(1), &spec, Trigger::Workflow, now.wall);
    let run = Run::restore(Arc::new(Plan::new(spec)), record, stored, now);
    run.effort.take();
    (run, last.into())
}

/// Each input's name, with those of the inputs directly above it.
fn order(inputs: &[Input]) -> Vec<String> {
    let describe = |(position, input): (u32, &Input)| {
        let above = input.directly_above(position);
        let names: Vec<_> = above.ranges().flatten().map(|above| &*inputs[above as usize].name).collect();
        format!("{} < {}", input.name, names.join(" "))
    };
    (0..).zip(inputs).map(describe).collect()
}

#[test]
fn order_is_kept_through_tasks_that_are_plain_or_not_chosen() {
    let source = "tasks:
  a: {run: x, artifacts: [f]}
  b: {run: x, artifacts: [f]}
  plain: {run: x, needs: [a, b]}
  c: {run: x, needs: plain, artifacts: [f]}
  d: {run: x, needs: c, artifacts: [f]}
  e: {run: x, needs: b, artifacts: [f]}
  last: {run: x, needs: [d, e]";
    let (run, last) = run_before_last_task(&format!("{source}}}"), 0);
    let mut all = order(&run.inputs(last).unwrap());
    all.sort();
    assert_eq!(all, ["a < ", "b < ", "c < b a", "d < c", "e < b"]);

    let (run, last) = run_before_last_task(&format!("{source}, artifacts_from: [d, e, a]}}"), 0);
    let mut chosen = order(&run.inputs(last).unwrap());
    chosen.sort();
    assert_eq!(chosen, ["a < ", "d < a", "e < "]);
}

const ITEMS_ABOVE_ITEMS: &str = "tasks:
  first: {run: x, foreach: [a], artifacts: ['{{ item }}']}
  second: {run: x, needs: first, foreach: [a], artifacts: ['{{ item }}']}
  last: {run: x, needs: second}";

#[test]
fn items_above_items_cost_one_range_each_and_are_charged() {
    let (run, last) = run_before_last_task(ITEMS_ABOVE_ITEMS, 1000);
    let inputs = run.inputs(last).unwrap();
    assert!(inputs[1000..].iter().all(|input| input.above == Some(Positions::from_iter(Some(0..1000)))));
    assert!(run.effort.get() > size_of_val(&inputs[..]));
}

#[test]
fn too_many_inputs_are_refused_with_the_way_out() {
    let (run, last) = run_before_last_task(ITEMS_ABOVE_ITEMS, MAX_INPUTS / 2 + 1);
    assert!(
        run.inputs(last).unwrap_err().contains("more than 50000 tasks; choose some with `artifacts_from`")
    );
    assert!(run.effort.get() > MAX_INPUTS);
}

#[test]
fn a_list_that_builds_on_a_recent_one_is_what_a_new_one_would_be() {
    let mut saved_effort = 0;
    for seed in 0..200 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut source = "tasks:\n  t0: {run: x, artifacts: [f]}\n".to_owned();
        for task in 1..25_u32 {
            let mut needs = vec![format!("t{}", dice.u32(task.saturating_sub(3)..task))];
            needs.extend((0..dice.u8(..2)).map(|_| format!("t{}", dice.u32(..task))));
            let keys =
                ["", ", artifacts: [f]", ", artifacts: [f]", ", foreach: [a], artifacts: ['{{ item }}']"];
            let keys = dice.choice(keys).unwrap();
            let chosen = if task > 1 && dice.u8(..8) == 0 { ", artifacts_from: []" } else { "" };
            source += &format!("  t{task}: {{run: x, needs: [{}]{keys}{chosen}}}\n", needs.join(", "));
        }
        let (run, _) = run_before_last_task(&source, 2);
        let (fresh, _) = run_before_last_task(&source, 2);
        for task in run.plan.spec.workflow.indices() {
            fresh.derived.listings.0.take();
            assert_eq!(run.inputs(task.into()), fresh.inputs(task.into()), "seed {seed}, {task:?}");
        }
        saved_effort += fresh.effort.get() - run.effort.get().min(fresh.effort.get());
    }
    assert!(saved_effort > 0);
}
