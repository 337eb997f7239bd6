//! Measuring, and printing what was measured.

use crate::harness::*;
use std::process::{Command, Stdio};

/// One value for each round.
#[derive(Clone, Default)]
pub struct Series(pub Vec<f64>);

impl Series {
    /// Round by round, so that the machine's drift cancels out.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    pub fn print(&self, label: &str, unit: &str) {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let median = sorted[sorted.len() / 2];
        let range = format!("{} to {}", round(sorted[0]), round(sorted[sorted.len() - 1]));
        println!("  {label:<46} {:>9} {unit:<8} ({range}, n={})", round(median), sorted.len());
    }
}

fn round(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
}

pub fn print(label: &str, value: f64, unit: &str) {
    println!("  {label:<46} {:>9} {unit}", round(value));
}

pub fn rounds(usual: usize) -> usize {
    std::env::var("FINBACK_ROUNDS").map_or(usual, |text| text.parse().unwrap())
}

/// Runs every contender in each round, starting with another each time.
pub fn interleave<const N: usize>(usual_rounds: usize, contenders: [&dyn Fn() -> f64; N]) -> [Series; N] {
    let mut series = std::array::from_fn(|_| Series::default());
    for index in (0..rounds(usual_rounds)).flat_map(|round| (0..N).map(move |turn| (round + turn) % N)) {
        series[index].0.push(contenders[index]());
    }
    series
}

/// Seconds until the command has succeeded, and what it printed.
pub fn time(command: &mut Command) -> (f64, String) {
    let began = Instant::now();
    let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    (began.elapsed().as_secs_f64(), String::from_utf8(output.stdout).unwrap().trim().to_owned())
}

/// Seconds from `submit` to the end of `--wait`. The kernel's count of new processes, and every task's record,
/// must show that each task ran.
pub fn time_run(cluster: &Cluster, file: &str, tasks: usize) -> f64 {
    let forks = || <procfs::KernelStats as procfs::CurrentSI>::current().unwrap().processes;
    let before = forks();
    let (seconds, run) = time(&mut cluster.command(&["submit", file, "--wait"]));
    assert!(forks() - before >= tasks as u64);
    let status = cluster.status(&run);
    let ran_once = |task: &&Value| matches!(&task["attempts"].as_array().unwrap()[..], [attempt] if attempt["exit_code"] == 0);
    assert_eq!(status["tasks"].as_array().unwrap().iter().filter(ran_once).count(), tasks);
    seconds
}

/// Seconds that `xargs` takes to start `/bin/true` this often.
pub fn time_xargs(sandbox: &Sandbox, count: usize, at_once: usize) -> f64 {
    sandbox.write("arguments", "x\n".repeat(count));
    time(sandbox.program("xargs").args(["-a", "arguments", "-n1", &format!("-P{at_once}"), "/bin/true"])).0
}

pub fn process(pid: u32) -> procfs::process::Process {
    procfs::process::Process::new(pid as i32).unwrap()
}

/// The process's own, without that of its children.
pub fn cpu_seconds(pid: u32) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}

pub fn metric(cluster: &Cluster, name: &str) -> f64 {
    let metrics = cluster.owner().get("/metrics").body;
    metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

pub fn resident_bytes(pid: u32) -> f64 {
    process(pid).status().unwrap().vmrss.unwrap() as f64 * 1024.0
}
