//! A dispatch's `environmentConfig`. A worker pastes it into the Bash script that wraps a task, which makes it the
//! bridge's one way to shape what happens there.

use crate::shell_word;
use crate::worker::ENV_FILE_VARIABLE;

/// To kill a task, a Java worker sends SIGTERM to the wrapper and then SIGKILL to the wrapper's descendants. A
/// wrapper that has died of SIGTERM has no descendants any more, so the script would run on.
const OUTLIVE_SIGTERM: &str = "trap : TERM";

/// A shell script that prints the path of the worker's own file of variables. A worker reads that file only for a
/// task without an `environmentConfig`, and does not tell the task where it is. The script finds it as a Java worker
/// does: `dolphinscheduler.env.path`, or else `dolphinscheduler_env.sh` on the class path of the JVM above the
/// wrapper, or else `/etc/profile`.
const FIND_ENV_FILE: &str = include_str!("find_env_file.sh");

/// Builds the `environmentConfig`. `own` is the task's `environment`, `env_file` the bridge's `--env-file`, and
/// `last_line` what the wrapper is to print after the task's own output.
pub fn config(own: Option<&str>, env_file: Option<&str>, last_line: Option<&str>) -> String {
    let setup = match (own.filter(|text| !text.trim().is_empty()), env_file) {
        (Some(text), _) => text.to_owned(),
        (None, Some(path)) => format!("source {}", shell_word(path)),
        (None, None) => format!(
            "finback_find_env_file() {{\n{FIND_ENV_FILE}}}\nsource \"${{{ENV_FILE_VARIABLE}:-$(finback_find_env_file)}}\""
        ),
    };
    // The setup may take long, and may set a trap of its own, so the trap is set on both sides of it.
    let mut config = format!("{OUTLIVE_SIGTERM}\n{setup}\n{OUTLIVE_SIGTERM}");
    if let Some(line) = last_line {
        config += &print_at_exit(line);
    }
    config
}

/// A Java worker collects outputs as soon as the wrapper has ended, whether or not it has read them all. The pause
/// lets it catch up. A trap that the setup has set runs afterwards, and sees the task's exit code.
fn print_at_exit(line: &str) -> String {
    format!(
        r#"
finback_keep_trap() {{ finback_trap=${{3-}}; }}
eval "finback_keep_trap $(trap -p EXIT)"
finback_end() {{ printf '\n%s\n' {}; command -p sleep 1; return "$1"; }}
trap 'finback_end $? && :; eval "$finback_trap"' EXIT"#,
        shell_word(line)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn the_last_line_keeps_the_exit_code_and_the_setups_own_trap() {
        let setup = "set -eu; PATH=/nowhere; trap 'echo \"cleaned up after $?\"' EXIT";
        let wrapper = format!("{}\nprintf cut; (exit 3)", config(Some(setup), None, Some("it's over")));
        let output = Command::new("bash").args(["-c", &wrapper]).output().expect("bash runs");
        assert_eq!(String::from_utf8_lossy(&output.stdout), "cut\nit's over\ncleaned up after 3\n");
        assert_eq!(output.status.code(), Some(3));
    }

    #[test]
    fn the_workers_own_file_is_found_as_java_finds_it() {
        let folder = tempfile::tempdir().expect("a folder");
        let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).expect("written");
        let path = |name: &str| folder.path().join(name).display().to_string();
        write("dolphinscheduler_env.sh", "FROM=class-path");
        write("other.sh", "FROM=setting");
        write("given.sh", "FROM=flag");
        // The outer shell has the JVM's arguments, and the inner one stands between them as sudo does.
        let found = |env_file: Option<&str>, option: &str| {
            write("wrapper", &format!("{}\necho $FROM", config(Some(" "), env_file, None)));
            let mut jvm = Command::new("sh");
            jvm.args(["-c", "sh -c 'bash wrapper; true'; true", "java", option, "-cp"]);
            jvm.arg(format!("{}:/opt/libs/*", folder.path().display())).current_dir(folder.path());
            let output = jvm.output().expect("sh runs");
            assert_eq!(String::from_utf8_lossy(&output.stderr), "");
            String::from_utf8_lossy(&output.stdout).trim().to_owned()
        };
        write("common.properties", "#dolphinscheduler.env.path=dolphinscheduler_env.sh\n");
        assert_eq!(found(None, "-server"), "class-path");
        assert_eq!(found(None, &format!("-Ddolphinscheduler.env.path={}", path("other.sh"))), "setting");
        write("common.properties", &format!("dolphinscheduler.env.path = {}\n", path("other.sh")));
        assert_eq!(found(None, "-server"), "setting");
        assert_eq!(found(Some(&path("given.sh")), "-server"), "flag");
    }
}
