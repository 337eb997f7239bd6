//! Follows docs/tutorial.md. Each machine is a home folder, and their workers meet on loopback.

use crate::harness::*;
use std::os::unix::fs::symlink;
use std::process::Command;

const MACHINES: [&str; 2] = ["alpha", "beta"];
/// The tutorial shows this id, which stands for that of the real run.
const SHOWN_RUN: &str = "n6etadtzmm2m";
/// A stand-in for `scp`, which copies from a machine's home folder.
const SCP: &str = r#"scp() { cp "$T/${1%%:*}/${1#*:}" "$2"; }"#;

enum Step<'a> {
    /// A `yaml` block, whose first line is a comment with the file's name.
    File { name: &'a str, text: &'a str },
    /// A line of a `console` block that starts with a machine's prompt, and the lines that follow it.
    Command { machine: &'a str, line: &'a str, output: Vec<&'a str> },
}

fn steps(tutorial: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for block in tutorial.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("yaml", text) => {
                let name = text.lines().next().unwrap().strip_prefix("# ").unwrap();
                steps.push(Step::File { name, text });
            }
            ("console", text) => {
                for line in text.lines() {
                    let prompt = line.split_once("$ ").filter(|(machine, _)| MACHINES.contains(machine));
                    match (prompt, steps.last_mut()) {
                        (Some((machine, line)), _) => {
                            steps.push(Step::Command { machine, line, output: Vec::new() });
                        }
                        (None, Some(Step::Command { output, .. })) => output.push(line),
                        (None, _) => panic!("no command comes before the output {line:?}"),
                    }
                }
            }
            (_, text) => {
                assert!(text.starts_with("cargo install"), "this block would not be tested:\n{text}");
            }
        }
    }
    steps
}

/// Prepares a shell on the machine, with the tutorial's addresses replaced by the cluster's own on loopback.
fn shell(cluster: &Cluster, machine: &str, line: &str) -> Command {
    let host = cluster.host.to_string();
    let line = line.replace("0.0.0.0", &host).replace("192.0.2.1", &host);
    let mut command = cluster.program("sh");
    command.arg("-c").arg(format!("{SCP}; {line}"));
    command.current_dir(cluster.path(machine)).env("HOME", cluster.path(machine)).env_remove("FINBACK_DATA");
    command.env("FINBACK_HTTP", cluster.http_address().to_string());
    command
}

/// Masks dates, times and durations, and evens out the spacing that depends on them.
fn normalize(line: &str) -> String {
    let is_time = |word: &str| {
        let has_unit = word.trim_end_matches(':').ends_with(['s', 'm']);
        word.starts_with(|c: char| c.is_ascii_digit()) && (has_unit || word.contains([':', '-']))
    };
    let words: Vec<_> =
        line.split_whitespace().map(|word| if is_time(word) { "TIME" } else { word }).collect();
    words.join(" ")
}

#[test]
fn the_tutorial_does_what_it_shows() {
    let tutorial = std::fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let cluster = Cluster::prepare_on(None, &[]);
    symlink(env!("CARGO_BIN_EXE_finback"), cluster.path("bin/finback")).unwrap();
    for machine in MACHINES {
        std::fs::create_dir(cluster.path(machine)).unwrap();
    }
    let mut services = Vec::new();
    let mut run = SHOWN_RUN.to_owned();

    for step in steps(&tutorial) {
        match step {
            Step::File { name, text } => cluster.write(&format!("alpha/{name}"), text),
            Step::Command { machine, line, .. }
                if line.starts_with("finback up") || line.starts_with("finback worker") =>
            {
                services.push(cluster.join(machine, &mut shell(&cluster, machine, &format!("exec {line}"))));
            }
            Step::Command { machine, line, output } => {
                let mut command =
                    shell(&cluster, machine, &format!("{} 2>&1", line.replace(SHOWN_RUN, &run)));
                let shows_failure =
                    output.iter().any(|line| line.starts_with("to rerun what did not succeed"));
                let printed = cluster.launch(&mut command).finish().exits(i32::from(shows_failure)).stdout;
                if output.first() == Some(&SHOWN_RUN) {
                    run = printed.lines().next().unwrap().to_owned();
                }
                let printed = printed.replace(&run, SHOWN_RUN);
                // Whether a command sees a task queue or start depends on timing.
                let is_progress =
                    |line: &str| line.starts_with("started   ") || line.starts_with("queued    ");
                let actual: Vec<_> =
                    printed.lines().filter(|line| !is_progress(line)).map(normalize).collect();
                let expected: Vec<_> = output.into_iter().map(normalize).collect();
                assert_eq!(actual, expected, "`{line}` printed:\n{printed}");
            }
        }
    }
    assert_eq!(services.len(), MACHINES.len());
    assert_ne!(run, SHOWN_RUN);
}
