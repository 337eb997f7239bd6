//! How long no task starts when the leader goes.

use crate::figures::*;
use crate::harness::*;
use std::cell::RefCell;

pub fn gaps() {
    let masters = RefCell::new(Masters::start(&[]));
    let _worker = masters.borrow().worker("w", &["--slots", "1"]);
    masters
        .borrow()
        .submit("tasks: {t: {foreach: range(20000), run: 'date +%s.%N >> $T/starts; sleep 0.03'}}");
    let gap = |signal: Option<Signal>| {
        let mut masters = masters.borrow_mut();
        let leader = masters.leader();
        let begun = masters.lines("starts").len();
        masters.await_lines("starts", begun + 10 + fastrand::usize(..100));
        match signal {
            Some(signal) => masters.process(leader).signal(signal),
            None => masters.links[leader].set(Flow::Stalled),
        }
        masters.await_leader(1 - leader);
        masters.await_lines("starts", masters.lines("starts").len() + 30);
        masters.processes[leader] = None;
        masters.links[leader].set(Flow::Open);
        masters.start_one(leader);
        let starts: Vec<f64> =
            masters.lines("starts")[begun..].iter().map(|line| line.parse().unwrap()).collect();
        starts.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
    };
    let gaps = interleave(
        5,
        [
            &|| gap(Some(Signal::SIGTERM)),
            &|| gap(Some(Signal::SIGKILL)),
            &|| gap(Some(Signal::SIGSTOP)),
            &|| gap(None),
        ],
    );
    for (gap, fate) in gaps.iter().zip(["stopped", "killed", "frozen", "cut off from PostgreSQL"]) {
        gap.print(fate, "s");
    }
}
