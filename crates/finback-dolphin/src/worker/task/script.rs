//! Runs a SHELL or PYTHON task as a Java worker does.

use super::{Level, Task};
use crate::messages::{Property, Status};
use crate::shell_word;
use crate::worker::ENV_FILE_VARIABLE;
use anyhow::{Context, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout_at};

/// A line that is longer than this is broken up.
const LINE_BYTES: usize = 1 << 20;
/// How long what a script leaves in the background may go on writing.
const LINGER: Duration = Duration::from_secs(2);
/// This many reads after the deadline are enough to empty the largest pipe.
const LAST_READS: usize = 16;
const KILLED: i32 = 137;

#[derive(PartialEq)]
pub enum Language {
    Shell,
    Python,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    raw_script: String,
    local_params: Option<Vec<Property>>,
}

/// Separates a script's output into lines for the log and values of outputs.
#[derive(Default)]
struct OutputParser {
    line: Vec<u8>,
    follows_return: bool,
    /// The value of each declared output, once the script has set it.
    values: BTreeMap<String, Option<String>>,
    has_seen_value: bool,
    has_lost_value: bool,
}

/// Runs the script, adds its outputs to `pool`, and returns its status and the id of its process.
pub(super) async fn run(
    task: &Task,
    language: Language,
    pool: &mut Vec<Property>,
) -> anyhow::Result<(Status, u32)> {
    let Params { raw_script, local_params } = task.params()?;
    ensure!(!raw_script.is_empty(), "its script is empty");
    let wrapper = write_files(task, language, &task.substitute(&raw_script.replace("\r\n", "\n"))?)?;
    let declared: Vec<_> = local_params.into_iter().flatten().filter(Property::is_output).collect();
    let mut parser = OutputParser {
        values: declared.iter().map(|it| (it.prop.clone(), None)).collect(),
        ..OutputParser::default()
    };

    // This process outlives SIGTERM, since the keeper signals the script too, whose last output must still be read.
    let _survive = signal(SignalKind::terminate())?;
    let (reader, writer) = std::io::pipe()?;
    let child = Command::new("bash")
        .args(task.input.is_login.then_some("--login"))
        .arg(wrapper)
        .env_remove("FINBACK_OUTPUT")
        .env_remove("FINBACK_RUN_DIR")
        .env_remove(finback_worker::launcher::TIMEOUT_VARIABLE)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn();
    let child = child.context("cannot start bash")?;
    let process_id = child.id();
    let exit = watch(task, child, pipe::Receiver::from_owned_fd(reader.into())?, &mut parser).await?;

    ensure!(
        !parser.has_lost_value,
        "an output is over the limit of {} MiB; pass it in a file",
        LINE_BYTES >> 20
    );
    for output in declared {
        let value = if parser.has_seen_value {
            parser.values[&output.prop].clone()
        } else {
            Some(output.value().into())
        };
        if value.is_some() {
            pool.retain(|other| other.prop != output.prop);
            pool.push(Property { value, ..output });
        }
    }
    let code = exit.code().unwrap_or_else(|| 128 + exit.signal().unwrap_or_default());
    task.log(
        if code == 0 { Level::Info } else { Level::Error },
        &format!("the script has ended with exit code {code}"),
    );
    let status = match code {
        0 => Status::Success,
        KILLED => Status::Kill,
        _ => Status::Failure,
    };
    Ok((status, process_id))
}

/// Writes the script and a wrapper that sets up its environment, and returns the wrapper's path.
fn write_files(task: &Task, language: Language, script: &str) -> anyhow::Result<String> {
    let context = &task.input.context;
    let dir = std::env::current_dir()?;
    let id = format!("{}_{}", context.process_instance_id, context.task_instance_id);
    let word = |path: &std::path::Path| shell_word(&path.to_string_lossy());
    let write = |name: String, text: &str| {
        let path = dir.join(name);
        let mut options = std::fs::File::options();
        let file = options.write(true).create(true).truncate(true).mode(0o755).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        anyhow::Ok(path)
    };
    let command = match language {
        Language::Shell => word(&write(format!("{id}_node.sh"), script)?),
        Language::Python => {
            let file = write(format!("py_{id}.py"), &format!("#-*- encoding=utf8 -*-\n\n\n{script}"))?;
            format!(
                "${{PYTHON_HOME:?must name the Python program; set it in the environment of the task or the worker}} {}",
                word(&file)
            )
        }
    };
    let own = context.environment_config.as_ref().filter(|text| !text.trim().is_empty());
    let env_file = word(&task.input.environment_file);
    let environment = own.cloned().unwrap_or_else(|| format!("source {env_file}"));
    let wrapper = format!(
        "#!/bin/bash\nBASEDIR={}\ncd \"$BASEDIR\"\n{ENV_FILE_VARIABLE}={env_file}\n{environment}\n{command}\n",
        word(&dir)
    );
    Ok(write(format!("{id}.command"), &wrapper)?.to_string_lossy().into_owned())
}

async fn watch(
    task: &Task,
    mut child: std::process::Child,
    mut output: pipe::Receiver,
    parser: &mut OutputParser,
) -> anyhow::Result<ExitStatus> {
    let mut exit = tokio::task::spawn_blocking(move || child.wait());
    let mut buffer = vec![0; 64 << 10];
    let mut take = |bytes: &[u8], is_last| {
        let lines = parser.push(bytes, is_last);
        if !lines.is_empty() {
            task.log(Level::Info, &format!(" -> {}", lines.join("\n")));
        }
    };
    let exit = loop {
        tokio::select! {
            read = output.read(&mut buffer) => match read? {
                0 => break exit.await,
                count => take(&buffer[..count], false),
            },
            exit = &mut exit => break exit,
        }
    };
    let deadline = Instant::now() + LINGER;
    let mut late_reads = 0;
    while let Ok(Ok(count @ 1..)) = timeout_at(deadline, output.read(&mut buffer)).await {
        take(&buffer[..count], false);
        late_reads += usize::from(Instant::now() > deadline);
        if late_reads > LAST_READS {
            break;
        }
    }
    take(&[], true);
    Ok(exit??)
}

impl OutputParser {
    /// Takes more output, and returns the finished lines for the log. As in Java, a carriage return ends a line too.
    fn push(&mut self, bytes: &[u8], is_last: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for &byte in bytes {
            match (std::mem::replace(&mut self.follows_return, byte == b'\r'), byte) {
                (true, b'\n') => {}
                (_, b'\n' | b'\r') => self.end_line(&mut lines),
                _ => self.line.push(byte),
            }
        }
        self.has_lost_value |= self.line.len() >= LINE_BYTES && self.line[1..].starts_with(b"{setValue(");
        if self.line.len() >= LINE_BYTES || (is_last && !self.line.is_empty()) {
            self.end_line(&mut lines);
        }
        lines
    }

    fn end_line(&mut self, lines: &mut Vec<String>) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned();
        let call = line.strip_prefix(['$', '#']).and_then(|rest| rest.strip_prefix("{setValue("));
        let inside = call.and_then(|call| {
            let whole = call.trim_end().strip_suffix(")}").filter(|inside| !inside.contains("{setValue("));
            whole.or(Some(call.split_once(")}")?.0))
        });
        let Some((name, value)) = inside.and_then(|inside| inside.split_once('=')) else {
            return lines.push(line);
        };
        self.has_seen_value = true;
        if let Some(slot) = self.values.get_mut(name) {
            *slot = Some(value.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_arrive_whole_and_all_else_is_logged() {
        let mut parser = OutputParser {
            values: ["a", "b", "c"].map(|name| (name.into(), None)).into(),
            ..OutputParser::default()
        };
        let mut lines = parser.push(b"one\r", false);
        lines.extend(parser.push(
            b"\n\n${setValue(a=x=f(y))}\n9%\r#{setValue(b=)}\n${setValue(open\n ${setValue(c=1)}\n${setVal",
            false,
        ));
        lines.extend(parser.push(b"ue(c=2)} more", true));
        assert_eq!(lines, ["one", "", "9%", "${setValue(open", " ${setValue(c=1)}"]);
        assert_eq!(Vec::from_iter(parser.values.into_values().flatten()), ["x=f(y)", "", "2"]);
    }
}
